"""The console's process, and the files by which `hermes console` talks to it.

It is a process of its own, so that the supervisor stays small and a long action outlives a handover. It
serves for as long as server.json names it, so none is ever signalled.

The files lie in the store, which only its owner can read and no container mounts. Whoever can write a sign-in
code there could run any command anyway. They count only while a console runs, and so have no format version.
"""

import fcntl
import hashlib
import json
import os
import secrets
import socket
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from orchestrator.errors import command
from orchestrator.files import atomic, locks
from orchestrator.host.supervision import installed_release
from orchestrator.store.store import Store

CODE_SECONDS = 600


@dataclass(frozen=True)
class Server:
    pid: int
    port: int
    release: str


@dataclass(frozen=True)
class Allowed:
    """What the user has named on the command line since the console started."""

    folders: Sequence[str] = ()
    origins: Sequence[str] = ()
    """The addresses of reverse proxies, such as https://console.example.org."""


def load_allowed(store: Store) -> Allowed:
    with suppress(FileNotFoundError):
        return Allowed(**json.loads((_folder(store) / "allowed.json").read_bytes()))
    return Allowed()


def allow(store: Store, more: Allowed) -> None:
    """Add folders and origins to those that are allowed."""
    with locked(store):
        known = load_allowed(store)
        both = Allowed(
            folders=list(dict.fromkeys([*more.folders, *known.folders])),
            origins=list(dict.fromkeys([*more.origins, *known.origins])),
        )
        atomic.write_file(
            atomic.make_private_folder(_folder(store)) / "allowed.json", json.dumps(asdict(both))
        )


def issue_code(store: Store, run: str = "") -> str:
    """Save and return a code that signs one browser in within CODE_SECONDS, and opens `run` if given."""
    code = secrets.token_hex(16)
    atomic.make_private_folder(_folder(store))
    atomic.write_file(_code_file(store, code), run)
    return code


def redeem_code(store: Store, code: str) -> str | None:
    """Use a code up, and return its run's id ("" for none). Return None if it is unknown, used or expired.

    Of two callers at once only one succeeds, since only one can remove the code's file.
    """
    path = _code_file(store, code)
    with suppress(FileNotFoundError):
        run = path.read_text() if _is_fresh(path) else None
        path.unlink()
        return run
    return None


def has_unused_code(store: Store) -> bool:
    return any(map(_is_fresh, _folder(store).glob("*.code")))


def locked(store: Store) -> AbstractContextManager[None]:
    """Hold the lock for starting or ending a console, so that an ending console gets no sign-in code."""
    return store.lock("console.lock")


def start_server(store: Store, listener: socket.socket) -> Server:
    """Start a detached console on a socket. It inherits the lock on server.json that shows it alive."""
    atomic.make_private_folder(_folder(store))
    log_file(store).touch(0o600)
    arguments = (store.root, listener.fileno(), command(""))
    with atomic.replacing(_server_file(store)) as record, log_file(store).open("wb") as output:
        fcntl.flock(record, fcntl.LOCK_SH)
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "orchestrator.web.console", *map(str, arguments)],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd="/",
            pass_fds=[record.fileno(), listener.fileno()],
            start_new_session=True,
        )
        process.returncode = 0  # it outlives us, so nobody here waits for it
        server = Server(process.pid, listener.getsockname()[1], installed_release())
        record.write(json.dumps(asdict(server)).encode())
    return server


def running_server(store: Store) -> Server | None:
    return _named_server(store) if locks.in_use(_server_file(store)) else None


def is_the_server(store: Store) -> bool:
    """Return whether this process is the store's console."""
    return (named := _named_server(store)) is not None and named.pid == os.getpid()


def dismiss_server(store: Store) -> None:
    """Tell the console to close its port, and to end when its actions have."""
    _server_file(store).unlink(missing_ok=True)


def forget(store: Store) -> None:
    """Remove the unused codes, and all that was allowed."""
    atomic.remove_tree(_folder(store))


def log_file(store: Store) -> Path:
    return store.root / "console.log"


def _named_server(store: Store) -> Server | None:
    with suppress(FileNotFoundError):
        return Server(**json.loads(_server_file(store).read_bytes()))
    return None


def _is_fresh(code_file: Path) -> bool:
    with suppress(FileNotFoundError):
        return time.time() - code_file.stat().st_mtime < CODE_SECONDS
    return False


def _code_file(store: Store, code: str) -> Path:
    return _folder(store) / f"{hashlib.sha256(code.encode()).hexdigest()}.code"


def _server_file(store: Store) -> Path:
    return _folder(store) / "server.json"


def _folder(store: Store) -> Path:
    return store.locks_dir / "console"
