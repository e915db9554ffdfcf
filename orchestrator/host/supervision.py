"""Starts the store's one supervisor process, and replaces it when hermesctl is upgraded.

The supervisor is the process whose pid is in the lock file. It reads that file every second and ends when it
finds another pid there, in every release. So a handover replaces the file, and no process is signalled.
"""

import fcntl
import logging
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from orchestrator import bundled
from orchestrator.digest import short_digest
from orchestrator.errors import Conflict, command
from orchestrator.files.atomic import replacing, write_file
from orchestrator.files.locks import in_use, using
from orchestrator.runtime import Runtime
from orchestrator.store.store import Store

log = logging.getLogger(__name__)
MAX_LOG_BYTES = 2**20
REPLY_SECONDS = 2
"""How long a supervisor stays after its last run, so that an agent waiting for that run gets its reply."""
SERVICE_COMMAND = (sys.executable, "-P", "-m", "orchestrator", "service", "run")
"""Installed units and older supervisors run this, so it must work in every release."""


def log_file(store: Store) -> Path:
    return store.root / "supervisor.log"


def lock_file(store: Store) -> Path:
    """Return the file that holds the supervisor's pid, and is locked for as long as that lives."""
    return store.locks_dir / "supervisor"


def service_lock_file(store: Store) -> Path:
    """Return the file that holds the pid of `service run`, and is locked for as long as that runs."""
    return store.locks_dir / "service"


def supervisor_pid(store: Store) -> int | None:
    """Return the supervisor's pid, or None if none runs."""
    with store.locked():
        return int(lock_file(store).read_text()) if in_use(lock_file(store)) else None


def is_leader(store: Store) -> bool:
    """Return whether this process is the store's supervisor."""
    return _read(lock_file(store)) == str(os.getpid())


def installed_release() -> str:
    """Return a hash of the package's files on disk. An upgrade need not change the version number."""
    contents = []
    for folder, subfolders, names in os.walk(bundled.PACKAGE):
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("_"))
        for name in sorted(name for name in names if name.endswith((".py", ".pyi", ".html"))):
            with suppress(FileNotFoundError):  # an installer may be at work
                contents += [os.fsencode(name), Path(folder, name).read_bytes()]
    return short_digest(b"\0".join(contents), 16)


def running_release(store: Store) -> str | None:
    """Return the release that the supervisor started from, or None if that is not on record."""
    pid, _, release = _read(_release_file(store)).partition(" ")
    return release if release and pid == _read(lock_file(store)) else None


def start_supervisor(store: Store, lock: int, env: Mapping[str, str]) -> int:
    """Start a detached supervisor that inherits the descriptor `lock`, and return its pid."""
    with open(log_file(store), "ab", opener=_private) as output:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "orchestrator.supervisor", str(store.root)],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd="/",
            env=env,
            pass_fds=[lock],
            start_new_session=True,
        )
    process.returncode = 0  # it outlives us, so nobody here waits for it
    return process.pid


def ensure_supervisor(store: Store, runtime: Runtime) -> None:
    """Start a supervisor, unless one of the installed release runs."""
    with store.locked():
        if in_use(lock_file(store)):
            replace_outdated_supervisor(store, runtime)
        else:
            _start_leader(store, runtime, os.environ)


def replace_outdated_supervisor(store: Store, runtime: Runtime) -> None:
    """If a supervisor of another release runs, start its successor. Every command calls this.

    Under sudo it does nothing, since the successor would fill the store with root's files.
    """
    if not _read(lock_file(store)) or store.root.stat().st_uid != os.getuid():
        return
    if running_release(store) == (release := installed_release()):
        return
    with store.locked():
        if not (pid := supervisor_pid(store)) or running_release(store) == release:
            return
        is_service = _read(service_lock_file(store)) == str(pid)
        if is_service and _read(_restart_file(store)) == _installation():
            log.warning(
                "the service runs another installation of hermesctl. To run this one: %s",
                command("service install"),
            )
        else:
            _start_leader(store, runtime, _successors_environment(store))
            if is_service:
                write_file(_restart_file(store), _installation())
            log.info("The supervisor was of another release, and has been replaced.")


@contextmanager
def taking_over(store: Store) -> Iterator[None]:
    """Make this process the supervisor, as the service. Refuse if a service already runs.

    A supervisor that `up` started sees the new pid, and ends when its work is done.
    """
    pid = str(os.getpid())
    with ExitStack() as stack:
        with store.locked():
            if in_use(service_lock_file(store)):
                raise Conflict(
                    f"the supervisor already runs as a service (pid {_read(service_lock_file(store))})",
                    fix=f"See it: {command('service status')}",
                )
            write_file(service_lock_file(store), pid)
            stack.enter_context(using(service_lock_file(store)))
            write_file(_release_file(store), f"{pid} {installed_release()}")
            write_file(lock_file(store), pid)
            stack.enter_context(using(lock_file(store)))
            if _read(_restart_file(store)) == _installation():
                _restart_file(store).unlink()
        yield


def _start_leader(store: Store, runtime: Runtime, env: Mapping[str, str]) -> None:
    """Start a supervisor with a new lock file. It inherits the lock, so no second one can start meanwhile."""
    release = installed_release()
    lock_file(store).touch(0o600)  # a supervisor that finds none takes the store for deleted
    with replacing(lock_file(store)) as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)
        pid = (runtime.start_supervisor or start_supervisor)(store, lock.fileno(), env)
        lock.write(str(pid).encode())
        write_file(_release_file(store), f"{pid} {release}")


def _successors_environment(store: Store) -> dict[str, str]:
    """Return the running supervisor's environment, with our own variables for Python.

    The shell that happens to run the next command may lack the engine's address or restic's password.
    """
    with suppress(psutil.Error, ValueError):
        process = psutil.Process(int(_read(lock_file(store))))
        if lock_file(store) in (Path(file.path) for file in process.open_files()):  # pids are reused
            kept = {name: value for name, value in process.environ().items() if not name.startswith("PYTHON")}
            return kept | {name: value for name, value in os.environ.items() if name.startswith("PYTHON")}
    return dict(os.environ)


def _release_file(store: Store) -> Path:
    """Return the file with the supervisor's pid and release. The lock file holds the pid alone."""
    return store.locks_dir / "release"


def _restart_file(store: Store) -> Path:
    """Return the file naming the installation that restarted the service, kept until the service runs it.

    A unit that names another installation would otherwise be restarted by every command.
    """
    return store.locks_dir / "service-restarted-by"


def _installation() -> str:
    return f"{bundled.PACKAGE.as_uri()} {installed_release()}"


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except (FileNotFoundError, NotADirectoryError):
        return ""


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
