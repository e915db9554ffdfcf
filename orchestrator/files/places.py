"""Whether two paths lead to overlapping folders, through links, letter case and bind mounts."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Self

_MOUNT_TABLE = Path("/proc/self/mountinfo")
_Inode = tuple[int, int]
_Origin = tuple[str, PurePosixPath]
"""A device, and a path from the top of its file system."""


@dataclass(frozen=True)
class Place:
    path: Path
    _inode: _Inode | None
    _lineage: frozenset[_Inode | None]
    _origin: _Origin | None

    @classmethod
    def of(cls, path: Path | str) -> Self:
        real = Path(os.path.realpath(path))
        return cls(real, _inode(real), frozenset(map(_inode, (real, *real.parents))), _origin(real))

    def contains(self, other: "Place") -> bool:
        """A place contains itself."""
        if other.path.is_relative_to(self.path) or (self._inode and self._inode in other._lineage):
            return True
        if self._origin is None or other._origin is None:
            return False
        return self._origin[0] == other._origin[0] and other._origin[1].is_relative_to(self._origin[1])

    def overlaps(self, other: "Place") -> bool:
        return self.contains(other) or other.contains(self)


def _inode(path: Path) -> _Inode | None:
    with suppress(OSError):
        found = path.stat()
        return found.st_dev, found.st_ino
    return None


def _origin(path: Path) -> _Origin | None:
    origin, depth = None, 0
    with suppress(OSError):
        for line in os.fsdecode(_MOUNT_TABLE.read_bytes()).split("\n")[:-1]:
            device, root, point = map(_unescape, line.split(" ")[2:5])
            # Of two mounts on one point, the later hides the earlier.
            if len(point) >= depth and f"{path}/".startswith(f"{point.rstrip('/')}/"):
                origin, depth = (device, PurePosixPath(root) / path.relative_to(point)), len(point)
    return origin


def _unescape(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), field) if "\\" in field else field
