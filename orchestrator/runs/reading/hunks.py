"""Reads one file of a patch as numbered lines, a part at a time, since a patch can be huge."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, takewhile
from pathlib import Path
from typing import Literal, NamedTuple

from orchestrator.runs.diffs import FileChange, Mask, changed_files

LONGEST_LINE = 2000
_HEADER = b"diff --git "
_HUNK = re.compile(rb"@@ -(\d{1,18})(?:,\d+)? \+(\d{1,18})")
_MODES = {
    b"new file mode 100755\n": "It is executable.",
    b"new file mode 120000\n": "It is a link, to this path.",
    b"new mode 100755\n": "It becomes executable.",
    b"new mode 100644\n": "It is no longer executable.",
}
Kind = Literal["hunk", "kept", "added", "removed", "note"]


class Line(NamedTuple):
    """A line of a diff, with its numbers in the file before and after the change."""

    kind: Kind
    text: str
    old: int | None = None
    new: int | None = None


@dataclass(frozen=True)
class Patch:
    """Reads a patch's files by their index in `files`. A patch that does not exist has no files."""

    path: Path
    mask: Mask

    @cached_property
    def files(self) -> list[FileChange]:
        return changed_files(self.path, self.mask) if self.path.exists() else []

    def lines(self, file: int, start: int, count: int) -> list[Line]:
        """Return up to `count` lines of one file's diff, masked, and each cut at LONGEST_LINE with a note."""
        with self.path.open("rb") as patch:
            patch.seek(self._offsets[file])
            own = takewhile(lambda line: not line.startswith(_HEADER), patch)
            wanted = islice(_numbered(own), start, start + count)
            return [line._replace(text=_shortened(self.mask(line.text))) for line in wanted]

    @cached_property
    def _offsets(self) -> list[int]:
        with self.path.open("rb") as patch:
            return [patch.tell() for line in patch if line.startswith(_HEADER)]


def _numbered(lines: Iterable[bytes]) -> Iterator[Line]:
    old, new, in_hunks = 0, 0, False
    for line in lines:
        text = line.removesuffix(b"\n").decode(errors="backslashreplace")
        if hunk := _HUNK.match(line):
            old, new, in_hunks = int(hunk[1]), int(hunk[2]), True
            yield Line("hunk", text)
        elif line == b"GIT binary patch\n":
            yield Line("note", "Binary content is not shown.")
            return
        elif not in_hunks:
            if line in _MODES:
                yield Line("note", _MODES[line])
        elif text.startswith("+"):
            yield Line("added", text[1:], new=new)
            new += 1
        elif text.startswith("-"):
            yield Line("removed", text[1:], old=old)
            old += 1
        elif text.startswith("\\"):
            yield Line("note", "The file ends without a line break.")
        else:
            yield Line("kept", text[1:], old, new)
            old, new = old + 1, new + 1


def _shortened(text: str) -> str:
    more = len(text) - LONGEST_LINE
    return f"{text[:LONGEST_LINE]} [and {more:,} more characters]" if more > 0 else text
