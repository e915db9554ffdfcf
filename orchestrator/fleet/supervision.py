"""Starts the store's one supervisor process, and tells whether it runs."""

import fcntl
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from orchestrator.errors import HermesError, command
from orchestrator.files.atomic import write_file
from orchestrator.files.locks import in_use, using
from orchestrator.profiles.store import Store

MAX_LOG_BYTES = 2**20


def log_file(store: Store) -> Path:
    return store.root / "supervisor.log"


def lock_file(store: Store) -> Path:
    """Holds the supervisor's pid, and is locked for as long as it lives."""
    return store.locks_dir / "supervisor"


def supervisor_pid(store: Store) -> int | None:
    with store.locked():
        return int(lock_file(store).read_text()) if in_use(lock_file(store)) else None


def ensure_supervisor(store: Store) -> None:
    """It inherits its lock, so there is no moment at which a second one could start."""
    with store.locked():
        if in_use(lock_file(store)):
            return
        with lock_file(store).open("w") as lock, open(log_file(store), "ab", opener=_private) as output:
            fcntl.flock(lock, fcntl.LOCK_SH)
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "orchestrator.supervisor", str(store.root)],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd="/",
                pass_fds=[lock.fileno()],
                start_new_session=True,
            )
            process.returncode = 0  # it outlives us, so nobody here waits for it
            lock.write(str(process.pid))


def holds_the_post(store: Store) -> bool:
    """Whether this process is the store's supervisor."""
    with suppress(FileNotFoundError):
        return lock_file(store).read_text() == str(os.getpid())
    return False


@contextmanager
def taking_over(store: Store) -> Iterator[None]:
    """Make this process the supervisor. One that `up` started sees that, and ends when its work is done."""
    foreground = lock_file(store).with_name("service")
    with ExitStack() as stack:
        with store.locked():
            if in_use(foreground):
                raise HermesError(
                    f"the supervisor already runs as a service (pid {supervisor_pid(store)})",
                    fix=f"See it: {command('service status')}",
                )
            for path in (foreground, lock_file(store)):
                write_file(path, str(os.getpid()))
                stack.enter_context(using(path))
        yield


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
