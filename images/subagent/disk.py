"""Measures what a task writes to disk, since no engine limits a volume's size without root.

Only what has changed since the work began counts, so the copy of the project does not. No program can set a
file's time of change back.
"""

import os
import stat
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

RESERVE_BYTES = 256 * 2**20
"""A task that has written more than this may not leave less than this free, whatever its limit."""
_LEAST_BYTES = 4096  # so that empty files cannot use up the inodes
_FILE_CLOCK_LAG_SECONDS = 0.02
_LEAST_PAUSE_SECONDS = 2
_PAUSE_PER_WALK = 50
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_ENTER = stat.S_IRUSR | stat.S_IXUSR


class OverLimit(Exception):
    """Its text is the reason for the task's result."""


class DiskWatch:
    """Walks the folders now and then, and at once when the disk has lost enough room to pass the limit."""

    def __init__(self, places: Sequence[Path], limit: int, shown: str, tick: Callable[[], None]) -> None:
        """`shown` is the limit in words. `tick` is called often, also during a long walk."""
        self._places = [place for place in places if place.exists()]
        self._devices = {place.stat().st_dev for place in self._places}
        self._limit, self._shown, self._tick = limit, shown, tick
        self._began = time.time_ns()
        time.sleep(_FILE_CLOCK_LAG_SECONDS)  # or a file that is written at once would seem older
        self._free = self._free_now()
        self._at_most = 0
        """What it has written, if all the room that the disk has lost since the last whole walk is its."""
        self._next_walk = time.monotonic() + _LEAST_PAUSE_SECONDS
        self._is_whole = True

    def check(self, *, now: bool = False) -> None:
        """Raise OverLimit if too much has been written. Most calls only ask the disk for its free room."""
        self._tick()
        free = self._free_now()
        self._at_most += max(0, self._free - free)
        self._free, started = free, time.monotonic()
        is_suspect = bool(self._fault(self._at_most))
        if not (now or is_suspect or started >= self._next_walk):
            return
        written = self._written(open_closed=is_suspect)
        self._at_most = written if self._is_whole else max(written, self._at_most)
        self._next_walk = started + max(_LEAST_PAUSE_SECONDS, _PAUSE_PER_WALK * (time.monotonic() - started))
        if fault := self._fault(written):
            raise OverLimit(fault)

    def _fault(self, written: int) -> str:
        if written > self._limit:
            return (
                f"it wrote more than {self._shown} to disk, so it was stopped and its changes were dropped. "
                "To allow more, raise `disk` under [subagents] in settings.toml"
            )
        if written > RESERVE_BYTES > self._free:
            return (
                f"it wrote {written >> 20} MiB and the engine's disk was nearly full, so it was stopped and "
                "its changes were dropped. Make room there"
            )
        return ""

    def _free_now(self) -> int:
        disk = os.statvfs(self._places[0])
        return disk.f_bavail * disk.f_frsize

    def _written(self, *, open_closed: bool) -> int:
        self._is_whole = True
        sizes = {}
        try:
            for source in (*(self._below(str(one), None, open_closed) for one in self._places), self._open()):
                for one in source:
                    if one.st_ctime_ns >= self._began:
                        sizes[one.st_dev, one.st_ino] = max(one.st_blocks * 512, _LEAST_BYTES)
        except (RecursionError, OSError) as error:
            raise OverLimit(
                f"its files could not be measured for `disk` under [subagents] in settings.toml: {error}"
            ) from None
        return sum(sizes.values())

    def _below(self, name: str, parent: int | None, open_closed: bool) -> Iterator[os.stat_result]:
        """Yield the stat of a file, or of a folder and all in it.

        A folder that its owner has closed is opened only on suspicion, as a project's tests may need it so.
        """
        try:
            yield (found := os.stat(name, dir_fd=parent, follow_symlinks=False))
            if not stat.S_ISDIR(found.st_mode):
                return
            self._tick()
            if is_opened := open_closed and found.st_mode & _ENTER != _ENTER:
                os.chmod(name, found.st_mode | _ENTER, dir_fd=parent)
            folder = os.open(name, _FOLDER, dir_fd=parent)
        except (FileNotFoundError, NotADirectoryError):
            return
        except PermissionError:
            self._is_whole = False
            return
        try:
            for inner in os.listdir(folder):  # noqa: PTH208 - a path could be too long
                yield from self._below(inner, folder, open_closed)
        finally:
            if is_opened:
                os.fchmod(folder, found.st_mode)
            os.close(folder)

    def _open(self) -> Iterator[os.stat_result]:
        """Yield the stats of the deleted files that a process still holds open."""
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                for descriptor in (process / "fd").iterdir():
                    with suppress(OSError):
                        found = descriptor.stat()
                        if found.st_nlink == 0 and found.st_dev in self._devices:
                            yield found
