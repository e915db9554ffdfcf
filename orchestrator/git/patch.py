"""Reads git's patch format a line at a time, since a patch can be huge and reading one needs no git.

This tells people what a patch holds. The paths that a landing may write are asked of git itself.
"""

import base64
import re
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, groupby, islice, takewhile
from typing import Literal, NamedTuple

_START = b"diff --git "
_BINARY = b"GIT binary patch\n"
_BINARY_DATA = re.compile(rb"(?:(?:literal|delta) \d+|\S*)\n")
_NOT_SHOWN = "Binary content is not shown."
_HUNK = re.compile(rb"@@ -(\d{1,18})(?:,\d+)? \+(\d{1,18})")
_MODES = {
    b"new file mode 100755\n": "It is executable.",
    b"new file mode 120000\n": "It is a link, to this path.",
    b"new mode 100755\n": "It becomes executable.",
    b"new mode 100644\n": "It is no longer executable.",
}
ChangeKind = Literal["added", "deleted", "renamed", "modified"]


class Line(NamedTuple):
    """A line of a diff, with its numbers in the file before and after the change."""

    kind: Literal["hunk", "kept", "added", "removed", "note"]
    text: str
    old: int | None = None
    new: int | None = None


@dataclass
class FileDiff:
    """One file's part of a patch. Its body can be read once, and only until the next file is."""

    path: bytes = b""
    change: ChangeKind = "modified"
    old_path: bytes = b""
    binary: bool = False
    header: list[bytes] = field(default_factory=list)
    body: Iterable[bytes] = ()

    def text(self) -> Iterator[str]:
        """Yield the lines as they are written, without binary data."""
        in_binary = False
        for line in chain(self.header, self.body):
            if line == _BINARY:
                in_binary = True
                yield f"{_NOT_SHOWN}\n"
            elif not (in_binary := in_binary and bool(_BINARY_DATA.fullmatch(line))):
                yield as_text(line)

    def numbered(self) -> Iterator[Line]:
        """Yield the hunks' lines with their numbers, and a note for what has none, such as a new mode."""
        yield from (Line("note", _MODES[line]) for line in self.header if line in _MODES)
        old = new = 0
        for line in self.body:
            text = as_text(line.removesuffix(b"\n"))
            if line == _BINARY:
                yield Line("note", _NOT_SHOWN)
                return
            if hunk := _HUNK.match(line):
                old, new = int(hunk[1]), int(hunk[2])
                yield Line("hunk", text)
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

    def additions(self) -> Iterator[bytes]:
        """Yield each piece of new content. A new name is one. Damaged binary data raises ValueError."""
        if self.change in ("added", "renamed"):
            yield self.path
        for line in (lines := chain(self.header, self.body)):
            if line.startswith(b"+"):
                yield line
            elif line == _BINARY:  # the hunk after the first one leads back to the old content
                is_delta = next(lines, b"").startswith(b"delta")
                content = _inflated(takewhile(bytes.strip, lines))
                yield from _inserted(content) if is_delta else content


def read_patch(lines: Iterable[bytes]) -> Iterator[FileDiff]:
    """Yield a patch's files. No line is passed over: any before the first file make one without a name."""
    files = 0

    def file_number(line: bytes) -> int:
        nonlocal files
        files += line.startswith(_START)
        return files

    return (_read_header(own) for _, own in groupby(lines, file_number))


def as_text(written: bytes) -> str:
    return written.decode(errors="backslashreplace")


def _read_header(lines: Iterator[bytes]) -> FileDiff:
    file = FileDiff()
    for line in lines:
        if line.startswith(b"@@") or line == _BINARY:
            file.binary, file.body = line == _BINARY, chain([line], lines)
            break
        file.header.append(line)
        match line.removesuffix(b"\n").split(b" ", 2):
            case [b"diff", b"--git", both]:  # "a/NAME b/NAME", unless a rename follows
                file.path = _unquoted(both[len(both) // 2 + 1 :])[2:]
            case [b"new", b"file", _]:
                file.change = "added"
            case [b"deleted", b"file", _]:
                file.change = "deleted"
            case [b"rename", b"from", name]:
                file.old_path = _unquoted(name)
            case [b"rename", b"to", name]:
                file.change, file.path = "renamed", _unquoted(name)
    return file


def _unquoted(name: bytes) -> bytes:
    """Git writes an unusual name as a C string."""
    if name.startswith(b'"'):
        return name[1:-1].decode("unicode_escape", "replace").encode("latin-1", "replace")
    return name


def _inflated(lines: Iterable[bytes]) -> Iterator[bytes]:
    """Decode a binary hunk: zlib data in base85, each line led by a letter for its length."""
    inflater = zlib.decompressobj()
    try:
        yield from (inflater.decompress(base64.b85decode(line[1:].rstrip())) for line in lines)
    except zlib.error as error:
        raise ValueError(error) from None


def _inserted(delta: Iterable[bytes]) -> Iterator[bytes]:
    """Yield the new bytes in a git delta, without its instructions to copy old ones."""
    stream = chain.from_iterable(delta)
    for _ in ("old size", "new size"):
        next((byte for byte in stream if byte < 0x80), None)
    for instruction in stream:
        if instruction < 0x80:
            yield bytes(islice(stream, instruction))
        else:
            bytes(islice(stream, (instruction & 0x7F).bit_count()))
