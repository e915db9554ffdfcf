"""Starts and stops the console's process, and gives out addresses that sign a browser in."""

import logging
import socket
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from urllib.parse import urlsplit

from orchestrator.errors import Conflict, HermesError, NotFound, UsageError
from orchestrator.files.text import expand_user
from orchestrator.host import console
from orchestrator.host.console import Allowed, Server
from orchestrator.host.supervision import installed_release
from orchestrator.machine import Machine
from orchestrator.runs.folder import find_run
from orchestrator.store.store import Store

log = logging.getLogger(__name__)
_LOOPBACK = "127.0.0.1"
_START_SECONDS = 120
_STOP_SECONDS = 10
_DEFAULT_PORTS = {"http": 80, "https": 443}


@dataclass(frozen=True, kw_only=True)
class ConsoleRequest:
    folders: Sequence[Path] = ()
    """Where it may start new work, besides the folders of earlier runs."""
    run: str | None = None
    """The run to show after signing in."""
    port: int | None = None
    url: str | None = None
    """The address of a reverse proxy."""


@dataclass(frozen=True, kw_only=True)
class SignIn:
    """An address that signs one browser in. These are the keys of `console --json`."""

    url: str
    port: int


def open_console(machine: Machine, request: ConsoleRequest) -> SignIn:
    """Return a new sign-in address once the console answers. Start it, or replace an outdated one, first."""
    store, origins = machine.store, [_origin(request.url)] if request.url else []
    folders = [_folder(path) for path in request.folders]
    run = find_run(store, request.run).id if request.run else ""
    with console.locked(store):
        server = _ensure_server(store, request.port)
        console.allow(store, Allowed(folders=folders, origins=origins))
        code = console.issue_code(store, run)
    if not _answers(server.port):
        raise HermesError("the console does not answer", fix=f"The cause is in {console.log_file(store)}")
    origin = origins[0] if origins else f"http://{_LOOPBACK}:{server.port}"
    return SignIn(url=f"{origin}/sign-in/{code}", port=server.port)


def stop_console(store: Store) -> bool:
    """Close the console's port, forget its codes and allowed folders and origins, and return whether it ran.

    Its process ends when its actions have.
    """
    with console.locked(store):
        if server := console.running_server(store):
            _stop(store, server)
        console.forget(store)
    return server is not None


def _ensure_server(store: Store, port: int | None) -> Server:
    old = console.running_server(store)
    if old is None:
        console.forget(store)
    elif old.release == installed_release() and port in (None, old.port):
        return old
    elif port in (None, old.port):
        _stop(store, old)
        port = old.port
    with _listen(port) as listener:
        server = console.start_server(store, listener)
    if old:
        log.info("The console that was running has been replaced. Browsers must sign in again.")
    return server


def _listen(port: int | None) -> socket.socket:
    try:
        return socket.create_server((_LOOPBACK, port or 0))
    except OSError as error:
        why = str(error.strerror).partition(" (")[0]
        raise Conflict(f"the console cannot have port {port}: {why}", fix="Choose another --port.") from None


def _stop(store: Store, server: Server) -> None:
    console.dismiss_server(store)
    deadline = time.monotonic() + _STOP_SECONDS
    while _answers(server.port, _STOP_SECONDS) and time.monotonic() < deadline:
        time.sleep(0.05)


def _answers(port: int, seconds: float = _START_SECONDS) -> bool:
    """Wait for a reply. The port is open before the process has started, so one request is enough."""
    with suppress(OSError, HTTPException), closing(HTTPConnection(_LOOPBACK, port, seconds)) as client:
        client.request("HEAD", "/")
        client.getresponse()
        return True
    return False


def _folder(path: Path) -> str:
    if not (folder := expand_user(path).resolve()).is_dir():
        raise NotFound(f"{folder} is not a folder", fix="Name the folder of a project, such as: .")
    return str(folder)


def _origin(url: str) -> str:
    """Return an address as browsers send it in the Origin header."""
    with suppress(ValueError, KeyError):
        parts = urlsplit(url.lower())
        is_bare = parts.path in ("", "/") and not (parts.query or parts.fragment or parts.username)
        if parts.hostname and is_bare and url.isascii():
            return f"{parts.scheme}://{parts.netloc.removesuffix(f':{_DEFAULT_PORTS[parts.scheme]}')}"
    raise UsageError(
        "--url should be a scheme and a host, with no path", fix="For example: https://console.example.org"
    )
