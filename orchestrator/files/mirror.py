"""Copies a tree that may be changing, so that the copy is of one moment.

Call `sync` once while the writer runs, then again while it is paused: the second pass copies
only what changed, which keeps the pause short.
"""

import io
import os
import shutil
import time
from collections.abc import Callable
from pathlib import Path

from orchestrator.files.atomic import remove_tree
from orchestrator.files.spool import NO_SPOOL, Spool
from orchestrator.files.untrusted import Entry, is_gone, walk

# File times are coarse. A file touched this recently may change again and show the same time.
_CLOCK_SLACK_NS = 2_000_000_000
_Signature = tuple[int, int, int, int, int]


class Mirror:
    """A copy of the `wanted` paths of `source`, kept in `target`."""

    def __init__(
        self,
        source: Path,
        target: Path,
        wanted: Callable[[str], bool] = lambda _: True,
        spool: Spool = NO_SPOOL,
    ) -> None:
        self.skipped: list[str] = []
        """Sockets, pipes and devices, which have no content to copy."""
        self._source = source
        self._target = target
        self._wanted = wanted
        self._spool = spool
        self._copied: dict[str, _Signature | None] = {}
        self._folders: dict[str, int] = {}

    def sync(self) -> None:
        """Copy what has changed since the last call, and remove what has gone."""
        self._target.mkdir(mode=0o700, exist_ok=True)
        self.skipped = []
        stale = {*self._copied, *self._folders}
        for entry in walk(self._source, lambda entry: self._wanted(entry.path)):
            try:
                if entry.is_dir:
                    self._copy_folder(entry)
                elif entry.is_file or entry.is_link:
                    self._copy_leaf(entry)
                else:
                    self.skipped.append(entry.path)
                    continue
                stale.discard(entry.path)
            except OSError as error:
                if isinstance(error, PermissionError):
                    error.filename = str(self._source / entry.path)
                if not is_gone(error):
                    raise
        for path in stale:
            self._remove(path)

    def finish(self) -> None:
        """Give folders their modes. Until now each had to stay writable."""
        for path, mode in sorted(self._folders.items(), reverse=True):
            (self._target / path).chmod(mode)

    def _copy_folder(self, entry: Entry) -> None:
        if entry.path not in self._folders:
            self._remove(entry.path)
            (self._target / entry.path).mkdir(mode=0o700, exist_ok=True)
        self._folders[entry.path] = entry.stat.st_mode & 0o777

    def _copy_leaf(self, entry: Entry) -> None:
        found = entry.stat
        signature = (found.st_ino, found.st_mode, found.st_size, found.st_mtime_ns, found.st_ctime_ns)
        if self._copied.get(entry.path) == signature:
            return
        is_stable = time.time_ns() - found.st_ctime_ns > _CLOCK_SLACK_NS
        self._remove(entry.path)
        target = f"{self._target}/{entry.path}"  # a Path for each file would be a tenth of the copy's time
        if entry.is_link:
            Path(target).symlink_to(entry.link_target())
        else:
            with entry.open() as source, io.FileIO(target, "x") as copy:
                if not self._spool.keep(target, source):
                    _copy_content(source.fileno(), copy.fileno())
                os.fchmod(copy.fileno(), found.st_mode & 0o777)
                os.utime(copy.fileno(), ns=(found.st_atime_ns, found.st_mtime_ns))
        self._copied[entry.path] = signature if is_stable else None

    def _remove(self, path: str) -> None:
        if path in self._copied:
            del self._copied[path]
            (self._target / path).unlink()
        elif path in self._folders:
            # Forget its content too: the name may come back as a link, which nothing may pass through.
            for known in (self._copied, self._folders):
                for inner in [name for name in known if name == path or name.startswith(f"{path}/")]:
                    del known[inner]
            remove_tree(self._target / path)


def _copy_content(source: int, target: int) -> None:
    """Copy in the kernel where possible, which shares the blocks on a copy-on-write file system."""
    try:
        while os.copy_file_range(source, target, 1 << 30):
            pass
    except (AttributeError, OSError):
        # Not Linux, or two file systems. A real fault, such as a full disk, recurs below.
        with open(source, "rb", closefd=False) as reader, open(target, "wb", closefd=False) as writer:
            shutil.copyfileobj(reader, writer, 1 << 20)
