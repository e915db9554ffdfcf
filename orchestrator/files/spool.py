"""Keeps the content of copied files in one file that has no name, which vanishes however the process ends.

The copy's own files stay empty, and give only names, modes and times.
"""

import io
import os
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, BinaryIO

from orchestrator.files.untrusted import Entry, walk


class Spool:
    """The content of files, by their paths. Without a `file` it keeps nothing, and reads as the disk does."""

    def __init__(self, file: IO[bytes] | None = None) -> None:
        self._file = file
        self._places: dict[str, range] = {}

    def keep(self, path: str, source: IO[bytes]) -> bool:
        """Keep the content that belongs at `path`. Return False if that is left to the caller."""
        if self._file is None:
            return False
        start = self._file.tell()
        shutil.copyfileobj(source, self._file, 2**20)
        self._file.flush()
        self._places[path] = range(start, self._file.tell())
        return True

    def open(self, path: Path) -> BinaryIO:
        if self._file is None or (place := self._places.get(str(path))) is None:
            return path.open("rb")
        return io.BufferedReader(_Part(self._file.fileno(), place))

    def walk(self, root: Path, wanted: Callable[[Entry], bool] = lambda _: True) -> Iterator[Entry]:
        """Walk a copy as if its files held their content."""
        for entry in walk(root, wanted):
            place = self._places.get(f"{root}/{entry.path}") if entry.is_file else None
            yield entry if place is None else _Kept(**vars(entry), spool=self, root=root, length=len(place))

    def empty(self) -> None:
        """Free the disk."""
        self._places.clear()
        if self._file:
            self._file.truncate(0)


NO_SPOOL = Spool()


@dataclass(frozen=True)
class _Kept(Entry):
    spool: Spool
    root: Path
    length: int

    @property
    def size(self) -> int:
        return self.length

    def open(self) -> BinaryIO:
        return self.spool.open(self.root / self.path)


class _Part(io.RawIOBase):
    """A stretch of a file, which several threads may read at once."""

    def __init__(self, descriptor: int, place: range) -> None:
        self._descriptor, self._place, self._at = descriptor, place, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._at = offset + (0, self._at, len(self._place))[whence]
        return self._at

    def readinto(self, buffer: Any) -> int:
        wanted = self._place[self._at :][: len(buffer)]
        data = os.pread(self._descriptor, len(wanted), wanted.start)
        buffer[: len(data)] = data
        self._at += len(data)
        return len(data)
