"""The Engine protocol, implemented on Docker."""

import json
import logging
import os
import re
import socket
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import datetime
from functools import cached_property
from http import HTTPStatus
from pathlib import Path, PurePosixPath
from typing import Any

from docker.errors import APIError, NotFound

from orchestrator.engines.docker import render
from orchestrator.engines.docker.connection import Client, Connection
from orchestrator.engines.docker.endpoint import find_endpoint
from orchestrator.engines.docker.guard import guard_of, guard_spec
from orchestrator.engines.docker.images import Images
from orchestrator.engines.docker.networks import Networks, label_filter
from orchestrator.engines.docker.pause import pause
from orchestrator.engines.docker.streams import Exec, Stream
from orchestrator.engines.process import PAUSE_COMMAND, paused_by
from orchestrator.engines.protocol import Channel, NameTaken, Process
from orchestrator.engines.spec import (
    DOCKER,
    GUARD,
    GUARD_LABEL,
    ROLE_LABEL,
    Container,
    ContainerSpec,
    ContainerState,
    EngineInfo,
    Mount,
    Network,
    Port,
    guard_name,
)
from orchestrator.errors import HermesError, Unsupported

log = logging.getLogger(__name__)

_REMOVAL_SECONDS = 60
_GUARD_SECONDS = 120
_NAME_TAKEN = ("already in use", "container already exists", "UNIQUE constraint failed")
"""How an error says that a name is in use: Docker's phrase, then those of Podman's two databases."""
_BEING_REMOVED = ("already been removed", "container state improper")
"""How Podman says that a container is being removed already. Docker answers with a conflict."""
_STATES = {"initialized": "created", "stopping": "running", "stopped": "exited"}
"""Podman's own states, in Docker's words."""


def open_engine() -> "DockerEngine":
    """Return the engine that answers on this machine: Docker, or Podman."""
    connection = Connection(find_endpoint())
    if connection.is_podman:
        from orchestrator.engines.podman.engine import PodmanEngine

        return PodmanEngine(connection)
    return DockerEngine(connection)


class DockerEngine(Images):
    _networks = Networks

    def __init__(self, connection: Connection | None = None) -> None:
        self._connection = connection or Connection(find_endpoint())
        self._warned: set[str] = set()

    @cached_property
    def _description(self) -> dict[str, Any]:
        with self._connection.to("describe itself") as api:
            return dict(api.info())

    def info(self) -> EngineInfo:
        return info_from(self._description)

    def containers(self, labels: Mapping[str, str] | None = None) -> list[Container]:
        return self._list(label_filter(labels or {}))

    def find(self, name: str) -> Container | None:
        matching = self._list({"name": [f"^/?{re.escape(name)}$"]})  # Podman 5 drops the slash, and so the ^
        return next((one for one in matching if one.name == name), None)

    def inspect(self, name: str) -> ContainerState | None:
        with self._connection.to(f"inspect {name}") as api, suppress(NotFound):
            found = api.inspect_container(name)
            state = found["State"]
            started = datetime.fromisoformat(state["StartedAt"]).timestamp()
            return ContainerState(
                _state(state["Status"]), found["RestartCount"], state["ExitCode"], state["OOMKilled"], started
            )
        return None

    def logs(self, name: str, lines: int) -> str:
        with self._connection.to(f"read the log of {name}") as api, suppress(APIError):
            return str(api.logs(name, tail=lines).decode(errors="replace"))
        return ""

    def check_network(self, network: Network) -> None:
        with self._connection.to(f"check the network {network.name}") as api:
            self._networks(api).check(network)

    def prepare_network(self, network: Network) -> None:
        with self._connection.to(f"prepare the network {network.name}") as api:
            self._networks(api).prepare(network)

    def remove_networks(self, labels: Mapping[str, str]) -> None:
        with self._connection.to("remove a network") as api:
            self._networks(api).remove(labels)

    def networks(self, labels: Mapping[str, str]) -> list[Mapping[str, str]]:
        with self._connection.to("list its networks") as api:
            return [network.labels for network in self._networks(api).select(label_filter(labels))]

    def volumes(self, labels: Mapping[str, str]) -> list[Mapping[str, str]]:
        return [volume["Labels"] for volume in self._unused_volumes(labels)]

    def remove_volumes(self, labels: Mapping[str, str]) -> None:
        for volume in self._unused_volumes(labels):
            with self._connection.to("remove a volume") as api, suppress(NotFound):
                api.remove_volume(volume["Name"])

    def start(self, spec: ContainerSpec) -> None:
        with (
            self._guarding(spec),
            self._created(spec) as container,
            self._connection.to(f"start {spec.name}") as api,
        ):
            api.start(container)
            if spec.aliases:
                self._networks(api).join_as_sidecar(spec.name)
            if (forwarder := render.port_forwarder(spec)) and forwarder.network and spec.network:
                self.prepare_network(forwarder.network)
                self._remove(forwarder.name, 0)
                with self._created(forwarder) as forwarder_id:
                    api.connect_container_to_network(forwarder_id, spec.network.name)
                    api.start(forwarder_id)

    def attach(self, spec: ContainerSpec) -> Channel:
        with (
            self._guarding(spec),
            self._created(spec, attached=True) as container,
            self._connection.to(f"start {spec.name}") as api,
        ):
            path = f"/containers/{container}/attach?stream=1&stdin=1&stdout=1&stderr=1&detachKeys="
            stream = Stream(self._connection.endpoint, path)
            stream.container = container
            api.start(container)
            return stream

    def rename(self, name: str, new_name: str) -> None:
        with self._connection.to(f"rename {name}") as api, _naming(new_name):
            api.rename(name, new_name)

    def remove(self, name: str, grace: int = 0) -> None:
        self._remove(name, grace)
        self._remove(name + render.FORWARDER_SUFFIX, 0)
        self._remove(guard_name(name), 0)

    def exec(
        self, name: str, command: Sequence[str], *, tty: bool = False, env: Mapping[str, str] | None = None
    ) -> Process:
        return Exec(self._connection, name, command, tty, env or {})

    def pause(self, name: str) -> AbstractContextManager[None]:
        if not self.info().has_cgroups:
            return paused_by(self.exec(name, PAUSE_COMMAND), name)
        return pause(self._connection.endpoint, name)

    def dial(self, name: str, port: Port, timeout: float) -> socket.socket:
        return socket.create_connection(("127.0.0.1", port.host), timeout)

    def sync(self, name: str, folder: Path, only: Sequence[str] = ()) -> float:
        return 0.0  # the container has the folders themselves

    def forget_copy(self, folder: Path) -> None:
        """Do nothing: containers mount the local folders, so the engine has no copy."""

    def discard(self, name: str) -> None:
        """Do nothing: containers mount the local folders, so the engine has no copy."""

    def _unused_volumes(self, labels: Mapping[str, str]) -> list[dict[str, Any]]:
        with self._connection.to("list its volumes") as api:
            return api.volumes(filters={**label_filter(labels), "dangling": True})["Volumes"] or []

    def _list(self, filters: dict[str, Any]) -> list[Container]:
        with self._connection.to("list its containers") as api:
            return [_container(row) for row in api.containers(all=True, filters=filters) if row["Names"]]

    def _request(self, spec: ContainerSpec, *, attached: bool) -> dict[str, Any]:
        _refuse_confined_snap(self._description)
        return render.create_request(spec, self.info(), attached=attached)

    def _warn_once(self, warning: str) -> None:
        if warning not in self._warned:
            self._warned.add(warning)
            log.warning("%s", warning)

    @contextmanager
    def _building_on(self, network: Network) -> Iterator[str]:
        self.prepare_network(network)
        try:
            self._start_guard(guard_spec(network))
            yield guard_name(network.name)
        finally:
            self._remove(guard_name(network.name), 0)

    @contextmanager
    def _guarding(self, spec: ContainerSpec) -> Iterator[None]:
        """Start a container's guard, if it needs one. The guard is removed if the block fails."""
        if (guard := guard_of(spec)) is None:
            yield
            return
        if self.find(spec.name):  # the guard that runs may be that one's
            raise _name_taken(spec.name)
        try:
            self._start_guard(guard)
            yield
        except BaseException:
            self._remove(guard.name, 0)
            raise

    def _start_guard(self, guard: ContainerSpec) -> None:
        """Start a guard, and wait until its rules hold."""
        self._remove(guard.name, 0)
        self.start(guard)
        deadline = time.monotonic() + _GUARD_SECONDS
        while "ready" not in (said := self.logs(guard.name, 15)).split():
            state = self.inspect(guard.name)
            if state is None or state.restarts or state.state != "running" or time.monotonic() > deadline:
                raise Unsupported(
                    "this engine cannot keep a container to the public internet",
                    f"That needs nftables in the engine's kernel.\n{said}".strip(),
                    "Upgrade the engine, or set [network] egress to a list of hosts.",
                )
            time.sleep(0.05)

    @contextmanager
    def _created(self, spec: ContainerSpec, *, attached: bool = False) -> Iterator[str]:
        """Create a container and yield its id. It is removed if the block fails."""
        request = self._request(spec, attached=attached)
        with self._connection.to(f"create {spec.name}") as api, _naming(spec.name):
            reply = api.create_container_from_config(request, spec.name)  # type: ignore[no-untyped-call]
        container: str = reply["Id"]
        try:
            for warning in reply.get("Warnings") or ():
                if "discarded" in warning and self.info().has_cgroups:  # a limit, which is then not kept
                    self._warn_once(f"the engine says: {warning}")
            yield container
        except BaseException:
            self._remove(container, 0)
            raise

    def _remove(self, name: str, grace: int) -> None:
        """Remove a container. A guard and what it guards go together, the guard last."""
        with self._connection.to(f"remove {name}") as api, suppress(NotFound):
            found = api.inspect_container(name)  # the name may pass to another meanwhile, and the id cannot
            labels = (found.get("Config") or {}).get("Labels") or {}
            if labels.get(ROLE_LABEL) == GUARD:
                for guarded in self.containers({GUARD_LABEL: found["Name"].lstrip("/")}):
                    self._remove_by_id(api, guarded.id, guarded.name, grace)
            self._remove_by_id(api, found["Id"], name, grace)
            if GUARD_LABEL in labels:
                self._remove(found["HostConfig"]["NetworkMode"].removeprefix("container:"), 0)

    def _remove_by_id(self, api: Client, container: str, name: str, grace: int) -> None:
        deadline = time.monotonic() + grace + _REMOVAL_SECONDS
        with suppress(NotFound):
            self._stop(api, container, grace)
            while time.monotonic() < deadline:
                try:
                    api.remove_container(container, v=True, force=True)
                except APIError as error:
                    if error.status_code != HTTPStatus.CONFLICT and not _says(error, _BEING_REMOVED):
                        raise
                    time.sleep(0.05)
                else:
                    return
            raise HermesError(f"the engine has not removed {name}", fix="Look at it: docker ps --all")

    def _stop(self, api: Client, container: str, grace: int) -> None:
        if grace:
            with suppress(APIError):
                api.stop(container, timeout=grace)


def info_from(info: Mapping[str, Any]) -> EngineInfo:
    """Read the answer of `docker info`."""
    security, kernel = " ".join(info.get("SecurityOptions") or ()), info.get("KernelVersion", "")
    is_desktop = "Docker Desktop" in info.get("OperatingSystem", "")
    # Docker Desktop shows the user's folders as root's, except on WSL2, and newer agents must own their home.
    shares_as_root = is_desktop and "microsoft" not in kernel.lower()
    return EngineInfo(
        user="0:0" if "rootless" in security or shares_as_root else f"{os.getuid()}:{os.getgid()}",
        in_vm=is_desktop or is_in_vm(kernel),
        selinux="selinux" in security,
        cpus=info.get("NCPU") or 1,
        architecture=info.get("Architecture", ""),
        has_cgroups=info.get("CgroupDriver") != "none",
        id=str(info.get("ID") or ""),
        product=DOCKER,
        version=info.get("ServerVersion", ""),
    )


def is_in_vm(kernel: str) -> bool:
    """Tell from its kernel's release whether an engine runs in a virtual machine."""
    return sys.platform != "linux" or kernel != os.uname().release


def _refuse_confined_snap(info: Mapping[str, Any]) -> None:
    has_apparmor = "apparmor" in " ".join(info.get("SecurityOptions") or ())
    if has_apparmor and info.get("DockerRootDir", "").startswith("/var/snap/"):
        raise Unsupported(
            "Docker from a snap cannot run these containers",
            "AppArmor forbids it an init and no-new-privileges, and no agent runs without them.",
            "Use Ubuntu's package. This deletes the snap's containers and images: "
            "sudo snap remove docker && sudo apt-get install docker.io",
        )


def _says(error: APIError, phrases: Sequence[str]) -> bool:
    return any(phrase in str(error.explanation) for phrase in phrases)


def _state(reported: str) -> str:
    return _STATES.get(reported, reported)


@contextmanager
def _naming(name: str) -> Iterator[None]:
    """Raise NameTaken if the block fails because the name is in use."""
    try:
        yield
    except APIError as error:
        if not _says(error, _NAME_TAKEN):
            raise
        raise _name_taken(name) from None


def _name_taken(name: str) -> NameTaken:
    return NameTaken(f"a container named {name} already exists", fix="Look at it: docker ps --all")


def _container(row: Mapping[str, Any]) -> Container:
    return Container(
        id=row["Id"],
        name=min(row["Names"], key=len).lstrip("/"),
        state=_state(row["State"]),
        labels=row["Labels"] or {},
        image_id=row["ImageID"],
        mounts=tuple(
            Mount(_host_path(mount, row["Labels"] or {}), PurePosixPath(mount["Destination"]), mount["RW"])
            for mount in row.get("Mounts") or ()
            if mount["Type"] == "bind"
        ),
        ports=tuple(port["PublicPort"] for port in row.get("Ports") or () if "PublicPort" in port),
    )


def _host_path(mount: Mapping[str, Any], labels: Mapping[str, str]) -> Path:
    """Return a mount's path on the host.

    Docker Desktop reports its VM's path instead. On WSL2 that is a hashed name, so our label has to tell.
    """
    asked_for = json.loads(labels.get(render.SOURCES_LABEL, "{}")).get(mount["Destination"])
    if asked_for and mount["Source"].startswith("/run/desktop/"):
        return Path(asked_for)
    return Path(re.sub(r"^/host_mnt(?=/)", "", mount["Source"]))
