"""Changes that happen whole or not at all, under kill -9 and on a full disk."""

import errno
import json
import os
import shutil
import stat
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

_AT_FDCWD = -100
_EXCHANGE = 2
_NO_REPLACE = 4 if sys.platform == "darwin" else 1


def write_file(path: Path, content: str | bytes, mode: int = 0o600) -> None:
    """Replace a file's content in one step. A reader sees all of the old or all of the new."""
    with replacing(path, mode) as file:
        file.write(content.encode() if isinstance(content, str) else content)


@contextmanager
def replacing(path: Path, mode: int = 0o600, *, staging: Path | None = None) -> Iterator[BinaryIO]:
    """Yield a new file that replaces `path` if the block succeeds. A link at `path` is not followed.

    It is drafted in `staging`, where a crash leaves no litter, if that is on the same file system.
    """
    if staging is None or staging.stat().st_dev != path.parent.stat().st_dev:
        staging = path.parent
    draft = staging / f".{os.urandom(6).hex()}.tmp"
    try:
        with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except BaseException as error:
        draft.unlink(missing_ok=True)
        if isinstance(error, OSError) and str(error.filename or draft) == str(draft):
            error.filename = str(path)
        raise


def exchange(one: Path, other: Path) -> None:
    """Swap two files, so that the caller can see what it has replaced.

    That is one step, except on file systems such as NFS, where `other` is missing for a moment.
    """
    if not _rename_with(_EXCHANGE, one, other):
        aside = other.rename(one.with_name(f".{os.urandom(6).hex()}.tmp"))
        one.rename(other)
        aside.rename(one)


def rename_to_new(source: Path, target: Path) -> None:
    """Rename a file, or raise FileExistsError if the name is taken."""
    if not _rename_with(_NO_REPLACE, source, target):
        if os.path.lexists(target):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), str(target))
        source.rename(target)


def sync_folder(folder: Path) -> None:
    """Flush a folder's entries to disk, so that a power cut cannot undo a rename in it."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def make_private_folder(path: Path) -> Path:
    """Create a folder and its missing parents, each for its owner alone, and return it."""
    if not path.parent.is_dir():
        make_private_folder(path.parent)
    path.mkdir(mode=0o700, exist_ok=True)
    return path


def remove_tree(path: Path) -> None:
    """Remove a folder, read-only parts included. Links are removed, not followed."""
    try:
        shutil.rmtree(path)
    except FileNotFoundError:
        pass
    except PermissionError:
        path.chmod(stat.S_IRWXU)
        for parent, folders, _ in os.walk(path):
            for folder in (Path(parent, name) for name in folders):
                if not folder.is_symlink():
                    folder.chmod(stat.S_IRWXU)
        shutil.rmtree(path)


def move_together(journal: Path, moves: Sequence[tuple[Path, Path]]) -> None:
    """Rename each source to its target, in order, as one change. If a rename fails, the others are undone.

    The change is decided once the journal exists; after a crash `finish_moves` completes it.
    Callers hold a lock around both.
    """
    steps = [(str(source), source.lstat().st_ino, str(target)) for source, target in moves]
    try:
        write_file(journal, json.dumps({"format": 1, "moves": steps}))
        finish_moves(journal)
    except OSError:
        _replay([(target, inode, source) for source, inode, target in reversed(steps)])
        journal.unlink(missing_ok=True)
        raise
    except BaseException:
        finish_moves(journal)  # on Ctrl-C, before the caller's clean-up removes the sources
        raise


def finish_moves(journal: Path) -> None:
    """Complete the renames of an interrupted `move_together`, if there was one."""
    if journal.exists():
        _replay(json.loads(journal.read_bytes())["moves"])
        journal.unlink()


def _rename_with(flag: int, source: Path, target: Path) -> bool:
    """Rename with a flag that Python does not offer. Return False if the file system does not either."""
    import ctypes  # only a landing needs it, and every command loads this module

    sys.audit("os.rename", source, target, -1, -1)
    libc = ctypes.CDLL(None, use_errno=True)
    if sys.platform == "darwin":
        failed = libc.renamex_np(bytes(source), bytes(target), flag)
    elif hasattr(libc, "renameat2"):
        failed = libc.renameat2(_AT_FDCWD, bytes(source), _AT_FDCWD, bytes(target), flag)
    else:
        return False
    if failed and (code := ctypes.get_errno()) not in (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP):
        raise OSError(code, os.strerror(code), str(target))
    return not failed


def _replay(steps: Sequence[tuple[str, int, str]]) -> None:
    for source, inode, target in steps:
        # The inode tells a source that has yet to move from a later arrival under its name.
        if os.path.lexists(source) and os.lstat(source).st_ino == inode:
            Path(source).replace(target)
