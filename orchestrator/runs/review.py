"""Look closely at what subagents did: one task whole, and the patches."""

import logging
from dataclasses import dataclass
from typing import Any

from orchestrator.errors import HermesError, UsageError, command
from orchestrator.relay.redaction import store_redactor
from orchestrator.runs.diffs import FileChange, TaskDiff, changed_files, read_diffs, secret_mask
from orchestrator.runs.folder import Result, find_run
from orchestrator.runs.report import (
    RunReport,
    TaskReport,
    read_report,
    task_report,
)
from orchestrator.runs.transcript import tail
from orchestrator.store.store import Store
from orchestrator.wire import MAX_LOG_BYTES

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class DiffRequest:
    run: str | None = None
    tasks: tuple[str, ...] = ()
    """By default those that make up the run's result."""
    version: int | None = None
    exact: bool = False
    """Whether the patches' own bytes will be passed on, in which nothing can be masked."""
    allow_secrets: bool = False


@dataclass(frozen=True, kw_only=True)
class TaskDetail:
    """All that one task has produced."""

    run: RunReport
    task: TaskReport
    goal: str
    files: list[FileChange]
    check: str | None
    check_output: str
    earlier: list[TaskReport]
    """Its earlier versions, oldest first."""

    def as_json(self) -> dict[str, Any]:
        return {
            "run": self.run.summary.run,
            **self.task.as_json(),
            "goal": self.goal,
            "files": list(map(vars, self.files)),
            "check": self.check,
            "check_output": self.check_output,
            "earlier_versions": [one.as_json() for one in self.earlier],
        }


def show_task(store: Store, name: str | None, task_id: str) -> TaskDetail:
    """Return one task of a run, with nothing cut short."""
    run = find_run(store, name).in_progress()
    task, files = run.task(task_id), run.files(task_id)
    present = task_report(run, task, files, run.own_results().get(task.id, Result(status="queued")))
    return TaskDetail(
        run=read_report(store, run),
        task=present,
        goal=task.goal,
        files=changed_files(present.patch, secret_mask(run, store_redactor(store))) if present.patch else [],
        check=task.check,
        check_output=tail(files.check_log, 2 * MAX_LOG_BYTES),
        earlier=[task_report(run, task, one, one.read_result()) for one in files.versions()],
    )


def diff_run(store: Store, request: DiffRequest) -> list[TaskDiff]:
    """Return the patches of a run's tasks. A task that changed nothing has none.

    Without `allow_secrets`, secrets are masked, and an `exact` patch that holds one is refused.
    """
    run = find_run(store, request.run)
    tasks = request.tasks
    if request.version and not tasks:
        if len(run.plan.tasks) > 1:
            example = command(f"runs diff {run.id} {run.plan.tasks[0].id} --version {request.version}")
            raise UsageError("--version needs a task", fix=f"For example: {example}")
        tasks = (run.plan.tasks[0].id,)
    mask = str if request.allow_secrets else secret_mask(run, store_redactor(store))
    diffs = read_diffs(run, tasks, request.version, mask)
    if request.exact and run.plan.attempts and len(diffs) > 1:
        raise UsageError(
            "these are attempts at one goal, so their patches do not add up to one",
            fix=f"Name one: {command(f'runs diff {run.id} {diffs[0].id}')}",
        )
    for diff in diffs:
        if diff.result.status != "succeeded":
            log.warning("task '%s' did not succeed: it is %s", diff.id, diff.result.status)
        if diff.result.secret_files and not request.allow_secrets:
            warning = f"task '{diff.id}': {diff.result.secret_warning}"
            if request.exact:
                fix = "A terminal shows it masked. For the exact patch, add --allow-secrets."
                raise HermesError(warning, fix=fix)
            log.warning("%s", warning)
    return diffs
