"""Merges tasks' changes into a set of files three ways: the task's start, its result, and the user's version.

Only the files that the patches touch are read. Nothing here writes outside a temporary folder.
"""

import os
import re
import tarfile
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import TypeVar

from orchestrator.errors import HermesError
from orchestrator.subagents.landing.patches import (
    LINK,
    PLAIN,
    PROGRAM,
    Blob,
    Files,
    merge_text,
    patched,
    touched_paths,
)
from orchestrator.subagents.plan import Task
from orchestrator.subagents.runs import Run, TaskFiles
from orchestrator.subagents.transcript import unquoted

T = TypeVar("T")
_RENAME = re.compile(rb"^rename from (.+)\nrename to (.+)$", re.M)


class Unmerged(Exception):
    """Both sides changed these paths, in ways that cannot be combined."""

    def __init__(self, paths: Collection[str], task: str = "") -> None:
        super().__init__(paths, task)
        self.paths = set(paths)
        self.task = task


@dataclass(frozen=True)
class Change:
    """Some files before and after a change. A path that one side lacks does not exist there."""

    before: Files
    after: Files
    renames: Sequence[tuple[str, str]] = ()

    @property
    def paths(self) -> set[str]:
        """The paths that differ."""
        return {path for path in {*self.before, *self.after} if self.before.get(path) != self.after.get(path)}

    def merged_into(self, files: Files) -> Files:
        """Return `files` with this change merged in, or raise Unmerged. Edits follow a renamed file."""
        base, ours, conflicts = dict(self.before), dict(files), set()
        for old, new in self.renames:
            if base.keys() & {old, new} == {old} and self.after.keys() & {old, new} == {new}:
                if old not in ours and new not in ours:
                    conflicts.add(old)
                elif old not in ours or new not in ours:
                    base[new] = base.pop(old)
                    ours[new] = ours.get(new) or ours.pop(old)
        for path in {*base, *self.after}:
            try:
                if merged := _merge_file(base.get(path), ours.get(path), self.after.get(path)):
                    ours[path] = merged
                else:
                    ours.pop(path, None)
            except Unmerged:
                conflicts.add(path)
        if conflicts := conflicts | both_file_and_folder(ours):
            raise Unmerged(conflicts)
        return ours

    def is_in(self, files: Files) -> bool:
        """Return whether making this change would alter nothing."""
        with suppress(Unmerged):
            return self.merged_into(files) == files
        return False


@dataclass(frozen=True)
class TaskChange:
    """What a task changed, in its present version and in earlier ones."""

    task: Task
    version: int
    whole: Change
    results: Mapping[int, Files]
    """By version, the files that each would make of the same start."""
    landed: int | None
    """The version that is known to have landed where this one is going."""

    def still_to_make(self, files: Files) -> Change:
        """Return the part that is new to `files`, which may hold an earlier version already."""
        start = self.whole.before
        landed = self.results.get(self.landed or 0)
        if landed is not None and not self.is_undone_in(files):
            return replace(self.whole, before=landed)
        for version in sorted(self.results.keys() - {self.version}, reverse=True):
            if Change(start, self.results[version]).is_in(files):
                return replace(self.whole, before=self.results[version])
        return self.whole

    def is_undone_in(self, files: Files) -> bool:
        """Return whether `files` are known to hold nothing of the landed version."""
        landed = self.results.get(self.landed or 0)
        return landed is not None and Change(landed, self.whole.before).is_in(files)

    def converted(self, convert: Callable[[Files], Files]) -> "TaskChange":
        """Return the same change with every side's files converted."""
        whole = replace(self.whole, before=convert(self.whole.before), after=convert(self.whole.after))
        results = {version: convert(files) for version, files in self.results.items()}
        return replace(self, whole=whole, results=results)


class Patches:
    """Reads a run's patches as changes, each against the files that its task started from."""

    def __init__(self, run: Run, scratch: Path) -> None:
        self._run = run
        self._scratch = scratch
        self._touched: dict[Path, set[str]] = {}
        self._members: dict[Path, dict[str, tarfile.TarInfo]] = {}

    def paths(self, task: Task) -> set[str]:
        """Return the paths that any version of a task touches."""
        return self._paths_in(task, self._versions(task).values())

    def change(self, task: Task, folder: Files, landed: int | None) -> TaskChange:
        """Return a task's change, or raise Unmerged if its patch cannot be applied.

        The patch is applied to the run's copy of the workspace, or failing that to the files in `folder`.
        """
        versions, present = self._versions(task), self._run.result(task).version
        own = self.paths(task)
        needed = {one: self._run.files(one) for one in self._run.plan.ancestors(task)}
        wanted = own.union(*(self._paths_in(one, [files]) for one, files in needed.items()))
        archives = [
            self._run.workspace_of(task),
            *(one.named for one in (*needed.values(), versions[present])),
        ]
        for start in (self._archived(archives, wanted), folder):
            for files in needed.values():  # the copy of a task that was retried may hold these already
                start = start if (result := patched(start, files.patch)) is None else result
            start = {path: blob for path, blob in start.items() if path in own}
            tried = {version: patched(start, files.patch) for version, files in versions.items()}
            results = {version: result for version, result in tried.items() if result is not None}
            if present in results:
                whole = Change(start, results[present], _renames(versions[present].patch))
                return TaskChange(task, present, whole, results, landed)
        raise Unmerged(own, task.id)

    def is_absent(self, name: str, version: int, read: Callable[[set[str]], Files]) -> bool:
        """Return whether the files that `read` gives are known to hold nothing of a task's version."""
        with suppress(Unmerged):
            files = read(self.paths(task := self._run.task(name)))
            return self.change(task, files, version).is_undone_in(files)
        return False

    def _versions(self, task: Task) -> dict[int, TaskFiles]:
        files = self._run.files(task)
        return {one.read_result().version: one for one in (*files.versions(), files)}

    def _paths_in(self, task: Task, versions: Iterable[TaskFiles]) -> set[str]:
        patches = [files.patch for files in versions if files.patch.exists()]
        try:
            self._touched |= {
                one: touched_paths(one, self._scratch) for one in patches - self._touched.keys()
            }
        except HermesError as error:
            fix = error.fix or "Apply the other tasks by name."
            raise type(error)(f"task '{task.id}': {error.what}", error.detail, fix) from None
        return {path for patch in patches for path in self._touched[patch]}

    def _archived(self, archives: Sequence[Path], paths: set[str]) -> Files:
        files = {}
        for archive in filter(Path.exists, archives):
            with tarfile.open(archive) as tar:
                if archive not in self._members:
                    self._members[archive] = {member.name: member for member in tar}
                for member in filter(None, map(self._members[archive].get, paths)):
                    if member.issym():
                        files[member.name] = Blob(LINK, member.linkname.encode(errors="surrogateescape"))
                    elif content := tar.extractfile(member):
                        files[member.name] = Blob(PROGRAM if member.mode & 0o100 else PLAIN, content.read())
        return files


def merge_in_turn(files: Files, changes: Sequence[TaskChange]) -> list[Files]:
    """Return `files`, and then what they are after each of the changes. A conflict raises Unmerged."""
    steps = [files]
    for change in changes:
        try:
            steps.append(change.still_to_make(steps[-1]).merged_into(steps[-1]))
        except Unmerged as conflict:
            raise Unmerged(conflict.paths, change.task.id) from None
    return steps


def both_file_and_folder(paths: Collection[str]) -> set[str]:
    """Return those of the paths that another one lies below."""
    return {str(parent) for path in paths for parent in PurePosixPath(path).parents}.intersection(paths)


def _merge_file(base: Blob | None, ours: Blob | None, theirs: Blob | None) -> Blob | None:
    with suppress(Unmerged):
        return _changed_side(base, ours, theirs)
    if not (base and ours and theirs) or LINK in (base.mode, ours.mode, theirs.mode):
        raise Unmerged(())
    mode = _changed_side(base.mode, ours.mode, theirs.mode)
    with suppress(Unmerged):
        return Blob(mode, _changed_side(base.content, ours.content, theirs.content))
    if (content := merge_text(base.content, ours.content, theirs.content)) is None:
        raise Unmerged(())
    return Blob(mode, content)


def _changed_side(base: T, ours: T, theirs: T) -> T:
    if theirs in (base, ours):
        return ours
    if ours == base:
        return theirs
    raise Unmerged(())


def _renames(patch: Path) -> list[tuple[str, str]]:
    pairs = _RENAME.findall(patch.read_bytes()) if patch.exists() else []
    return [(os.fsdecode(unquoted(old)), os.fsdecode(unquoted(new))) for old, new in pairs]
