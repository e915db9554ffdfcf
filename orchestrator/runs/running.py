"""The steps of a run: resolve its plan, prepare its folder, run its tasks, and cancel it."""

import logging
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from functools import partial
from typing import NamedTuple

from orchestrator.errors import Busy, Unsupported, command
from orchestrator.files.atomic import make_private_folder, remove_tree, write_file
from orchestrator.files.schema import refusal
from orchestrator.machine import Machine
from orchestrator.progress import thread_pool
from orchestrator.runs.attempt import Assignment, Attempt, Watcher
from orchestrator.runs.commit_message import message_section
from orchestrator.runs.context import RunContext
from orchestrator.runs.folder import PLAN, UNDER_WAY, Result, Run, TaskStatus, new_run_id, run_locked
from orchestrator.runs.inputs.inherit import inherited_configs
from orchestrator.runs.inputs.named import resolve_inputs
from orchestrator.runs.inputs.workspace import check_history, freeze_workspace, frozen_subjects
from orchestrator.runs.landing.bases import record_base
from orchestrator.runs.pair import run_rounds
from orchestrator.runs.plan import (
    Options,
    RunPlan,
    Task,
    answers_section,
    conversation_reference,
    write_brief,
)
from orchestrator.runs.report import StatusFile
from orchestrator.runs.slots import AdaptiveLimit
from orchestrator.runs.steering import live_status
from orchestrator.store.identity import id_of
from orchestrator.store.settings import MAX_CONCURRENCY
from orchestrator.store.store import Store, choose_profile

log = logging.getLogger(__name__)

_UNFINISHED = (*UNDER_WAY, "cancelled", "skipped")
_CANCEL_SECONDS = 60
_POLL_SECONDS = 0.1
_IF_SUSPENDED = "Its command may be suspended. Resume or end that process."
Assigner = Callable[[Task], Assignment]
"""Says what a task is given, once those that it needs have ended."""


class _Started(NamedTuple):
    name: str
    attempt: Attempt
    stop: threading.Event


def resolve_plan(
    machine: Machine, plan: RunPlan, *, profile: str | None = None, concurrency: int | None = None
) -> RunPlan:
    """Return the plan with each task's profile and inputs checked and filled in. It needs no engine."""
    AdaptiveLimit.starting(machine.settings.subagents.max_concurrency, concurrency)
    if any(task.profile is None for task in plan.tasks):
        defaults = Options(profile=choose_profile(machine.store, profile).name)
        plan = plan.model_copy(update={"tasks": tuple(task.with_defaults(defaults) for task in plan.tasks)})
    _require_profiles(machine.store, plan)
    check_history(machine.store, plan)
    plan = resolve_inputs(machine, plan)
    _warn_of_unseen_conversation(plan)
    ids = {name: id_of(machine.store.profile(name)) for name in plan.profile_names}
    return plan.model_copy(update={"concurrency": concurrency, "profile_ids": ids})


def prepare(machine: Machine, plan: RunPlan) -> Run:
    """Save a resolved plan and its workspace as a new run, so that a resumed task sees the same files."""
    inherited_configs(machine, plan)  # so that a refusal leaves no run behind
    machine.runtime.engine.info()
    with machine.store.staging() as staging:
        draft = Run(make_private_folder(staging / "run"))
        _write_plan(draft, plan)
        record_base(machine.store, plan.workspace, draft)
        freeze_workspace(machine.store, plan, draft)
        return Run(draft.folder.rename(make_private_folder(machine.store.runs_dir) / new_run_id()))


def execute(machine: Machine, run: Run, watch: Watcher | None = None) -> None:
    """Lock a run and run its unfinished tasks."""
    with run_locked(machine.store, run):
        run_tasks(machine, run, unfinished(run), watch)


def unfinished(run: Run, *, retry_failed: bool = False) -> list[Task]:
    """Return the tasks that are still to run, and with `retry_failed` all that did not succeed."""
    if retry_failed and run.plan.pairing:
        raise Unsupported(
            "a pair's rounds build on each other, so none is run again", fix="Start a new pair."
        )
    statuses = {task.id: run.result(task).status for task in run.plan.tasks}
    return [
        task
        for task in run.plan.tasks
        if statuses[task.id] in _UNFINISHED or (retry_failed and statuses[task.id] != "succeeded")
    ]


def run_tasks(machine: Machine, run: Run, todo: Sequence[Task], watch: Watcher | None) -> None:
    """Run these tasks from their briefs, in a run that the caller has locked."""
    for task in todo:
        remove_tree(run.draft(task.id).folder)
    if todo:
        perform(machine, run, todo, partial(assignment, run), watch)


def perform(
    machine: Machine, run: Run, todo: Sequence[Task], assign: Assigner, watch: Watcher | None
) -> None:
    """Run these tasks of a run that the caller has locked, setting their last results aside first.

    It returns when they have ended or are cancelled, and keeps TASK_STATUS.md up to date meanwhile.
    """
    context = RunContext(machine, run)
    with context.set_up():
        threading.Thread(target=_await_cancel, args=(run, context.stop), daemon=True).start()
        for task in todo:
            run.files(task).reset()
        status_file = StatusFile(run)

        def on_change(name: str, result: Result) -> None:
            status_file.update(name, result)
            if watch:
                watch(name, result)

        try:
            if run.plan.pairing:
                run_rounds(context, on_change)
            else:
                _schedule(context, todo, assign, on_change)
        finally:
            for task in todo:
                run.files(task).restore_earlier()
            status_file.refresh()


def with_budget(machine: Machine, run: Run, budget: int | str) -> Run:
    """Give a run a new budget. What it has spent so far counts against that."""
    plan = run.plan.model_copy(update={"budget": budget})
    inherited_configs(machine, plan)
    with machine.store.locked(), run_locked(machine.store, run):
        _write_plan(run, plan)
    return Run(run.folder)


def cancel(run: Run) -> bool:
    """Stop a run and wait up to a minute, then raise Busy. Return False if it was not live."""
    if not run.is_live:
        return False
    run.cancel_marker.touch()
    if not run.wait(_CANCEL_SECONDS):
        raise Busy(f"run {run.id} has not stopped yet", fix=_IF_SUSPENDED)
    return True


def cancel_task(run: Run, task: Task) -> bool:
    """Stop one task and wait up to a minute, then raise Busy. Return False if it was not under way."""
    if run.plan.pairing:
        raise Unsupported(
            "a pair's rounds build on each other, so none is cancelled alone",
            fix=f"Stop the pair: {command(f'runs cancel {run.id}')}",
        )
    if live_status(run, task) is None:
        return False
    (make_private_folder(run.requests / task.id) / "cancel").touch()
    deadline = time.monotonic() + _CANCEL_SECONDS
    while live_status(run, task):
        if time.monotonic() > deadline:
            raise Busy(f"task '{task.id}' has not stopped yet", fix=_IF_SUSPENDED)
        time.sleep(_POLL_SECONDS)
    return True


def _schedule(context: RunContext, tasks: Sequence[Task], assign: Assigner, watch: Watcher) -> None:
    """Run tasks side by side, each after those that it needs."""
    run, todo = context.run, list(tasks)
    statuses: dict[str, TaskStatus] = {
        name: "interrupted" if result.status in UNDER_WAY else result.status
        for name, result in run.results().items()
    }
    statuses |= {task.id: "queued" for task in todo}
    active: dict[Future[Result], _Started] = {}

    def end_unstarted(task: Task, status: TaskStatus, reason: str = "") -> None:
        statuses[task.id] = status
        run.files(task).save_result(result := run.files(task).new_result(status, reason))
        watch(task.id, result)

    def stop_cancelled() -> None:
        names = {marker.parent.name for marker in run.requests.glob("*/cancel")}
        for task in [task for task in todo if task.id in names]:
            todo.remove(task)
            end_unstarted(task, "cancelled")
        for started in active.values():
            if started.name in names or context.stop.is_set():
                started.stop.set()

    def has_room() -> bool:
        """Return whether another task may start to warm up.

        As many warm up as may work. Fewer would leave a slot idle; more would slow the first ones.
        """
        limit = context.slots.concurrency.limit
        return len(active) < 2 * limit and sum(one.attempt.is_waiting for one in active.values()) < limit

    with thread_pool(2 * MAX_CONCURRENCY) as pool:
        try:
            while active or (todo and not context.stop.is_set()):
                stop_cancelled()
                while has_room() and (task := _pop_ready(context, todo, statuses)):
                    if blocker := _unmet_need(run, task, statuses):
                        end_unstarted(task, "skipped", f"it needs {blocker}, which did not succeed")
                    else:
                        attempt = Attempt(context, assign(task), watch, stop := threading.Event())
                        active[pool.submit(attempt.perform)] = _Started(task.id, attempt, stop)
                for future in wait(active, _POLL_SECONDS, FIRST_COMPLETED).done:
                    statuses[active.pop(future).name] = future.result().status
        except BaseException:
            context.stop.set()
            for started in active.values():
                started.stop.set()
            raise
    for task in todo:
        end_unstarted(task, "cancelled")


def _unmet_need(run: Run, task: Task, statuses: Mapping[str, TaskStatus]) -> str | None:
    """Return a needed task that did not succeed, unless the user had landed its patch all the same."""
    failed = [need for need in task.needs if statuses[need] != "succeeded"]
    return next((need for need in failed if run.task(need) in run.builds_on(task)), None)


def _pop_ready(context: RunContext, todo: list[Task], statuses: Mapping[str, TaskStatus]) -> Task | None:
    """Remove and return the first task whose needs have all ended."""
    if not context.stop.is_set():
        for index, task in enumerate(todo):
            if not any(statuses[need] in UNDER_WAY for need in task.needs):
                return todo.pop(index)
    return None


def assignment(run: Run, task: Task, more: Mapping[str, str] | None = None) -> Assignment:
    """Return a task's brief, with the answers that it needs, the user's later messages and `more`."""
    sections = answers_section({need: run.files(need).read_answer() for need in task.needs})
    messages = [one.message for one in (*run.files(task).versions(), run.files(task))]
    sections["What was added to this brief later"] = "\n\n".join(
        path.read_bytes().decode() for path in messages if path.exists()
    )
    sections |= message_section(frozen_subjects(run, task))
    brief = write_brief(run.plan, task, {**sections, **(more or {})})
    return Assignment(task=task, brief=brief, after=run.builds_on(task))


def _write_plan(run: Run, plan: RunPlan) -> None:
    write_file(run.folder / PLAN, plan.model_dump_json(indent=1, exclude_none=True))


def _await_cancel(run: Run, stop: threading.Event) -> None:
    """Set `stop` when another process leaves the run's cancel marker."""
    while not stop.wait(0.2):
        if run.cancel_marker.exists():
            stop.set()


def _require_profiles(store: Store, plan: RunPlan) -> None:
    missing = {task.profile: task.id for task in plan.tasks if not store.exists(task.profile or "")}
    if len(missing) > 1:
        raise refusal(
            plan.title, [f"task '{task}': there is no profile {name!r}" for name, task in missing.items()]
        )
    for name in missing:
        store.profile(name or "")


def _warn_of_unseen_conversation(plan: RunPlan) -> None:
    for task in plan.tasks:
        if words := conversation_reference(task.goal, task.context, task.done_when):
            log.warning("task '%s' says \"%s\", but a subagent has seen no conversation", task.id, words)
    if words := conversation_reference(plan.context):
        log.warning('the context says "%s", but a subagent has seen no conversation', words)
