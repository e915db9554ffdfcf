"""Merges two versions of one file's content, with the merge driver that the repository names for it."""

import os
import re
import shlex
import subprocess
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from orchestrator.runs.landing.patches import bare_git
from orchestrator.runs.landing.repository import Repository, joined

_MARKER_SIZE = "7"
_MOST_CONFLICTS = 127
"""The highest exit code by which git counts conflicts. A higher one is a failure, as on a binary file."""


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
                code = bare_git(self.scratch, "merge-file", *options, *map(str, files)).returncode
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
        fields = self.repository.text("check-attr", "-z", "--stdin", *names, stdin=joined(paths)).split("\0")
        rows = zip(fields[:-1:3], fields[1::3], fields[2::3], strict=True)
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
