"""SHA256SUMS, as `sha256sum -c` reads it."""

import hashlib
import os
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import BinaryIO

from orchestrator.files.untrusted import Entry, walk
from orchestrator.snapshots.limits import Tally

SUMS = "SHA256SUMS"
_LARGE = 4 * 2**20


def write_sums(folder: Path, tally: Tally) -> str:
    """Adds SHA256SUMS to a folder and counts all that is then in it. Returns that file's own sum.

    Large files are summed on other cores meanwhile. Small ones would only fight over the interpreter.
    """
    lines: list[bytes | Future[bytes]] = []
    with ThreadPoolExecutor(2) as pool:
        for entry in walk(folder):
            tally.add(entry.path, entry.size)
            if entry.size >= _LARGE:
                lines.append(pool.submit(_line_at, folder, entry.path))
            elif entry.is_file:
                lines.append(sum_line(entry))
    sums = b"".join(line if isinstance(line, bytes) else line.result() for line in lines)
    tally.add(SUMS, (folder / SUMS).write_bytes(sums))
    return hashlib.sha256(sums).hexdigest()


def sum_line(entry: Entry) -> bytes:
    with entry.open() as file:
        return _line(entry.path, file)


def _line_at(folder: Path, path: str) -> bytes:
    with (folder / path).open("rb") as file:
        return _line(path, file)


def _line(path: str, file: BinaryIO) -> bytes:
    digest = hashlib.sha256()
    while chunk := file.read(2**18):
        digest.update(chunk)
    name = os.fsencode(path)
    escaped = name.replace(b"\\", b"\\\\").replace(b"\n", b"\\n").replace(b"\r", b"\\r")
    return b"%s%s  %s\n" % (b"\\" * (escaped != name), digest.hexdigest().encode(), escaped)
