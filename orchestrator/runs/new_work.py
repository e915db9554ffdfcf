"""Starts and lands work for the console, which may use only the folders that the user has named.

Whoever holds a browser's session can thus send no other folder to a model, and write to no other.
"""

import os
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from orchestrator.errors import HermesError, NotFound, UsageError, command
from orchestrator.files.text import escaped
from orchestrator.machine import Machine
from orchestrator.runs.activity import heading_of
from orchestrator.runs.folder import find_run, list_runs
from orchestrator.runs.goal import GOAL_DEFAULTS, MAX_ATTEMPTS, project_folder, with_attempts
from orchestrator.runs.landing.in_files import Applied
from orchestrator.runs.landing.land import ApplyRequest, apply_patches
from orchestrator.runs.submit import FanoutRequest, Preview, preview_fan_out
from orchestrator.runs.taskfile import parse_plan
from orchestrator.store.settings import read_amount
from orchestrator.store.store import Store

MAX_TASKS = 50


@dataclass(frozen=True, kw_only=True)
class TypedTask:
    """A task as it was typed. An empty field was not given. There is no `mounts`, which names folders."""

    id: str = ""
    goal: str = ""
    context: str = ""
    done_when: str = ""
    check: str = ""
    files: str = ""
    """One on each line."""
    needs: str = ""
    """Separated by commas or spaces."""


@dataclass(frozen=True, kw_only=True)
class TypedWork:
    """One task or several, with what they share, as they were typed."""

    tasks: Sequence[TypedTask] = (TypedTask(),)
    folder: str = ""
    profile: str = ""
    context: str = ""
    setup: str = ""
    model: str = ""
    timeout: str = ""
    budget: str = ""
    attempts: str = ""


def known_folders(store: Store, named: Collection[Path]) -> list[Path]:
    """Return the folders that were `named` on the command line, then those of the user's runs, latest first.

    A run that an agent started does not count, nor does a path that has since become a link.
    """
    headings = filter(None, map(heading_of, reversed(list_runs(store))))
    used = [one.workspace for one in headings if one.workspace and not one.caller]
    folders = dict.fromkeys([*map(str, named), *used])
    return [Path(one) for one in folders if os.path.realpath(one) == one and Path(one).is_dir()]


def preview_work(machine: Machine, named: Collection[Path], work: TypedWork) -> Preview:
    """Check the work, and return what would be sent. Attempts are alike, so the preview shows only one."""
    _attempts(work)
    return preview_fan_out(machine, request_for(machine.store, named, replace(work, attempts="")))


def request_for(store: Store, named: Collection[Path], work: TypedWork) -> FanoutRequest:
    """Turn the form into a fan-out's request. Refuse a folder that is not among `known_folders`.

    As with `hermes run`, a single task needs only its goal.
    """
    folder = project_folder(store, require_known(store, named, work.folder))
    if len(work.tasks) > MAX_TASKS:
        fix = f"Put more in a task file: {command('fanout TASKS.toml')}"
        raise UsageError(f"the form takes up to {MAX_TASKS} tasks", fix=fix)
    tasks, attempts = [_keys_of(task) for task in work.tasks], _attempts(work)
    if len(tasks) == 1:
        tasks = [GOAL_DEFAULTS | ({"context": ""} if work.context.strip() else {}) | tasks[0]]
    shared = _given({key: getattr(work, key) for key in ("profile", "context", "setup", "model", "timeout")})
    plan = parse_plan({**shared, "workspace": str(folder), "task": tasks}, "the form", folder)
    if len(tasks) == 1:
        plan = with_attempts(plan, attempts)
    else:
        title = f"{' '.join(plan.tasks[0].goal.split())[:60]} (and {len(tasks) - 1} more)"
        plan = plan.model_copy(update={"title": title})
    return FanoutRequest(tasks=plan, budget=_budget(work))


def land_chosen(machine: Machine, named: Collection[Path], request: ApplyRequest) -> Applied:
    """Land the tasks that the request names in their run's own folder, which must be in `known_folders`."""
    if not request.tasks:
        raise UsageError("no task is ticked", fix="Tick the tasks that you want to keep.")
    if workspace := (run := find_run(machine.store, request.run)).plan.workspace:
        if not Path(workspace).is_dir():
            fix = f"If it has moved: {command(f'runs apply {run.id} --to DIR')}"
            raise NotFound(f"{escaped(workspace)} is gone", fix=fix)
        require_known(machine.store, named, workspace)
    return apply_patches(machine, replace(request, to=None))


def require_known(store: Store, named: Collection[Path], folder: str) -> Path:
    if Path(folder) not in known_folders(store, named):
        raise HermesError(
            f"the console may not work on {escaped(folder)}",
            "It works only on folders that you named on the command line or in an earlier run.",
            f"Name it: {command('console FOLDER')}",
        )
    return Path(folder)


def _keys_of(task: TypedTask) -> dict[str, Any]:
    files = [line.strip() for line in task.files.splitlines() if line.strip()]
    return _given(asdict(task)) | {"files": files, "needs": task.needs.replace(",", " ").split()}


def _given(fields: dict[str, str]) -> dict[str, str]:
    return {key: text.strip() for key, text in fields.items() if text.strip()}


def _attempts(work: TypedWork) -> int:
    typed = work.attempts.strip() or "1"
    if typed not in map(str, range(1, MAX_ATTEMPTS + 1)):
        raise UsageError(f"attempts should be a number from 1 to {MAX_ATTEMPTS}", fix="Correct it.")
    if typed != "1" and len(work.tasks) != 1:
        raise UsageError("only a single task can have several attempts", fix="Remove the other tasks.")
    return int(typed)


def _budget(work: TypedWork) -> int | str | None:
    try:
        return read_amount(work.budget) if work.budget.strip() else None
    except ValueError:
        fix = "Write tokens, such as 50000 or 2m, or dollars, such as $2."
        raise UsageError("the budget is not an amount", fix=fix) from None
