"""File locks that the kernel releases when their holder dies.

These call flock directly. The filelock library polls where the kernel can queue, and `using` needs what it
does not offer: a shared lock on a folder, whose descriptor a child process can inherit.
"""

import fcntl
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

_this_thread = threading.local()


@contextmanager
def holding(path: Path) -> Iterator[None]:
    """Lock a file against all other threads and processes, waiting if need be. It is reentrant."""
    held: set[Path] = vars(_this_thread).setdefault("held", set())
    if path in held:
        yield
        return
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        held.add(path)
        yield
    finally:
        held.discard(path)
        os.close(descriptor)


@contextmanager
def using(path: Path) -> Iterator[int]:
    """Mark a file or folder as in use, with a shared lock. A child that inherits the descriptor keeps it."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH)
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def taking_turns(folder: Path, on_wait: Callable[[], None]) -> Iterator[None]:
    """Lock a folder that is not ours, which leaves no file in it. Call `on_wait` before waiting for it."""
    with ExitStack() as stack:
        try:
            stack.enter_context(_exclusive(folder, fcntl.LOCK_NB))
        except BlockingIOError:
            on_wait()
            stack.enter_context(_exclusive(folder))
        yield


def in_use(path: Path) -> bool:
    """Tell whether a live process is inside `using(path)` or `holding(path)`.

    The only way to ask is to take the lock for a moment, which a second asker would mistake for a
    holder. So askers take turns, by a lock on the parent folder. Never pass that folder to `using`.
    """
    try:
        with _exclusive(path.parent), _exclusive(path, fcntl.LOCK_NB):
            return False
    except FileNotFoundError:
        return False
    except BlockingIOError:
        return True


@contextmanager
def _exclusive(path: Path, flags: int = 0) -> Iterator[None]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | flags)
        yield
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # a child that another thread has just forked shares it
        os.close(descriptor)
