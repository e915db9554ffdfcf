"""Runs a profile's own dashboard, and finds one that runs.

It listens in the profile's container. The process that started it forwards a port of the host's loopback
there, and the dashboard ends with that process.
"""

import json
import logging
import re
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import asdict, dataclass, field
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from orchestrator import bundled
from orchestrator.agent import dashboard, releases
from orchestrator.engines.forward import PortForward
from orchestrator.engines.protocol import Process
from orchestrator.errors import Conflict, HermesError, Unsupported, command
from orchestrator.files import atomic, locks
from orchestrator.gateways.one_off import container_for
from orchestrator.images.programs import agent_command, python_command
from orchestrator.relay.redaction import store_redactor
from orchestrator.runtime import Runtime
from orchestrator.store.profile import Profile
from orchestrator.store.store import Store, choose_profile

log = logging.getLogger(__name__)
_START_SECONDS = 180
_STOP_SECONDS = 10
_KEPT_OUTPUT = 2**16
_MISSING = re.compile(r"^HERMESCTL_MISSING (.*)", re.M)


@dataclass(frozen=True, kw_only=True)
class Dashboard:
    """A running dashboard. These are the keys of `dashboard --json`."""

    name: str
    url: str
    username: str
    password: str | None = field(repr=False)
    """It works until this dashboard ends. None if the profile's settings have a password of their own."""


def find_dashboard(store: Store, name: str) -> Dashboard | None:
    """Return a profile's dashboard if some process is running it. This needs no engine."""
    path = _record(store, store.profile(name))
    with suppress(FileNotFoundError):
        if locks.in_use(path):
            return Dashboard(**json.loads(path.read_bytes()))
    return None


@contextmanager
def open_dashboard(
    store: Store, runtime: Runtime, name: str | None = None, port: int | None = None
) -> Iterator[tuple[Dashboard, threading.Event | None]]:
    """Run a dashboard during the block. Yield it, with an event that is set if it ends earlier.

    The defaults are the active profile and any free port of the loopback.
    One that another process runs is yielded with no event, and is left running.
    """
    profile = choose_profile(store, name)
    if runtime.is_remote:
        raise Unsupported(
            "the dashboard is not available on Kubernetes",
            fix=f"Talk to the agent with: {command(f'-p {profile.name} chat')}",
        )
    with ExitStack() as stack:
        with store.lock(f"dashboard-{profile.name}"):
            found, ended = find_dashboard(store, profile.name), None
            if found is None:
                found, ended = _start(store, runtime, profile, port, stack)
                atomic.write_file(record := _record(store, profile), json.dumps(asdict(found)))
                stack.enter_context(locks.using(record))
                stack.callback(record.unlink, missing_ok=True)
        yield found, ended


class _Server:
    """The dashboard's process. Its output is read all the time, since a full pipe would stall it."""

    def __init__(self, process: Process, login: dashboard.Login) -> None:
        self.output = ""
        self.ended = threading.Event()
        self._process = process
        self._settled = threading.Event()
        threading.Thread(target=self._read, daemon=True).start()
        with suppress(OSError):  # it has ended already, and its output says why
            process.send(json.dumps(login.variables()).encode() + b"\n")

    def wait_for_port(self) -> str | None:
        """Return its port in the container, or None if it does not come up."""
        self._settled.wait(_START_SECONDS)
        ready = dashboard.READY.search(self.output)
        return ready[1] if ready else None

    def close(self) -> None:
        with suppress(OSError):
            self._process.close_input()
        self.ended.wait(_STOP_SECONDS)
        self._process.close()

    def _read(self) -> None:
        while piece := self._process.receive():
            self.output = self.output[-_KEPT_OUTPUT:] + piece[1].decode(errors="replace")
            if dashboard.READY.search(self.output):
                self._settled.set()
        self.ended.set()
        self._settled.set()


def _start(
    store: Store, runtime: Runtime, profile: Profile, port: int | None, stack: ExitStack
) -> tuple[Dashboard, threading.Event]:
    """Start the dashboard and forward a port to it. Closing `stack` undoes all of that."""
    engine, login = runtime.engine, dashboard.login_for(profile.agent_config)
    forward = stack.enter_context(closing(_listen(port)))
    container = stack.enter_context(container_for(store, runtime, profile))
    log.info("Starting the dashboard of '%s' ...", profile.name)
    process = engine.exec(container, _program("launch", *agent_command(*dashboard.ARGUMENTS)))
    server = stack.enter_context(closing(_Server(process, login)))
    if (inner_port := server.wait_for_port()) is None:
        raise _start_error(store, profile, server.output)
    forward.start(lambda: engine.exec(container, _program("connect", inner_port)))
    if not _asks_for_login(forward.port):
        raise Unsupported(
            f"the dashboard of '{profile.name}' did not ask for a login, so it was stopped",
            "Any user of this machine could have read its keys.",
            _use_our_image(profile),
        )
    url = f"http://127.0.0.1:{forward.port}/"
    return Dashboard(name=profile.name, url=url, **login._asdict()), server.ended


def _listen(port: int | None) -> PortForward:
    try:
        return PortForward(port or 0)
    except OSError as error:
        raise Conflict(
            f"the dashboard cannot have port {port}: {error.strerror}",
            fix="Choose another, or leave --port out.",
        ) from None


def _asks_for_login(port: int) -> bool:
    with suppress(OSError, HTTPException), closing(HTTPConnection("127.0.0.1", port, timeout=60)) as client:
        client.request("GET", "/")
        return dashboard.LOGIN_PATH in client.getresponse().getheader("Location", "")
    return False


def _start_error(store: Store, profile: Profile, output: str) -> HermesError:
    if missing := _MISSING.search(output):
        detail = f"{profile.config.image} lacks {missing[1]}."
        return Unsupported(f"the image of '{profile.name}' has no dashboard", detail, _use_our_image(profile))
    return HermesError(
        f"the dashboard of '{profile.name}' did not start",
        "\n".join(store_redactor(store.limited_to(profile.name))(output).splitlines()[-15:]),
        f"See its log: {command(f'logs -- {profile.name}')}",
    )


def _use_our_image(profile: Profile) -> str:
    upgrade = command(f"profile upgrade {profile.name} --agent-version {releases.DEFAULT_RELEASE}")
    return f"Our own image has one: {upgrade}"


def _program(name: str, *arguments: str) -> tuple[str, ...]:
    return python_command("-P", "-c", (bundled.IMAGES / f"dashboard/{name}.py").read_text(), *arguments)


def _record(store: Store, profile: Profile) -> Path:
    """Return the file that describes a dashboard. It counts only while its writer has it locked."""
    return store.locks_dir / f"dashboard-{profile.name}.json"
