"""Writes down what a container sends, within limits and without the secrets that it was lent."""

import os
from collections.abc import Iterable
from pathlib import Path

from orchestrator.agent.secrets import Redactor
from orchestrator.errors import HermesError

MAX_LOG_BYTES = 8 * 2**20
MAX_PATCH_BYTES = 256 * 2**20
_TAIL_BYTES = 64 * 1024


class Log:
    """Past the limit only the end is kept, which is where a test run gives its verdict."""

    def __init__(self, path: Path, redact: Redactor) -> None:
        self._file = os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb", buffering=0)
        self._redact = redact
        self._tail = bytearray()

    def write(self, raw: bytes) -> None:
        data = self._redact(raw.decode(errors="replace")).encode()
        if self._file.tell() < MAX_LOG_BYTES:
            self._file.write(data)
        else:
            self._tail += data
            del self._tail[:-_TAIL_BYTES]

    def close(self) -> None:
        with self._file:
            if self._tail:
                self._file.write(b"\n[the log passed its limit; its end follows]\n" + self._tail)


def save_patch(path: Path, chunks: Iterable[bytes], secrets: Iterable[str]) -> None:
    """No file is made for an empty patch. Only added lines are redacted, so the patch still applies."""
    raw, clean = path.with_suffix(".raw"), path.with_suffix(".clean")
    redact = Redactor(secrets, lookalikes=False)
    try:
        with raw.open("w+b") as received:
            for chunk in chunks:
                if received.tell() + len(chunk) > MAX_PATCH_BYTES:
                    raise HermesError(f"its patch is larger than the limit of {MAX_PATCH_BYTES >> 20} MiB")
                received.write(chunk)
            if not received.tell():
                return
            received.seek(0)
            with clean.open("wb") as written:
                for line in received:
                    is_added = line.startswith(b"+") and not line.startswith(b"+++ ")
                    written.write(redact(line.decode("latin-1")).encode("latin-1") if is_added else line)
                written.flush()
                os.fsync(written.fileno())
        clean.replace(path)
    finally:
        raw.unlink(missing_ok=True)
        clean.unlink(missing_ok=True)


def tail(path: Path, size: int) -> str:
    if not path.exists():
        return ""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - size))
        return file.read().decode(errors="replace")
