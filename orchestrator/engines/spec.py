"""A container as we want it, and as an engine reports it.

Hardening is not in the spec because it is not a choice: every engine gives every container a
read-only root, no capabilities, no new privileges, an init and rotated logs. Only a guard, which
runs no agent, has a capability: to filter its own network.
"""

import json
from collections.abc import Mapping
from dataclasses import astuple, dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Literal, NamedTuple, Self, TypeGuard

from orchestrator.digest import short_digest

STORE_LABEL = "hermesctl.store"
ROLE_LABEL = "hermesctl.role"
PROFILE_LABEL = "hermesctl.profile"
RUN_LABEL = "hermesctl.run"
CACHE_LABEL = "hermesctl.cache"
"""On an image that was built for tasks, its entry in the store's cache."""
SPEC_LABEL = "hermesctl.spec"
BOTS_LABEL = "hermesctl.bots"
SHARED_LABEL = "hermesctl.shared"
GUARD_LABEL = "hermesctl.guard"
"""On a guarded container, the name of its guard."""
HOST_ALIAS = "host.docker.internal"
DOCKER, PODMAN = "Docker", "Podman"
STOP_SECONDS = 30
"""How long a container gets to stop. The gateway first waits for an open model call."""

# The values of ROLE_LABEL.
GATEWAY = "gateway"
ONE_OFF = "session"
"""Runs commands for a profile that is down."""
SUBAGENT = "subagent"
CHECK = "check"
"""Has a task's files and tools, and no agent."""
RELAY = "relay"
"""Holds the model keys. There is one for the store."""
PROXY = "proxy"
"""Limits one network to its allow-list."""
GUARD = "guard"
"""Keeps one container to public addresses."""


class Mount(NamedTuple):
    source: Path
    target: PurePosixPath
    writable: bool = False
    owned: bool = False
    """The folder is in our store, so the engine may relabel it, or keep it on a volume."""


class Resources(NamedTuple):
    memory: int
    cpus: float
    pids: int


class Opening(NamedTuple):
    """A name or an address that is reached even if it is not public."""

    host: str
    port: int = 0
    """One TCP port, or 0 for every port and protocol."""


class Guard(NamedTuple):
    image: str
    """An image with nftables, for an engine that has no network policies."""
    openings: tuple[Opening, ...] = ()


@dataclass(frozen=True)
class Network:
    """A private network. Nothing reaches it from any other."""

    name: str
    labels: Mapping[str, str]
    egress: Literal["open", "none"]
    pool: str
    """The address range that its small subnet is taken from."""
    services: tuple[str, ...] = ()
    sidecars: tuple[str, ...] = ()
    """Containers of ours that this network reaches by their `aliases`, whenever they run."""
    blocked_hosts: tuple[str, ...] = ()
    """Outside hosts that fail at once when it is closed. Any other look-up may wait out a timeout."""
    guard: Guard | None = None
    """Keeps an open network, which then takes one container of ours, to public addresses and the openings.

    On a cluster it may also give a closed network those openings.
    """


class Port(NamedTuple):
    """A container's port, published on the host's loopback only."""

    host: int
    container: int
    forwarder_image: str = ""
    """An image with socat, for an engine that cannot publish a port from a closed network."""


@dataclass(frozen=True)
class ContainerSpec:
    """Everything that an engine needs to create a container."""

    name: str
    image: str
    command: tuple[str, ...]
    user: str
    resources: Resources
    labels: Mapping[str, str]
    env: Mapping[str, str] = field(default_factory=dict)
    """Visible to anyone who can inspect the container, so never a secret."""
    workdir: str = "/"
    mounts: tuple[Mount, ...] = ()
    in_memory: tuple[str, ...] = ("/tmp",)
    on_disk: tuple[str, ...] = ()
    """Writable folders that start as the image has them and end with the container."""
    reads_from: str | None = None
    """A container whose `on_disk` folders this one sees read-only, where it has none of its own."""
    network: Network | None = None
    aliases: tuple[str, ...] = ()
    """Makes it a sidecar: its host names on each network that lists it. It routes nothing between them."""
    port: Port | None = None
    health_check: tuple[str, ...] = ()
    restart: bool = False
    """Restarted until it is stopped. Any other container is removed when it exits."""

    def stamped(self, *also: str) -> Self:
        """Return the spec with a label that changes whenever the spec or any of `also` does.

        A container whose label differs is replaced. So the digest is taken of plain values, and stays
        the same when a class or a field is renamed.
        """
        network = self.network and astuple(replace(self.network, guard=None))[:-1]
        if self.network and self.network.guard:
            also += (repr([tuple(opening) for opening in self.network.guard.openings]),)
        identity = (self.name, self.image, self.user, self.labels, self.aliases)
        process = (self.command, self.env, self.workdir, self.resources, self.health_check, self.restart)
        storage = (self.mounts, self.in_memory, self.on_disk, self.reads_from)
        values = [identity, process, storage, network, self.port and self.port[:2], also]
        digest = short_digest(json.dumps(values, sort_keys=True, default=str), 16)
        return replace(self, labels={**self.labels, SPEC_LABEL: digest})


class Container(NamedTuple):
    """A container as an engine lists it."""

    id: str
    name: str
    state: str
    """created, running, paused, restarting, removing, exited, dead, or unknown when its machine is silent."""
    labels: Mapping[str, str]
    image_id: str
    mounts: tuple[Mount, ...] = ()
    ports: tuple[int, ...] = ()

    @property
    def is_live(self) -> bool:
        return self.state in ("running", "paused", "restarting", "unknown")

    def is_made_from(self, stamped: ContainerSpec) -> bool:
        """Tell whether it was created from exactly this spec."""
        return self.labels.get(SPEC_LABEL) == stamped.labels[SPEC_LABEL]


class ContainerState(NamedTuple):
    """How a container has fared since it was created."""

    state: str
    restarts: int
    exit_code: int
    out_of_memory: bool
    started: float
    """Seconds since the epoch."""


class Image(NamedTuple):
    id: str
    labels: Mapping[str, str]
    names: tuple[str, ...] = ()
    digests: tuple[str, ...] = ()
    """Names of the form REPOSITORY@sha256:..., by which a registry gives exactly this image."""
    size: int = 0
    volumes: tuple[str, ...] = ()
    """The folders that it declares as volumes. Only `Engine.image` tells them."""


class EngineInfo(NamedTuple):
    """What a spec must be fitted to on this engine."""

    user: str
    """The uid:gid inside a container that stands for the host user."""
    in_vm: bool
    selinux: bool
    cpus: int
    architecture: str
    remote: bool = False
    """Containers run on other machines, which share no folder, port or image with this one."""
    has_cgroups: bool = True
    """Without them, as on some rootless engines, no container is limited, measured or frozen."""
    id: str = ""
    """The same by every address of one engine, and different for any other. Empty if it is not known."""
    product: str = ""
    """DOCKER or PODMAN. Empty for an engine that is not reached through Docker's API."""
    version: str = ""


def proxy_name(network: str) -> str:
    """Return the name of the container that enforces a network's allow-list."""
    return f"{network}.proxy"


def guard_name(network: str) -> str:
    """Return the name of the container that keeps a network to public addresses."""
    return f"{network}.guard"


def role_of(container: Container | None) -> str | None:
    return container.labels.get(ROLE_LABEL) if container else None


def is_live_gateway(container: Container | None) -> TypeGuard[Container]:
    return container is not None and container.is_live and role_of(container) == GATEWAY
