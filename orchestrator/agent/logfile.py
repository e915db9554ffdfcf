"""Reads the agent's log by whole lines, so that no secret is ever split between two reads.

The agent rotates agent.log to agent.log.1, and so on. A file is recognised by its first bytes, which hold a
time: unlike its inode, they also stay the same through a restore or a copy from a cluster.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from orchestrator.files import untrusted

FILES = ("logs/agent.log", "logs/agent.log.1", "logs/agent.log.2", "logs/agent.log.3")
"""Newest first."""
_MAX_READ_BYTES = 16 * 2**20
_FIRST_READ_BYTES = 2**14
_HEAD_BYTES = 128
# Anchored to the logger's name, since a line may quote what somebody wrote to the bot.
_HEALTH_PROBE = re.compile(rb'(\S+ ){0,4}aiohttp\.access: [^"]*"GET /health(/detailed)? HTTP/1\.[01]" 200 ')


class LogReader:
    """Reads one data directory's log, without the health probes: first its end, then what is added."""

    def __init__(self, data_dir: Path) -> None:
        self._data_dir = data_dir
        self._head, self._offset = b"", 0

    def last_lines(self, count: int, *, unfinished: bool = False) -> list[str]:
        """Return up to `count` lines. With `unfinished`, a last line that has no newline yet counts too."""
        lines: list[str] = []
        for index, file in enumerate(self._files()):
            size, length = file.seek(0, os.SEEK_END), _FIRST_READ_BYTES
            while True:
                found, end = _read_lines(file, max(0, size - length), unfinished=unfinished)
                if len(found) + len(lines) > count or length >= min(size, _MAX_READ_BYTES):
                    break
                length *= 4
            if index == 0:
                self._head, self._offset = _head_of(file), end
            lines = found + lines
            if len(lines) >= count:
                break
        return lines[max(0, len(lines) - count) :]

    def new_lines(self) -> list[str]:
        """Return the lines finished since the last call, also across a rotation: at most 16 MiB a file."""
        lines: list[str] = []
        newest: list[str] = []
        head, offset = self._head, self._offset
        for index, file in enumerate(self._files()):
            size = file.seek(0, os.SEEK_END)
            is_known = size >= offset and _head_of(file).startswith(head)
            found, end = _read_lines(file, max(offset if is_known else 0, size - _MAX_READ_BYTES))
            if index == 0:
                self._head, self._offset, newest = _head_of(file), end, found
            lines = found + lines
            if is_known:
                return lines
        return newest  # it was emptied or replaced, so the older files are not news

    def _files(self) -> Iterator[BinaryIO]:
        """Open each file of the log in turn. Links and special files are skipped."""
        with suppress(FileNotFoundError):
            for entry in untrusted.walk(self._data_dir, lambda entry: entry.path in ("logs", *FILES)):
                if entry.is_file and entry.path in FILES:
                    with entry.open() as file:
                        yield file


def _head_of(file: BinaryIO) -> bytes:
    return os.pread(file.fileno(), _HEAD_BYTES, 0)


def _read_lines(file: BinaryIO, start: int, *, unfinished: bool = False) -> tuple[list[str], int]:
    """Return the lines that begin at `start` or later, and the offset at which the finished ones end."""
    file.seek(max(0, start - 1))
    if start:
        file.readline(_MAX_READ_BYTES)
    *lines, rest = file.read(_MAX_READ_BYTES).split(b"\n")
    lines += [rest] if unfinished and rest else []
    shown = [line.decode(errors="replace") for line in lines if not _HEALTH_PROBE.match(line)]
    return shown, file.tell() - len(rest)
