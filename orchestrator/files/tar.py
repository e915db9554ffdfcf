"""Writes tar archives. They name no owner, so whoever unpacks the files owns them."""

import io
import os
import tarfile
from collections.abc import Iterator, Mapping
from typing import Literal

from orchestrator.errors import HermesError
from orchestrator.files.untrusted import Entry

Format = Literal[1, 2]
"""tarfile.GNU_FORMAT or tarfile.PAX_FORMAT."""
END_OF_ARCHIVE = bytes(tarfile.RECORDSIZE)
_CHUNK_BYTES = 2**20


def archive_of(files: Mapping[str, str]) -> io.BytesIO:
    """Return a tar archive of these files. It is in memory, with private modes, as they may hold keys."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in files.items():
            add_bytes(archive, name, content.encode(), 0o600)
    buffer.seek(0)
    return buffer


def add_bytes(archive: tarfile.TarFile, name: str, content: bytes, mode: int = 0o644) -> None:
    member = tarfile.TarInfo(name)
    member.size, member.mode = len(content), mode
    archive.addfile(member, io.BytesIO(content))


def encoded(entry: Entry, mode: int, tar_format: Format) -> Iterator[bytes]:
    """Yield an entry as it stands in an archive. A link stays a link; a socket, pipe or device is left out.

    A TarFile would keep a copy of every header in memory until it is closed.
    """
    member = tarfile.TarInfo(entry.path)
    member.mode, member.mtime = mode, max(0, int(entry.stat.st_mtime))
    if entry.is_file:
        with entry.open() as content:
            member.size = left = content.seek(0, os.SEEK_END)
            content.seek(0)
            yield member.tobuf(tar_format)
            while chunk := content.read(min(left, _CHUNK_BYTES)):
                left -= len(chunk)
                yield chunk
        if left:
            raise HermesError(f"{entry.path} shrank while it was copied", fix="Try again.")
        yield bytes(-member.size % tarfile.BLOCKSIZE)
    elif entry.is_dir or entry.is_link:
        member.type = tarfile.DIRTYPE if entry.is_dir else tarfile.SYMTYPE
        member.linkname = entry.link_target() if entry.is_link else ""
        yield member.tobuf(tar_format)
