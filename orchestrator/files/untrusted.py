"""Reads the files below a folder that an agent can write.

No link is followed and no special file is opened, even if the agent swaps one in meanwhile: every step is
taken relative to a folder that is already open.
"""

import errno
import io
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from orchestrator.errors import HermesError, InvalidFile, TooLarge
from orchestrator.files.text import MAX_SETTINGS_BYTES, decode, too_large

MAX_DEPTH = 200
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_FILE = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
_SWAPPED = (errno.ELOOP, errno.ENOTDIR, errno.ENXIO)


@dataclass(frozen=True)
class Entry:
    """A file, folder or link that `walk` found. It can be opened only until the walk moves on."""

    path: str
    stat: os.stat_result
    _folder: int
    _name: str

    @property
    def is_dir(self) -> bool:
        return stat.S_ISDIR(self.stat.st_mode)

    @property
    def is_file(self) -> bool:
        return stat.S_ISREG(self.stat.st_mode)

    @property
    def is_link(self) -> bool:
        return stat.S_ISLNK(self.stat.st_mode)

    @property
    def size(self) -> int:
        """The size of a file's content, and 0 for anything else."""
        return self.stat.st_size if self.is_file else 0

    def open(self) -> BinaryIO:
        return _open_file(self._folder, self._name, self.stat)

    def unlink(self) -> None:
        os.unlink(self._name, dir_fd=self._folder)

    def link_target(self) -> str:
        return os.readlink(self._name, dir_fd=self._folder)


def walk(root: Path, wanted: Callable[[Entry], bool] = lambda _: True) -> Iterator[Entry]:
    """Yield everything below `root`, sorted, parents first. An unwanted folder is not entered."""
    with _open_folder(root) as folder:
        yield from _walk(folder, "", wanted)


def open_file(root: Path, relative: str) -> BinaryIO:
    """Open a plain file. For a link or a special file, raise an OSError that `is_gone` knows."""
    parent, _, name = relative.rpartition("/")
    with _open_folder(root, parent) as folder:
        return _open_file(folder, name)


def read_bytes(root: Path, relative: str, limit: int = MAX_SETTINGS_BYTES) -> bytes | None:
    """Return a file's content, or None if it is missing. Refuse a link, a special file or one too large."""
    try:
        with open_file(root, relative) as file:
            raw = file.read(limit + 1)
    except FileNotFoundError:
        return None
    except PermissionError:
        raise HermesError(
            f"{root / relative} cannot be read by uid {os.getuid()}",
            fix=f"Give it back to that user: sudo chown -R {os.getuid()}:{os.getgid()} {root}",
        ) from None
    except OSError as error:
        if error.errno not in _SWAPPED:
            raise
        raise InvalidFile(
            f"{root / relative} is not a plain file",
            "Links and special files are not followed in a folder that an agent can write.",
            "Replace it with a regular file.",
        ) from None
    if len(raw) > limit:
        raise too_large(root / relative, limit)
    return raw


def read_text(root: Path, relative: str, limit: int = MAX_SETTINGS_BYTES) -> str | None:
    raw = read_bytes(root, relative, limit)
    return None if raw is None else decode(raw, root / relative)


def is_gone(error: OSError) -> bool:
    """Tell whether the error means that an entry was removed or replaced since it was listed."""
    return error.errno in (errno.ENOENT, errno.EINVAL, *_SWAPPED)


@contextmanager
def _open_folder(root: Path, relative: str = ".") -> Iterator[int]:
    folder = os.open(root, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for part in PurePosixPath(relative).parts:
            if part in ("..", "/"):
                raise OSError(errno.ENOTDIR, "the path leaves its folder", relative)
            parent, folder = folder, os.open(part, _FOLDER, dir_fd=folder)
            os.close(parent)
        yield folder
    finally:
        os.close(folder)


def _open_file(folder: int, name: str, seen: os.stat_result | None = None) -> BinaryIO:
    if stat.S_ISREG((seen or os.stat(name, dir_fd=folder, follow_symlinks=False)).st_mode):
        descriptor = os.open(name, _FILE, dir_fd=folder)
        if stat.S_ISREG(os.fstat(descriptor).st_mode):
            return io.BufferedReader(io.FileIO(descriptor))
        os.close(descriptor)
    raise OSError(errno.ENXIO, "not a regular file", name)


def _walk(folder: int, prefix: str, wanted: Callable[[Entry], bool]) -> Iterator[Entry]:
    if prefix.count("/") > MAX_DEPTH:
        raise TooLarge(f"{prefix[:80]}... is over {MAX_DEPTH} folders deep", fix="Flatten or remove it.")
    for name in sorted(os.listdir(folder)):
        try:
            entry = Entry(prefix + name, os.stat(name, dir_fd=folder, follow_symlinks=False), folder, name)
            if not wanted(entry):
                continue
            inner = os.open(name, _FOLDER, dir_fd=folder) if entry.is_dir else None
        except OSError as error:
            if is_gone(error):
                continue
            raise
        try:
            yield entry
            if inner is not None:
                yield from _walk(inner, f"{entry.path}/", wanted)
        finally:
            if inner is not None:
                os.close(inner)


def make_parents(root: Path, relative: str) -> Path:
    """Create the folders above `root / relative`, refusing any link among them, and return that path."""
    for parent in reversed(PurePosixPath(relative).parents[:-1]):
        folder = root / parent
        if folder.is_symlink() or (folder.exists() and not folder.is_dir()):
            raise InvalidFile(
                f"{folder} is not a plain folder",
                "Links are not followed in a folder that an agent can write.",
                "Replace it with a real folder.",
            )
        folder.mkdir(mode=0o700, exist_ok=True)
    return root / relative
