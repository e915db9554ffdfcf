"""Tries what the guarantees rest on, in throw-away containers, since an engine may ignore what it is asked.

The containers connect to nothing but each other and a listener that the trial opens on the host.
"""

import io
import json
import logging
import os
import socket
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path, PurePosixPath
from threading import Timer
from typing import Any, Literal

from platformdirs import user_cache_path

from orchestrator import bundled
from orchestrator.digest import short_digest
from orchestrator.engines.addresses import host_addresses
from orchestrator.engines.process import ChannelReader
from orchestrator.engines.protocol import Channel, Engine, NameTaken
from orchestrator.engines.spec import (
    HOST_ALIAS,
    ROLE_LABEL,
    ContainerSpec,
    EngineInfo,
    Guard,
    Mount,
    Network,
    Opening,
    Resources,
    guard_name,
)
from orchestrator.errors import HermesError, Unsupported, command
from orchestrator.files.atomic import make_private_folder
from orchestrator.finding import Finding
from orchestrator.images.build import ensure_helper_image
from orchestrator.images.probe import AgentImage
from orchestrator.runtime import Runtime
from orchestrator.store.settings import NetworkSettings
from orchestrator.store.store import Store

log = logging.getLogger(__name__)

_LIMITS = Resources(memory=96 * 2**20, cpus=0.9, pids=48)
_PORT, _ALIAS = 8000, "hermesctl-trial"
_ANSWER_SECONDS = 60
_PAUSE_SECONDS = 1
_OTHER_ENGINE = "Upgrade the engine, or use another."


class _Container:
    """Runs images/trial/main.py, whose functions `ask` calls."""

    def __init__(self, name: str, channel: Channel) -> None:
        self.name = name
        self._channel = channel
        self._reader = ChannelReader(channel)
        self._lines = io.BufferedReader(self._reader)

    def ask(self, function: str, *arguments: object) -> Any:
        deadline = Timer(_ANSWER_SECONDS, self._channel.close)
        deadline.daemon = True
        deadline.start()
        try:
            self._channel.send(json.dumps([function, *arguments]).encode() + b"\n")
            return json.loads(self._lines.readline())
        except (OSError, ValueError):
            why = self._reader.stderr_tail.rpartition("\n")[2]
            raise HermesError("a container does not run on this engine", why, _OTHER_ENGINE) from None
        finally:
            deadline.cancel()


class Trial:
    """Tests an engine: each public method tests one property. Containers start when first needed."""

    def __init__(self, engine: Engine, model: ContainerSpec, pool: str, folder: Path, stack: ExitStack):
        self._engine = engine
        self._model = model
        self._pool = pool
        self._folder = folder
        self._stack = stack

    def hardening(self) -> Finding:
        kept = self._any.ask("hardening")
        if lacking := [what for what, holds in kept.items() if not holds]:
            what = f"containers were asked to have {' and '.join(lacking)}, and do not"
            return Finding("error", "engine.hardening", what, _OTHER_ENGINE)
        return Finding("ok", "engine.hardening", f"containers have {', '.join(kept)}")

    def mounts(self) -> Finding:
        made, check = self._folder / self._any.name / "writable/file", "engine.mounts"
        fix = "Turn userns-remap off in daemon.json. If the engine runs in a VM, share the store with it."
        if why := self._any.ask("write", "/writable/file"):
            return Finding("error", check, f"a container cannot write to a folder of yours ({why})", fix)
        if not made.exists() or made.stat().st_uid != os.getuid():
            return Finding("error", check, "what a container writes does not reach the store as yours", fix)
        if not self._any.ask("write", "/read-only/file"):
            return Finding("error", check, "a container can write to a read-only mount", _OTHER_ENGINE)
        return Finding("ok", check, "a mount is writable by its owner, and a read-only one is not")

    def closed_network(self) -> Finding:
        if reached := _reaches_host(self._closed):
            what = f"a closed network is not closed: it reaches this host at {reached[0]}"
            fix = 'Upgrade the engine, or use another. Until then only [network] egress = "open" can start.'
            return Finding("error", "engine.closed", what, fix)
        return Finding("ok", "engine.closed", "a closed network cannot reach a listener on this host")

    def open_network(self) -> Finding:
        if _reaches_host(self._open):
            return Finding("ok", "engine.open", "an open network can reach it")
        what = "an open network cannot reach it either, so that proves little"
        fix = "A firewall or a VM is in between. An agent may not reach a model server on this host."
        return Finding("warning", "engine.open", what, fix)

    def internet(self) -> Finding:
        """Try a guard that is given one of two listeners on the host, as it would be a model's address."""
        check, (_, other_profile) = "engine.internet", self._server
        with _listener() as given, _listener() as other:
            host = [HOST_ALIAS, *host_addresses()]  # an older Podman does not know the name
            guard = Guard(ensure_helper_image(self._engine), tuple(Opening(one, given) for one in host))
            guarded = self._start("internet", "open", guard=guard)
            reached = guarded.ask("reach", [HOST_ALIAS, *host_addresses()], other)
            reached += guarded.ask("reach", [other_profile], _PORT)
            has_opening = guarded.ask("reach", host, given)
        if reached:
            fix = 'Upgrade the engine, or set [network] egress to "none" or to an allow-list.'
            return Finding("error", check, f'egress "internet" does not hold: it reaches {reached[0]}', fix)
        what = 'egress "internet" reaches neither this host nor another profile'
        if not has_opening:
            fix = "A firewall or a VM is in between. An agent may not reach a model server on this host."
            return Finding(
                "warning", check, f"{what}, nor a port that it is given, so that proves little", fix
            )
        return Finding("ok", check, f"{what}, but for the one port that it is given")

    def separate_networks(self) -> Finding:
        _, address = self._server
        if self._open.ask("reach", [address], _PORT):
            what = "a container reaches a port on another private network"
            fix = (
                "Let the engine manage the firewall: Docker needs iptables left on, and Podman netavark.\n"
                'Until then, set [network] egress to "none" or to an allow-list.'
            )
            return Finding("error", "engine.apart", what, fix)
        return Finding("ok", "engine.apart", "two profiles' networks cannot meet")

    def sidecars(self) -> Finding:
        name, _ = self._server
        client = self._start("served", "none", sidecars=(name,))
        if not client.ask("reach", [_ALIAS], _PORT):
            what = "a closed network cannot reach the relay, the proxy or a service"
            fix = "See that the host's firewall lets containers on one bridge talk to each other."
            return Finding("error", "engine.sidecars", what, fix)
        return Finding("ok", "engine.sidecars", "a closed network reaches its own sidecars by name")

    def limits(self) -> Finding:
        holds = {
            "memory": not self._any.ask("can_fill", 2 * _LIMITS.memory),
            "CPU": (self._any.ask("cpus") or float("inf")) < _LIMITS.cpus + 0.01,
            "processes": not self._any.ask("can_start", 2 * _LIMITS.pids),
        }
        if broken := [what for what, held in holds.items() if not held]:
            fix = "A rootless engine needs cgroup v2, with systemd delegating cpu, memory and pids to it."
            return Finding("warning", "engine.limits", f"no limit holds on {', '.join(broken)}", fix)
        return Finding("ok", "engine.limits", "the limits on memory, CPU and processes hold")

    def pause(self) -> Finding:
        container = self._any
        container.ask("cpus")  # it has started
        with ThreadPoolExecutor(1) as pool:
            with self._engine.pause(container.name):
                answer = pool.submit(container.ask, "cpus")
                was_silent = not wait([answer], _PAUSE_SECONDS).done
            answer.result()
        if not was_silent:
            fix = "Stop a profile before you take a snapshot of it."
            return Finding("error", "engine.pause", "a paused container goes on running", fix)
        return Finding("ok", "engine.pause", "a container can be paused and resumed")

    def names(self) -> Finding:
        taken, other = self._open.name, self._closed.name
        twin = replace(self._model, name=taken)
        if _is_refused(lambda: self._engine.attach(twin).close()) and _is_refused(
            lambda: self._engine.rename(other, taken)
        ):
            return Finding("ok", "engine.names", "a container's name is exclusive")
        return Finding("error", "engine.names", "two containers can have one name", _OTHER_ENGINE)

    @cached_property
    def _any(self) -> _Container:
        """A container for a test that any network suits. It reuses one that has started, if it can."""
        return self._open if "_open" in vars(self) else self._closed

    @cached_property
    def _closed(self) -> _Container:
        return self._start("closed", "none")

    @cached_property
    def _open(self) -> _Container:
        return self._start("open", "open")

    @cached_property
    def _server(self) -> tuple[str, str]:
        """The name and the address of a container that listens."""
        server = self._start("server", "open", aliases=(_ALIAS,))
        return server.name, server.ask("listen", _PORT)

    def _start(
        self,
        role: str,
        egress: Literal["open", "none"],
        sidecars: tuple[str, ...] = (),
        aliases: tuple[str, ...] = (),
        guard: Guard | None = None,
    ) -> _Container:
        name = f"{self._model.name}-{role}"
        network = Network(name, self._model.labels, egress, self._pool, sidecars=sidecars, guard=guard)
        mounts = tuple(
            Mount(make_private_folder(self._folder / name / at), PurePosixPath("/", at), writable, owned=True)
            for at, writable in (("writable", True), ("read-only", False))
        )
        self._engine.prepare_network(network)
        channel = self._engine.attach(
            replace(self._model, name=name, network=network, aliases=aliases, mounts=mounts)
        )
        return _Container(name, self._stack.enter_context(closing(channel)))


@contextmanager
def trial(store: Store, runtime: Runtime, image: str, python: str) -> Iterator[Trial]:
    """Yield a Trial whose containers run `image`, in which `python` is the interpreter.

    Its containers and networks are removed afterwards, and those of a killed trial beforehand.
    """
    engine, labels = runtime.engine, runtime.labels() | {ROLE_LABEL: "trial"}
    program = (python, "-I", "-S", "-c", (bundled.IMAGES / "trial/main.py").read_text())
    name = f"hermesctl-{runtime.id}.trial"
    model = ContainerSpec(name, image, program, engine.info().user, _LIMITS, labels)

    def remove_all() -> None:
        for container in engine.containers(labels):
            engine.remove(container.id)
        engine.remove(guard_name(f"{name}-internet"))
        engine.remove_networks(labels)

    with store.lock("trial"), store.staging() as folder, ExitStack() as stack:
        remove_all()
        stack.callback(remove_all)
        yield Trial(engine, model, store.settings.network.pool, folder, stack)


def try_new_engine(store: Store, runtime: Runtime, image: AgentImage, network: NetworkSettings) -> None:
    """Test the engine in throw-away containers, and refuse it if it cannot isolate a profile on `network`.

    A pass is recorded, so each engine version is tested once for each kind of egress.
    """
    checks = {"open": Trial.separate_networks, "internet": Trial.internet, "closed": Trial.closed_network}
    kind = "internet" if network.is_internet else "open" if network.has_route_out else "closed"
    engine = runtime.engine.info()
    record = trial_records(engine) / kind
    if not engine.product or record.exists():
        return
    with store.lock("new-engine"):
        if not record.exists():
            _require_safe(store, runtime, image, checks[kind])
            with suppress(OSError):  # with no room for the record, the next start tries again
                (make_private_folder(record.parent) / record.name).touch()


def trial_records(engine: EngineInfo) -> Path:
    """Return the folder that records which trials this version of an engine has passed.

    It is in the user's cache, since all of a user's stores share the engine.
    """
    return user_cache_path("hermesctl") / "engines" / short_digest(repr((engine.id, engine.version)), 16)


def _require_safe(
    store: Store, runtime: Runtime, image: AgentImage, check_network: Callable[[Trial], Finding]
) -> None:
    log.info("This engine is new: trying what keeps profiles apart, once ...")
    with trial(store, runtime, image.name, image.agent.python) as tried:
        for check in (check_network, Trial.hardening, Trial.mounts):
            if (finding := check(tried)).level == "error":
                more = f"See what holds on this engine: {command('doctor --engine')}"
                raise Unsupported(finding.what, finding.fix, more)


def _reaches_host(container: _Container) -> list[str]:
    """Open a listener, and return the host's addresses at which the container gets through to it."""
    with _listener() as port:
        return list(container.ask("reach", host_addresses(), port))


@contextmanager
def _listener() -> Iterator[int]:
    """Listen at all of the host's addresses, and yield the port."""
    both = socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both else socket.AF_INET
    with socket.create_server(("", 0), family=family, dualstack_ipv6=both, backlog=1024) as listener:
        yield listener.getsockname()[1]


def _is_refused(take_name: Callable[[], None]) -> bool:
    with suppress(NameTaken):
        take_name()
        return False
    return True
