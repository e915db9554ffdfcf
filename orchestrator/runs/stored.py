"""Keeps runs' archives so that what several of them hold takes room once.

A shared archive is a folder with the archive's name: its numbered pieces, and index.json. Each piece is a
hard link to STORE/pieces/DIGEST, so the file system counts its users. A run never reads that pool, and so
nothing that happens to it, such as a clean-up beside a run that is starting, can cost more than room.
"""

import hashlib
import io
import os
import tarfile
import zlib
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import accumulate, pairwise
from pathlib import Path
from typing import IO, Any

from orchestrator.errors import InvalidFile
from orchestrator.files.atomic import make_private_folder
from orchestrator.files.schema import Model, load_json
from orchestrator.store.store import Store

_INDEX = "index.json"
_USUAL_BYTES = 128 * 2**10
_LEAST_BYTES = _USUAL_BYTES // 2
_MOST_BYTES = 4 * _USUAL_BYTES
_BLOCK = tarfile.BLOCKSIZE
_IF_DAMAGED = "Restore the run's folder from a backup, or start a new run."


class _Index(Model):
    format: int = 1
    sizes: tuple[int, ...]


def share(store: Store, archive: Path) -> None:
    """Turn a plain tar file into a shared archive. That takes several steps, so it must lie in a draft."""
    pool, sizes = make_private_folder(store.pieces_dir), list[int]()
    with archive.open("rb") as file:
        tar, cuts = file.fileno(), {0, archive.stat().st_size}
        archive.unlink()
        archive.mkdir(mode=0o700)
        for start, end in pairwise(sorted(cuts.union(_cuts(tar)))):
            _keep(os.pread(tar, end - start, start), _piece(archive, len(sizes)), pool)
            sizes.append(end - start)
    (archive / _INDEX).write_text(_Index(sizes=tuple(sizes)).model_dump_json())


def drop_unused(store: Store) -> None:
    """Delete the pieces that no run has."""
    if not store.pieces_dir.is_dir():
        return
    with store.staging(), os.scandir(store.pieces_dir) as pieces:  # a killed command's drafts go first
        for piece in pieces:
            with suppress(FileNotFoundError):
                if piece.stat().st_nlink == 1:
                    Path(piece).unlink()


def open_bytes(archive: Path) -> IO[bytes]:
    """Open an archive for reading, whether it is shared or a plain file."""
    return io.BufferedReader(_Joined(archive), 2**16) if archive.is_dir() else archive.open("rb")


@contextmanager
def open_tar(archive: Path) -> Iterator[tarfile.TarFile]:
    with open_bytes(archive) as file, tarfile.open(fileobj=file, mode="r:") as tar:
        yield tar


def add_to(outer: tarfile.TarFile, archive: Path) -> None:
    """Add an archive to another, as one plain file of its own name."""
    with open_bytes(archive) as file:
        member = tarfile.TarInfo(archive.name)
        member.size = file.seek(0, os.SEEK_END)
        file.seek(0)
        outer.addfile(member, file)


def is_same(one: Path, other: Path) -> bool:
    if one == other:
        return True
    with open_bytes(one) as first, open_bytes(other) as second:
        while chunk := first.read(_MOST_BYTES):
            if chunk != second.read(_MOST_BYTES):
                return False
        return not second.read(1)


def _piece(archive: Path, number: int) -> Path:
    return archive / f"{number:06}"


def _keep(content: bytes, piece: Path, pool: Path) -> None:
    """Link a piece to the pool's, or else write it and offer it to the pool.

    The pool's is compared, since one that a power cut has damaged would otherwise spoil every later run.
    """
    pooled = pool / hashlib.sha256(content).hexdigest()
    with suppress(OSError):  # it is new, or has just been dropped, or can have no more links
        os.link(pooled, piece)
        if piece.read_bytes() == content:
            return
    piece.unlink(missing_ok=True)
    with os.fdopen(os.open(piece, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(content)
    with suppress(OSError):
        pooled.unlink(missing_ok=True)
        os.link(piece, pooled)


def _cuts(tar: int) -> Iterator[int]:
    """Yield where to cut an archive. Only what is near a cut decides it, so an edit moves no distant one.

    A small file ends a piece by a lot that is drawn from its name and weighted by its size. A large one is
    cut apart from its header, which holds its time.
    """
    start = last = 0
    while any(header := os.pread(tar, _BLOCK, start)):
        name, size = header[:100], int(header[124:135], 8)
        end = start + _BLOCK + size + -size % _BLOCK
        if size >= _USUAL_BYTES:
            yield from _cuts_in_file(tar, start + _BLOCK, end)
            yield (last := end)
        else:
            lot = zlib.crc32(name) * 0x9E3779B1 % 2**32
            if lot * _USUAL_BYTES < (end - start) * 2**32 or end - last > 2 * _MOST_BYTES:
                yield (last := end)
        start = end


def _cuts_in_file(tar: int, start: int, end: int) -> Iterator[int]:
    """Cut before the line with the highest checksum within reach. Binary data has "lines" enough too."""
    yield start
    while end - start > _MOST_BYTES:
        reach = os.pread(tar, _MOST_BYTES - _LEAST_BYTES, start + _LEAST_BYTES)
        if lines := reach.split(b"\n")[1:-1]:
            start += _LEAST_BYTES + reach.find(b"\n%s\n" % max(lines, key=zlib.crc32))
        else:
            start += _MOST_BYTES
        yield start


class _Joined(io.RawIOBase):
    """A shared archive's pieces, read as one file."""

    def __init__(self, archive: Path) -> None:
        self._archive = archive
        self._starts = [0, *accumulate(load_json(_Index, archive / _INDEX, _IF_DAMAGED).sizes)]
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._starts[-1])[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._starts[-1]:
            return 0
        number = bisect_right(self._starts, self._position) - 1
        piece, (start, end) = _piece(self._archive, number), self._starts[number : number + 2]
        with suppress(FileNotFoundError), piece.open("rb", buffering=0) as file:
            if os.fstat(file.fileno()).st_size == end - start:
                file.seek(self._position - start)
                self._position += (count := file.readinto(buffer))
                return count
        raise InvalidFile(f"{piece}, a part of a run's copy, is missing or damaged", fix=_IF_DAMAGED)
