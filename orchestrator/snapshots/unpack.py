"""Unpacks an untrusted archive into a new folder.

Every entry is created anew, and only inside a folder that was created here. So a link may point
anywhere, as links in a workspace do, and still nothing is written through it.
"""

import gzip
import os
import stat
import sys
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Protocol, cast

from orchestrator.snapshots.limits import MAX_PATH_BYTES, SizeProgress, SizeTally, check_room
from orchestrator.snapshots.snapshot import damaged

if sys.version_info >= (3, 14):
    from compression.zstd import ZstdError
else:
    from backports.zstd import ZstdError

_CHUNK = 2**20
_MAX_READ = 8 * _CHUNK
_MAX_NAME_BYTES = 255
_UNREADABLE = (
    tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, ZstdError,
    EOFError, ValueError, OverflowError, RuntimeError,
)  # fmt: skip


class Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


@contextmanager
def reading_tar(stream: Readable) -> Iterator[Iterator[tuple[tarfile.TarInfo, Readable | None]]]:
    """Yield an iterator over a tar stream's members, each with its content if it is a file."""

    def members() -> Iterator[tuple[tarfile.TarInfo, Readable | None]]:
        while member := archive.next():
            vars(archive)["members"].clear()  # tarfile would keep every header
            reader.allow(member.size if member.isreg() else 0)
            yield member, archive.extractfile(member) if member.isreg() else None
            reader.allow(0)

    reader = _BoundedReader(stream)
    with _as_damage(), tarfile.TarFile(fileobj=cast(IO[bytes], reader)) as archive:
        yield members()


def unpack_tar(stream: Readable, folder: Path, max_size: int) -> None:
    """Unpack a tar stream into a new folder. A bad or unsafe entry raises Damaged."""
    tree = _TreeWriter(folder, max_size)
    with reading_tar(stream) as members:
        for member, content in members:
            if member.isdir():
                tree.add_folder(member.name, member.mode)
            elif member.issym():
                tree.add_link(member.name, member.linkname)
            elif content is not None:
                tree.add_file(member.name, content, member.size, member.mode, member.mtime)
            else:
                raise damaged(f"its entry {member.name[:200]!r} is not a file, a folder or a symbolic link")
        # tarfile takes a broken header for the end, and a stream's checksum is read only at its end.
        if stream.read(_MAX_READ).strip(b"\0") or stream.read(1):
            raise damaged("it is damaged: there is more after its last readable entry")
    tree.finish()


def unpack_zip(path: Path, folder: Path, max_size: int) -> None:
    """Unpack a zip file into a new folder. A bad or unsafe entry raises Damaged."""
    tree = _TreeWriter(folder, max_size)
    with _as_damage(), zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            mode = member.external_attr >> 16
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise damaged("it is compressed in a way that Hermes Agent does not use")
            with archive.open(member) as content:
                if member.is_dir():
                    tree.add_folder(member.filename, mode or 0o700)
                elif stat.S_ISLNK(mode):
                    tree.add_link(member.filename, os.fsdecode(content.read(MAX_PATH_BYTES)))
                else:
                    tree.add_file(member.filename, content, member.file_size, mode | 0o600, None)
    tree.finish()


@contextmanager
def _as_damage() -> Iterator[None]:
    try:
        yield
    except _UNREADABLE as error:
        raise damaged(f"it is damaged or cut short ({str(error)[:200]})") from None


class _BoundedReader:
    """A stream that tarfile reads once through, and that refuses an oversized header.

    tarfile would read a header of any claimed size into memory.
    """

    def __init__(self, stream: Readable) -> None:
        self._stream = stream
        self._position = 0
        self._end = _MAX_READ

    def allow(self, size: int) -> None:
        """Allow `size` bytes of content to be read next, and then one header."""
        self._end = self._position + size + _MAX_READ

    def read(self, size: int) -> bytes:
        if not 0 <= size <= min(_MAX_READ, self._end - self._position):
            raise tarfile.ReadError("a header is too large")
        data = self._stream.read(size)
        self._position += len(data)
        return data

    def tell(self) -> int:
        return self._position

    def seek(self, position: int) -> None:
        self.read(position - self._position)

    def seekable(self) -> bool:
        return True


class _TreeWriter:
    """Creates an archive's entries below a new folder, within the size limits."""

    def __init__(self, root: Path, max_size: int) -> None:
        root.mkdir(mode=0o700)
        self._root = root
        self._tally = SizeTally(max_size)
        self._progress = SizeProgress("unpacked")
        self._modes = {"": 0o700}

    def add_folder(self, name: str, mode: int) -> None:
        if path := _safe_path(name):
            self._make_folder(path)
            self._modes[path] = mode & 0o777

    def add_link(self, name: str, target: str) -> None:
        if not target:
            raise damaged(f"its link {name[:200]!r} has no target")
        with self._new(_safe_path(name), 0) as destination:
            destination.symlink_to(target)

    def add_file(self, name: str, content: Readable, size: int, mode: int, modified: float | None) -> None:
        with self._new(_safe_path(name), size) as destination, destination.open("xb") as file:
            while chunk := content.read(_CHUNK):
                file.write(chunk)
                self._progress.advance(len(chunk))
            file.flush()
            os.fchmod(file.fileno(), mode & 0o777)
            if modified is not None:
                os.utime(file.fileno(), (modified, modified))

    def finish(self) -> None:
        """Give folders their modes. Until now each had to stay writable."""
        for path, mode in sorted(self._modes.items(), reverse=True):
            (self._root / path).chmod(mode)

    def _make_folder(self, path: str) -> None:
        if path not in self._modes:
            with self._new(path, 0) as destination:
                destination.mkdir(mode=0o700)
            self._modes[path] = 0o700

    @contextmanager
    def _new(self, path: str, size: int) -> Iterator[Path]:
        self._tally.add(path, max(size, 0))
        if size > _CHUNK:
            check_room(self._root, size)
        self._make_folder(path.rpartition("/")[0])
        try:
            yield self._root / path
        except FileExistsError:
            raise damaged(f"its entry {path[:200]!r} is there twice, or others lead through it") from None


def _safe_path(name: str) -> str:
    """Return an entry's name as a relative path, or refuse one that leaves the folder or is too long."""
    parts = [part for part in name.split("/") if part not in ("", ".")]
    if name.startswith("/") or ".." in parts:
        raise damaged(f"its entry {name[:200]!r} leaves the folder")
    if any(len(part) > _MAX_NAME_BYTES for part in parts):
        raise damaged(f"its entry {name[:80]!r}... has too long a name")
    return "/".join(parts)
