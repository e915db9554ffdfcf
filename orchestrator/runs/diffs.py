"""Reads patches for review: which ones are meant, the files that they change, and their text.

Git's format is read here, a line at a time, since a review needs no git and a patch can be huge.
"""

import logging
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from orchestrator.agent.secrets import Redactor
from orchestrator.errors import NotFound, command
from orchestrator.files.text import listed
from orchestrator.runs import pair
from orchestrator.runs.folder import Result, Run, TaskFiles
from orchestrator.runs.plan import Task
from orchestrator.runs.transcript import secrets_in_env_files

log = logging.getLogger(__name__)

_HEADER = b"diff --git "
_BINARY = b"GIT binary patch\n"
_BINARY_DATA = re.compile(rb"(?:(?:literal|delta) \d+|\S*)\n")
Mask = Callable[[str], str]


@dataclass
class FileChange:
    """What a patch does to one file. The fields are the JSON keys."""

    path: str
    change: Literal["added", "deleted", "renamed", "modified"] = "modified"
    old_path: str | None = None
    added: int = 0
    removed: int = 0
    binary: bool = False


@dataclass(frozen=True, kw_only=True)
class TaskDiff:
    """The patch of one version of a task."""

    id: str
    result: Result
    patch: Path
    mask: Mask
    """Hides secrets in its names and its text. The file itself is never altered."""

    def lines(self) -> Iterator[str]:
        """Yield the patch as text for a reader, with secrets masked and without the data of binary files."""
        in_binary = False
        with self.patch.open("rb") as file:
            for line in file:
                if line == _BINARY:
                    in_binary = True
                    yield "Binary content is not shown.\n"
                elif not (in_binary := in_binary and bool(_BINARY_DATA.fullmatch(line))):
                    yield self.mask(line.decode(errors="backslashreplace"))

    def files(self) -> list[FileChange]:
        return changed_files(self.patch, self.mask)

    def as_json(self) -> dict[str, Any]:
        result = self.result.model_dump(mode="json", include={"status", "version", "secret_files"})
        return {"id": self.id, **result, "patch": str(self.patch), "files": list(map(vars, self.files()))}


def read_diffs(run: Run, only: Sequence[str], version: int | None, mask: Mask) -> list[TaskDiff]:
    """Return the patches of the tasks in `only`, or else of the run's result, in the order of applying."""
    wanted = {run.task(name).id for name in only} or _result_of(run)
    tasks = [task for task in run.plan.in_order() if task.id in wanted]
    chosen = [(task, _version(run, task, version) if version else run.files(task)) for task in tasks]
    changed = [(task, files) for task, files in chosen if files.patch.exists()]
    results, diffs = run.own_results(), []  # read last: a patch's secrets are recorded before the patch
    for task, files in changed:
        result = results[task.id] if files == run.files(task) else files.read_result()
        diffs.append(TaskDiff(id=task.id, result=result, patch=files.patch, mask=mask))
        earlier = {one.id for one in run.builds_on(task) if run.files(one).patch.exists()}
        if missing := earlier - wanted:
            log.info("The patch of %s goes on top of that of %s.", task.id, listed(missing))
    return diffs


def changed_files(patch: Path, mask: Mask = str) -> list[FileChange]:
    """Return the files that a patch changes, each with its counts of lines."""
    changes: list[FileChange] = []
    file, in_hunks = FileChange(""), False
    with patch.open("rb") as lines:
        for line in lines:
            if line.startswith(_HEADER):
                both = line[len(_HEADER) : -1]  # "a/NAME b/NAME", unless a rename follows
                changes.append(file := FileChange(mask(_name(both[len(both) // 2 + 1 :])[2:])))
                in_hunks = False
            elif in_hunks:
                file.added += line.startswith(b"+")
                file.removed += line.startswith(b"-")
            else:
                in_hunks = line.startswith(b"@@")
                _read_header(file, line, mask)
    return changes


def secret_mask(run: Run, stored: Mask) -> Mask:
    """Return a mask that adds to `stored` the secrets in the files that the run's tasks name."""
    tasks = [run.files(task) for task in run.plan.tasks]
    archives = [files.named for task in tasks for files in (*task.versions(), task) if files.named.exists()]
    named = Redactor((one for path in archives for one in secrets_in_env_files(path)), lookalikes=False)
    return lambda text: stored(named(text))


def _result_of(run: Run) -> set[str]:
    """Return the tasks whose patches make up a run's result.

    That is a pair's last patch, a lone task however it ended, or else the tasks that succeeded.
    """
    if run.plan.pairing:
        coded = [
            one.code.id
            for one in pair.rounds(run)
            if one.coded.status == "succeeded" or run.files(one.code).patch.exists()
        ]
        return set(coded[-1:])
    changed = {name: result for name, result in run.own_results().items() if run.files(name).patch.exists()}
    if len(run.plan.tasks) == 1:
        return set(changed)
    if others := [name for name, result in changed.items() if result.status != "succeeded"]:
        see = command(f"runs diff {run.id} {others[0]}")
        log.info("Left out, since they did not succeed: %s. To see one: %s", listed(others), see)
    return set(changed) - set(others)


def _version(run: Run, task: Task, number: int) -> TaskFiles:
    present = run.files(task)
    versions = {files.read_result().version: files for files in (*present.versions(), present)}
    if number not in versions:
        raise NotFound(
            f"task '{task.id}' has no version {number}; its latest is {max(versions)}",
            fix=f"See them: {command(f'runs show {run.id} {task.id}')}",
        )
    return versions[number]


def _read_header(file: FileChange, line: bytes, mask: Mask) -> None:
    match line.removesuffix(b"\n").split(b" ", 2):
        case [b"new", b"file", _]:
            file.change = "added"
        case [b"deleted", b"file", _]:
            file.change = "deleted"
        case [b"rename", b"from", name]:
            file.change, file.old_path = "renamed", mask(_name(name))
        case [b"rename", b"to", name]:
            file.path = mask(_name(name))
        case [b"GIT", b"binary", b"patch"]:
            file.binary = True


def _name(written: bytes) -> str:
    """Return a file's name as text. Git writes an unusual one as a C string."""
    if written.startswith(b'"'):
        written = written[1:-1].decode("unicode_escape", "replace").encode("latin-1", "replace")
    return written.decode(errors="backslashreplace")
