"""Writes a folder as a tar stream, and a file that is on disk whole before it gets its name."""

import os
import tarfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from io import BufferedIOBase
from pathlib import Path
from typing import IO, BinaryIO, cast

from orchestrator.files.untrusted import Entry
from orchestrator.snapshots.limits import Progress


def pack(entries: Iterable[Entry], stream: BufferedIOBase) -> None:
    """Owners are left out: whoever unpacks the files owns them."""
    progress = Progress("packed")
    with tarfile.TarFile(mode="w", fileobj=cast(IO[bytes], stream), copybufsize=2**20) as archive:
        for entry in entries:
            member = tarfile.TarInfo(entry.path)
            member.mode, member.mtime = entry.stat.st_mode & 0o777, int(entry.stat.st_mtime)
            if entry.is_file:
                member.size = entry.stat.st_size
                with entry.open() as content:
                    archive.addfile(member, content)
            else:
                member.type = tarfile.DIRTYPE if entry.is_dir else tarfile.SYMTYPE
                member.linkname = entry.link_target() if entry.is_link else ""
                archive.addfile(member)
            vars(archive)["members"].clear()  # tarfile would keep every header
            progress.advance(member.size)


@contextmanager
def publishing(path: Path, staging: Path | None = None) -> Iterator[BinaryIO]:
    """A private file that becomes `path` when the block ends well.

    It is drafted in `staging`, where a crash leaves no litter, if that is on the same file system.
    """
    if staging is None or staging.stat().st_dev != path.parent.stat().st_dev:
        staging = path.parent
    draft = staging / f".{os.urandom(6).hex()}.tmp"
    with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        try:
            yield file
            file.flush()
            os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
