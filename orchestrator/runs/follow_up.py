"""Acts on a run that has begun: continue, retry, steer or cancel its tasks."""

import logging
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass

from orchestrator.errors import TooLarge, UsageError
from orchestrator.files.text import listed
from orchestrator.machine import Machine
from orchestrator.runs import running, steering, versions
from orchestrator.runs.folder import Run, find_run, run_locked
from orchestrator.runs.plan import Task
from orchestrator.runs.report import RunReport, StatusFile, read_report
from orchestrator.runs.submit import Observer
from orchestrator.store.store import Store

log = logging.getLogger(__name__)

MAX_MESSAGE_BYTES = 100_000


@dataclass(frozen=True, kw_only=True)
class FollowUpRequest:
    run: str
    task: str
    message: str | None = None
    """The next message in the task's conversation. None starts the task anew, on the folder as it is now."""


@dataclass(frozen=True, kw_only=True)
class RetryRequest:
    run: str
    tasks: tuple[str, ...]
    onto: str | None = None
    """The branch whose files they start from, in place of the folder's."""


@dataclass(frozen=True)
class Cancelled:
    run: str
    was_running: bool


@dataclass(frozen=True)
class Steered:
    run: str
    delivered: bool
    """Whether the model has the message. If not, it is still on its way."""


def follow_up(machine: Machine, request: FollowUpRequest, observe: Observer | None = None) -> RunReport:
    """Continue or retry a task. The report shows this try, even if the earlier version stays the result."""
    run = find_run(machine.store, request.run)
    message = None if request.message is None else _checked(request.message)
    return _follow_up(machine, run, [run.task(request.task)], message, None, observe)


def retry_tasks(machine: Machine, request: RetryRequest, observe: Observer | None = None) -> RunReport:
    """Retry tasks one after the other, each after those that it needs. It stops at one that fails."""
    run = find_run(machine.store, request.run)
    names = {run.task(name).id for name in request.tasks}
    tasks = [task for task in run.plan.in_order() if task.id in names]
    return _follow_up(machine, run, tasks, None, request.onto, observe)


def steer_task(store: Store, name: str, task: str, message: str) -> Steered:
    """Send a running task a message, and wait a while for its model to get it."""
    run = find_run(store, name)
    return Steered(run.id, delivered=steering.steer(run, run.task(task), _checked(message)))


def cancel_run(store: Store, name: str, task: str | None = None) -> Cancelled:
    """Stop a run, or one of its tasks, and wait until it has stopped. What its subagents wrote is kept."""
    run = find_run(store, name)
    was_running = running.cancel(run) if task is None else running.cancel_task(run, run.task(task))
    return Cancelled(run.id, was_running)


def _follow_up(
    machine: Machine,
    run: Run,
    tasks: Sequence[Task],
    message: str | None,
    onto: str | None,
    observe: Observer | None,
) -> RunReport:
    with run_locked(machine.store, run):
        for number, task in enumerate(tasks, 1):
            with (
                versions.drafted(machine, run, task, message, onto) as draft,
                observe(draft.run) if observe else nullcontext() as watch,
            ):
                shown = run if versions.work_on(machine, draft, watch) else draft.run
            if shown.result(task).status != "succeeded" and (left := [one.id for one in tasks[number:]]):
                log.warning("since '%s' did not succeed, these were not run again: %s", task.id, listed(left))
                break
    StatusFile(run).refresh()
    return read_report(machine.store, shown)


def _checked(message: str) -> str:
    encoded = message.encode(errors="replace")
    if not message.strip():
        raise UsageError("the message is empty", fix="Write what the subagent should know or do.")
    if len(encoded) > MAX_MESSAGE_BYTES:
        raise TooLarge(f"the message is over {MAX_MESSAGE_BYTES // 1000} kB", fix="Send a shorter one.")
    return encoded.decode()
