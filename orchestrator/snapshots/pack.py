"""Writes a folder as a tar stream."""

import tarfile
from collections.abc import Iterable
from io import BufferedIOBase
from typing import IO, cast

from orchestrator.files.tarring import add_entry
from orchestrator.files.untrusted import Entry
from orchestrator.snapshots.limits import Progress


def pack(entries: Iterable[Entry], stream: BufferedIOBase) -> None:
    progress = Progress("packed")
    with tarfile.TarFile(mode="w", fileobj=cast(IO[bytes], stream), copybufsize=2**20) as archive:
        for entry in entries:
            add_entry(archive, entry, entry.stat.st_mode & 0o777)
            progress.advance(entry.size)
