"""Merges tasks' changes into files three ways: the task's start, its result, and the user's version.

A file that both sides changed goes to the merge driver that the repository names for it.
"""

import os
import re
import shlex
import subprocess
import tempfile
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, TypeVar

from orchestrator.git.files import LINK, Blob, Files, folders_above, moved, only
from orchestrator.git.run import joined, rows_of, try_git
from orchestrator.runs.landing.repository import Repository
from orchestrator.runs.spec import Task

_MARKER_SIZE = "7"
_MOST_CONFLICTS = 127
"""The highest exit code by which git counts conflicts. A higher one is a failure, as on a binary file."""
T = TypeVar("T")
Convert = Callable[[Files], Files]


class Sides(NamedTuple):
    ours: bytes
    base: bytes
    theirs: bytes


@dataclass
class Merger:
    """Merges by lines. With a repository, it follows the attributes that the user's own files set."""

    scratch: Path
    repository: Repository | None = None
    paths: Collection[str] = ()
    """All that it may be asked about."""
    prefix: str = ""
    """What leads from the top of the repository to those paths."""
    is_stored_form: bool = False
    """Whether the contents are as git stores them, and not as they are on disk."""
    leaves_markers: bool = False
    marked: set[str] = field(default_factory=set, init=False)
    """The paths in which it has left conflict markers."""

    @cached_property
    def plain(self) -> "Merger":
        """One that only merges lines. A driver that settles conflicts cannot tell if a change is there."""
        return Merger(self.scratch)

    def merge(self, path: str, sides: Sides, task: str) -> bytes | None:
        """Return the merged content, or None for a conflict."""
        driver, program = self._driver(path)
        if driver == "binary" and not program:
            return None
        size = self._attributes.get((path, "conflict-marker-size"), "")
        size, labels = size if size.isdecimal() else _MARKER_SIZE, ("yours", "base", task or "theirs")
        with self._as_files(sides) as files:
            if program:
                words = (*map(str, files), size, self.prefix + path, *labels)
                code = self._run(program, dict(zip("AOBLPXSY", words, strict=True)))
            else:
                options = [f"--marker-size={size}", *(f"-L{label}" for label in labels)]
                options += ["--union"] * (driver == "union")
                code = try_git(self.scratch, "merge-file", *options, *map(str, files)).returncode
            content = files[0].read_bytes()
        if code and not (self.leaves_markers and 0 < code <= _MOST_CONFLICTS and content != sides.ours):
            return None
        self.marked |= {path} if code else set()
        return content

    def _driver(self, path: str) -> tuple[str, str | None]:
        """Return the name of a path's driver, with its command unless it is built in."""
        settings = self.repository.settings if self.repository else {}
        name = self._attributes.get((path, "merge"), "unspecified")
        known = {"set": "text", "unset": "binary", "unspecified": settings.get("merge.default", "text")}
        name = known.get(name, name)
        is_filtered = self._attributes.get((path, "filter"), "unset") not in ("unset", "unspecified")
        # The driver of a filtered file expects what git stores, such as its encrypted form.
        return name, None if is_filtered and not self.is_stored_form else settings.get(f"merge.{name}.driver")

    @cached_property
    def _attributes(self) -> dict[tuple[str, str], str]:
        if self.repository is None:
            return {}
        names, paths = ("merge", "filter", "conflict-marker-size"), (self.prefix + one for one in self.paths)
        fields = rows_of(self.repository.git("check-attr", "-z", "--stdin", *names, stdin=joined(paths)))
        rows = zip(fields[::3], fields[1::3], fields[2::3], strict=True)
        return {(path.removeprefix(self.prefix), name): value for path, name, value in rows}

    @contextmanager
    def _as_files(self, sides: Sides) -> Iterator[list[Path]]:
        with tempfile.TemporaryDirectory(dir=self.scratch) as folder:
            files = [Path(folder, name) for name in sides._fields]
            for file, content in zip(files, sides, strict=True):
                file.write_bytes(content)
            yield files

    def _run(self, program: str, words: dict[str, str]) -> int:
        """Run a driver of the user's, from the user's files, and return its exit code."""
        assert self.repository is not None
        quoted = {letter: shlex.quote(word) for letter, word in words.items()} | {"%": "%"}
        line = re.sub("%(.)", lambda found: quoted.get(found[1], found[0]), program)
        env = self.repository.checkout.environment()
        return subprocess.run(
            os.fsencode(line), shell=True, cwd=self.repository.root, env=env, input=b"", capture_output=True
        ).returncode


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

    @property
    def written(self) -> Files:
        return only(self.after, self.paths)

    @property
    def removed(self) -> set[str]:
        return self.before.keys() - self.after.keys()

    def moved(self, old: str, new: str) -> "Change":
        """Return the part below the prefix `old`, with `new` in its place."""
        renames = [(new + a.removeprefix(old), new + b.removeprefix(old)) for a, b in self.renames]
        return Change(moved(self.before, old, new), moved(self.after, old, new), renames)

    def merged_into(self, files: Files, merger: Merger, task: str = "") -> Files:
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
            sides = base.get(path), ours.get(path), self.after.get(path)
            try:
                if merged := _merge_file(path, *sides, merger, task):
                    ours[path] = merged
                else:
                    ours.pop(path, None)
            except Unmerged:
                conflicts.add(path)
        if conflicts := conflicts | both_file_and_folder(ours):
            raise Unmerged(conflicts, task)
        return ours

    def is_in(self, files: Files, merger: Merger) -> bool:
        """Return whether making this change would alter nothing."""
        with suppress(Unmerged):
            return self.merged_into(files, merger.plain) == files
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

    @property
    def paths(self) -> set[str]:
        """The paths that any version has a file at."""
        return set(self.whole.before).union(*self.results.values())

    def still_to_make(self, files: Files, merger: Merger) -> Change:
        """Return the part that is new to `files`, which may hold an earlier version already."""
        start = self.whole.before
        landed = self.results.get(self.landed or 0)
        if landed is not None and not self.is_undone_in(files, merger):
            return replace(self.whole, before=landed)
        for version in sorted(self.results.keys() - {self.version}, reverse=True):
            if Change(start, self.results[version]).is_in(files, merger):
                return replace(self.whole, before=self.results[version])
        return self.whole

    def is_undone_in(self, files: Files, merger: Merger) -> bool:
        """Return whether `files` are known to hold nothing of the landed version."""
        landed = self.results.get(self.landed or 0)
        return landed is not None and Change(landed, self.whole.before).is_in(files, merger)

    def converted(self, start: Convert, result: Convert) -> "TaskChange":
        """Return the same change, with the files that it starts from and those that it leaves converted."""
        results = {version: result(files) for version, files in self.results.items()}
        whole = replace(self.whole, before=start(self.whole.before), after=results[self.version])
        return replace(self, whole=whole, results=results)

    def moved(self, old: str, new: str) -> "TaskChange":
        results = {version: moved(files, old, new) for version, files in self.results.items()}
        return replace(self, whole=self.whole.moved(old, new), results=results)

    def without(self, paths: Collection[str]) -> "TaskChange":
        kept = self.paths.difference(paths)
        return self.converted(lambda files: only(files, kept), lambda files: only(files, kept))


class Step(NamedTuple):
    """A task, and what it changes at its turn."""

    of: TaskChange
    change: Change


class Merged(NamedTuple):
    whole: Change
    steps: list[Step]
    """Those that change something."""


def merge_in_turn(files: Files, changes: Sequence[TaskChange], merger: Merger) -> Merged:
    """Merge the changes into `files`, one after the other. A conflict raises Unmerged."""
    now, steps = dict(files), []
    files_in = Counter(folder for path in now for folder in folders_above(path))
    for change in changes:
        own, name = only(now, change.paths), change.task.id
        step = Change(own, change.still_to_make(own, merger).merged_into(own, merger, name))
        for path in step.removed:
            del now[path]
            files_in.subtract(folders_above(path))
        now |= step.after
        added = step.after.keys() - own.keys()
        above = [folder for path in added for folder in folders_above(path)]
        files_in.update(above)
        if blocked := {path for path in (*added, *above) if path in now and files_in[path]}:
            raise Unmerged(blocked, name)
        steps += [Step(change, step)] if step.paths else []
    return Merged(Change(files, now), steps)


def merges(files: Files, changes: Sequence[TaskChange], merger: Merger) -> bool:
    """Return whether all of the changes merge into the files."""
    with suppress(Unmerged):
        merge_in_turn(files, changes, merger)
        return True
    return False


def both_file_and_folder(paths: Collection[str]) -> set[str]:
    """Return those of the paths that another one lies below."""
    return {folder for path in paths for folder in folders_above(path)}.intersection(paths)


def _merge_file(
    path: str, base: Blob | None, ours: Blob | None, theirs: Blob | None, merger: Merger, task: str
) -> Blob | None:
    with suppress(Unmerged):
        return _changed_side(base, ours, theirs)
    if not (ours and theirs) or LINK in (base and base.mode, ours.mode, theirs.mode):
        raise Unmerged(())
    base = base or Blob("", b"")
    mode = _changed_side(base.mode, ours.mode, theirs.mode)
    with suppress(Unmerged):
        return Blob(mode, _changed_side(base.content, ours.content, theirs.content))
    if (content := merger.merge(path, Sides(ours.content, base.content, theirs.content), task)) is None:
        raise Unmerged(())
    return Blob(mode, content)


def _changed_side(base: T, ours: T, theirs: T) -> T:
    if theirs in (base, ours):
        return ours
    if ours == base:
        return theirs
    raise Unmerged(())
