"""Lets a long-lived process reuse what it has read, for as long as the files stay the same."""

import os
import time
from collections.abc import Callable, Hashable, Iterable
from typing import Generic, TypeVar

T = TypeVar("T")
_SETTLED_NANOSECONDS = 2 * 10**9  # the coarsest clock of a file system


class FileMemo(Generic[T]):
    """Caches one value for each key, until one of the files that the value was made from changes."""

    def __init__(self) -> None:
        self._kept: dict[Hashable, tuple[object, T]] = {}

    def get(self, key: Hashable, paths: Iterable[str | os.PathLike[str]], make: Callable[[], T]) -> T:
        """Return the value cached for this key, or call `make` if there is none or one of the paths changed.

        Nothing is kept of a file that has only just changed, since it could change again within the same tick
        of the clock. The time compared is the inode's, which no program can set back.
        """
        stamps = [_stamp(path) for path in paths]
        if (kept := self._kept.get(key)) and kept[0] == stamps:
            return kept[1]
        is_settled = all(time.time_ns() - changed > _SETTLED_NANOSECONDS for _, changed in stamps)
        value = make()
        if is_settled:
            self._kept[key] = stamps, value
        return value


def _stamp(path: str | os.PathLike[str]) -> tuple[int, int]:
    try:
        found = os.stat(path)  # noqa: PTH116  (thousands a page, and a Path costs more than the call)
    except OSError:
        return 0, 0
    return found.st_ino, found.st_ctime_ns
