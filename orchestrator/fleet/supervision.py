"""Starts the store's one supervisor process, and tells whether it runs."""

import fcntl
import os
import subprocess
import sys
from pathlib import Path

from orchestrator.files.locks import in_use
from orchestrator.profiles.store import Store

_MAX_LOG_BYTES = 2**20


def lock_file(store: Store) -> Path:
    """Holds the supervisor's pid, and is locked for as long as it lives."""
    return store.root / "locks" / "supervisor"


def supervisor_pid(store: Store) -> int | None:
    with store.locked():
        return int(lock_file(store).read_text()) if in_use(lock_file(store)) else None


def ensure_supervisor(store: Store) -> None:
    """It inherits its lock, so there is no moment at which a second one could start."""
    log = store.root / "supervisor.log"
    with store.locked():
        if in_use(lock_file(store)):
            return
        if log.exists() and log.stat().st_size > _MAX_LOG_BYTES:
            log.replace(log.with_suffix(".log.1"))
        with lock_file(store).open("w") as lock, open(log, "ab", opener=_private) as output:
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


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
