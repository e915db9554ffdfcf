"""Starts and lands work for the console, which may use only the folders that the user has named.

Whoever holds a browser's session can thus send no other folder to a model, and write to no other.
"""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from orchestrator.errors import HermesError, NotFound, UsageError, command
from orchestrator.files.text import escaped
from orchestrator.runs.activity import heading_of
from orchestrator.runs.folder import find_run, list_runs
from orchestrator.runs.keys import KEYS
from orchestrator.runs.landing.land import land
from orchestrator.runs.landing.options import LandOptions
from orchestrator.runs.landing.steps import LandResult
from orchestrator.runs.spec import MAX_ATTEMPTS, RunSpec
from orchestrator.runs.taskfile import parse_goal, parse_spec, project_folder
from orchestrator.runtime import Runtime
from orchestrator.store.settings import read_amount
from orchestrator.store.store import Store

MAX_TASKS = 50
_SOURCE = "the form"
FORM_KEYS = [key for key in KEYS if key.offer.in_form]
RUN_FIELDS = ("folder", "context", "budget", "attempts")


@dataclass(frozen=True)
class TypedWork:
    """The form as it was typed, by the names of its fields. An empty field was not given."""

    shared: Mapping[str, str]
    """The `RUN_FIELDS`, and the keys that all of its tasks share."""
    tasks: Sequence[Mapping[str, str]] = ({},)


def known_folders(store: Store, named: Collection[Path]) -> list[Path]:
    """Return the folders that were `named` on the command line, then those of the user's runs, latest first.

    A run that an agent started does not count, nor does a path that has since become a link.
    """
    headings = filter(None, map(heading_of, reversed(list_runs(store))))
    used = [one.workspace for one in headings if one.workspace and not one.caller]
    folders = dict.fromkeys([*map(str, named), *used])
    return [Path(one) for one in folders if os.path.realpath(one) == one and Path(one).is_dir()]


def spec_of(store: Store, named: Collection[Path], work: TypedWork) -> RunSpec:
    """Return the run that the form asks for. Refuse a folder that is not among `known_folders`.

    As with `hermes run`, a single task needs only its goal.
    """
    folder = project_folder(store, require_known(store, named, work.shared.get("folder", "")))
    if len(work.tasks) > MAX_TASKS:
        fix = f"Put more in a task file: {command('fanout TASKS.toml')}"
        raise UsageError(f"the form takes up to {MAX_TASKS} tasks", fix=fix)
    shared, tasks, attempts = _values(work.shared), list(map(_values, work.tasks)), _attempts(work)
    if len(tasks) == 1:
        context = "\n\n".join(filter(None, (one.get("context") for one in (shared, *tasks))))
        spec = parse_goal(store, shared | tasks[0] | {"context": context}, folder, _SOURCE)
    else:
        spec = parse_spec({**shared, "workspace": str(folder), "task": tasks}, _SOURCE, folder, store)
        title = f"{' '.join(spec.tasks[0].goal.split())[:60]} (and {len(tasks) - 1} more)"
        spec = spec.model_copy(update={"title": title})
    return spec.model_copy(update={"attempts": attempts, "budget": _budget(work.shared.get("budget", ""))})


def land_chosen(
    store: Store, runtime: Runtime, named: Collection[Path], name: str, options: LandOptions
) -> LandResult:
    """Land the tasks that the options name in their run's own folder, which must be in `known_folders`."""
    if not options.tasks:
        raise UsageError("no task is ticked", fix="Tick the tasks that you want to keep.")
    if workspace := (run := find_run(store, name)).spec.workspace:
        if not Path(workspace).is_dir():
            fix = f"If it has moved: {command(f'runs apply {run.id} --to DIR')}"
            raise NotFound(f"{escaped(workspace)} is gone", fix=fix)
        require_known(store, named, workspace)
    return land(store, runtime, run, replace(options, to=None))


def require_known(store: Store, named: Collection[Path], folder: str) -> Path:
    if Path(folder) not in known_folders(store, named):
        raise HermesError(
            f"the console may not work on {escaped(folder)}",
            "It works only on folders that you named on the command line or in an earlier run.",
            f"Name it: {command('console FOLDER')}",
        )
    return Path(folder)


def _values(typed: Mapping[str, str]) -> dict[str, Any]:
    """Return the task keys among the fields. A list has one entry on each line."""
    values = {}
    for key in FORM_KEYS:
        if text := typed.get(key.name, "").strip():
            entries = filter(None, map(str.strip, text.splitlines())) if key.kind == "list" else [text]
            values[key.name] = key.value_of(*entries)
    return values


def _attempts(work: TypedWork) -> int:
    typed = work.shared.get("attempts", "").strip() or "1"
    if typed not in map(str, range(1, MAX_ATTEMPTS + 1)):
        raise UsageError(f"attempts should be a number from 1 to {MAX_ATTEMPTS}", fix="Correct it.")
    if typed != "1" and len(work.tasks) != 1:
        raise UsageError("only a single task can have several attempts", fix="Remove the other tasks.")
    return int(typed)


def _budget(typed: str) -> int | str | None:
    try:
        return read_amount(typed) if typed.strip() else None
    except ValueError:
        fix = "Write tokens, such as 50000 or 2m, or dollars, such as $2."
        raise UsageError("the budget is not an amount", fix=fix) from None
