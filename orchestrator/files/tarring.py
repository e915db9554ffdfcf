"""Writes tar archives. Owners are left out: whoever unpacks the files owns them."""

import io
import os
import tarfile
from collections.abc import Mapping

from orchestrator.files.untrusted import Entry


def archive_of(files: Mapping[str, str]) -> io.BytesIO:
    """In memory, and with private modes, since the files may hold keys."""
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


def add_entry(archive: tarfile.TarFile, entry: Entry, mode: int) -> None:
    """A link stays a link. A socket, pipe or device is left out."""
    member = tarfile.TarInfo(entry.path)
    member.mode, member.mtime = mode, max(0, int(entry.stat.st_mtime))
    if entry.is_file:
        with entry.open() as content:
            member.size = os.fstat(content.fileno()).st_size
            archive.addfile(member, content)
    elif entry.is_dir or entry.is_link:
        member.type = tarfile.DIRTYPE if entry.is_dir else tarfile.SYMTYPE
        member.linkname = entry.link_target() if entry.is_link else ""
        archive.addfile(member)
    vars(archive)["members"].clear()  # tarfile would keep every header
