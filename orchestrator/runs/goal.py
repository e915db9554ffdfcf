"""Makes a plan of one goal and some flags, by the rules of a task file."""

import os
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from orchestrator.errors import HermesError, NotFound, UsageError
from orchestrator.files.text import escaped
from orchestrator.runs.plan import RunPlan, Task
from orchestrator.runs.taskfile import parse_plan
from orchestrator.store.store import Store

MAX_ATTEMPTS = 20
_SOURCE = "the command"
GOAL_DEFAULTS = {
    "context": "There is none besides the project itself, so read its files first.",
    "done_when": "The goal is met.",
}
_FLAGS = {key: f"--{key.replace('_', '-')}" for key in Task.model_fields} | {
    "goal": "GOAL",
    "files": "--file",
    "skills": "--skill",
    "mounts": "--mount",
}
_KEY_IN_PROBLEM = re.compile(rf"^task '[^']*': (?:({'|'.join(_FLAGS)})(?:\[\d+\])?: )?", re.M)


def project_folder(store: Store, repo: Path | None) -> Path:
    """Return the folder to work on, by default the current one.

    A model may read all of it, so one that is plainly no project is refused.
    """
    folder = Path(os.path.realpath(repo or os.curdir))
    if not folder.is_dir():
        raise NotFound(f"{escaped(repo)} is not a folder", fix="Name the project's folder with --repo.")
    home = Path.home().resolve()
    no_projects = {
        **dict.fromkeys(home.parents, "holds your home folder"),
        Path(tempfile.gettempdir()).resolve(): "is the folder for temporary files",
        store.root.resolve(): "is the store of your profiles",
        home: "is your home folder",
    }
    if folder in no_projects:
        raise UsageError(
            f"{escaped(folder)} {no_projects[folder]}, and a subagent would get a copy of all of it",
            fix="Go to the project's folder, or name it with --repo.",
        )
    return folder


def goal_plan(folder: Path, keys: Mapping[str, Any], attempts: int) -> RunPlan:
    """Return a plan with one task, made of the task-file `keys` that are not None.

    `attempts` decides only the task's id; `with_attempts` repeats the task.
    """
    task = {key: value for key, value in keys.items() if value is not None}
    task |= {key: text for key, text in GOAL_DEFAULTS.items() if not task.get(key, "").strip()}
    task["id"] = "attempt-1" if attempts > 1 else "task-1"
    task["files"] = _relative_to(folder, task.get("files", ()))
    return parse_plan({"workspace": str(folder), "task": [task]}, _SOURCE, Path.cwd())


def with_attempts(plan: RunPlan, attempts: int) -> RunPlan:
    """Return a one-task plan with its task repeated `attempts` times, and its goal as the title."""
    (task,) = plan.tasks
    plan = plan.model_copy(update={"title": " ".join(task.goal.split())[:80]})
    if attempts == 1:
        return plan
    tasks = tuple(task.model_copy(update={"id": f"attempt-{number + 1}"}) for number in range(attempts))
    return plan.model_copy(update={"tasks": tasks, "attempts": attempts})


@contextmanager
def problems_as_flags() -> Iterator[None]:
    """Reword a refusal of the plan, which names a task's keys, so that it names the flags."""
    try:
        yield
    except HermesError as error:
        if not error.what.startswith(_SOURCE):
            raise
        detail = _KEY_IN_PROBLEM.sub(lambda found: f"{_FLAGS[found[1]]}: " if found[1] else "", error.detail)
        raise UsageError(error.what, detail, error.fix) from None


def _relative_to(folder: Path, names: Sequence[str]) -> list[str]:
    """Make each name relative to `folder` if, from the current folder, it names a file in there."""
    typed = {name: Path(os.path.normpath(Path.cwd() / name)) for name in names}
    return [
        str(path.relative_to(folder)) if path.is_relative_to(folder) and os.path.lexists(path) else name
        for name, path in typed.items()
    ]
