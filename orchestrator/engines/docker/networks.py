"""Private networks on small explicit subnets. The engine's own pools run out at 31 networks."""

import logging
import random
import socket
from collections.abc import Iterator, Mapping
from contextlib import suppress
from ipaddress import IPv4Network, ip_network
from itertools import islice
from typing import Any, NamedTuple

import psutil
from docker.errors import APIError, NotFound
from docker.types import IPAMConfig, IPAMPool
from docker.utils import version_lt

from orchestrator import errors
from orchestrator.engines.docker.connection import Client
from orchestrator.engines.docker.render import ALIASES_LABEL, CLOSED_NETWORK_OPTIONS
from orchestrator.engines.spec import GUARD_LABEL, STORE_LABEL, Network, guard_name

log = logging.getLogger(__name__)

SUBNET_PREFIX = 27  # 29 containers: a run's working and waiting subagents, and the services
_SIDECAR_LABEL = "hermesctl.gate."
_ATTEMPTS = 20
_SUBNET_TAKEN = ("overlap", "is already used on the host")  # Docker's words, and Podman's


class ExistingNetwork(NamedTuple):
    """A network as the engine has it."""

    id: str
    name: str
    is_internal: bool
    labels: Mapping[str, str]
    subnets: tuple[str, ...]

    @property
    def sidecars(self) -> set[str]:
        return set(self.labelled(_SIDECAR_LABEL))

    def labelled(self, prefix: str) -> dict[str, str]:
        """Return the labels that begin with a prefix, without it."""
        return {
            name.removeprefix(prefix): value for name, value in self.labels.items() if name.startswith(prefix)
        }


def label_filter(labels: Mapping[str, str]) -> dict[str, Any]:
    return {"label": [f"{name}={value}" for name, value in labels.items()]}


class Networks:
    """The engine's networks. The SDK's errors pass through, for `Connection.to` to report."""

    def __init__(self, api: Client) -> None:
        self._api = api

    def select(self, filters: dict[str, Any]) -> list[ExistingNetwork]:
        return list(map(_existing, self._api.networks(filters=filters)))

    def find(self, name: str) -> ExistingNetwork | None:
        with suppress(NotFound):
            return _existing(self._api.inspect_network(name))
        return None

    def check(self, network: Network) -> None:
        """Raise if a service cannot join the network, or if it is missing and no subnet is free for it.

        A restart asks this before it removes the running gateway.
        """
        for service in network.services:
            self._running_service(service)
        if self.find(network.name) is None and not any(self._free_subnets(IPv4Network(network.pool))):
            raise _pool_exhausted(network.pool)

    def prepare(self, network: Network) -> None:
        """Create the network, or replace one with another egress, and join its services and sidecars."""
        found = self.find(network.name)
        if found and not self._fits(found, network):
            if not self._remove_if_unused(found):
                raise errors.Busy(
                    f"the network {network.name} is in use with another egress", fix="Stop it first."
                )
            found = None
        found = found or self._create(network)
        for service in network.services:
            self._join_service(found, service)
        for sidecar in network.sidecars:
            with suppress(NotFound):  # it joins when it starts
                self._join_sidecar(found, sidecar)

    def join_as_sidecar(self, sidecar: str) -> None:
        """Join a container to every network that lists it as a sidecar."""
        for network in self.select({"label": [_SIDECAR_LABEL + sidecar]}):
            with suppress(NotFound):  # removed meanwhile
                self._join_sidecar(network, sidecar)

    def remove(self, labels: Mapping[str, str]) -> None:
        """Remove the networks with these labels that none of our containers uses."""
        for network in self.select(label_filter(labels)):
            self._remove_if_unused(network)

    def _fits(self, found: ExistingNetwork, wanted: Network) -> bool:
        return (found.is_internal, found.sidecars) == (wanted.egress != "open", set(wanted.sidecars))

    def _create(self, network: Network) -> ExistingNetwork:
        labels = {**network.labels, **{_SIDECAR_LABEL + sidecar: "" for sidecar in network.sidecars}}
        for subnet in islice(self._free_subnets(IPv4Network(network.pool)), _ATTEMPTS):
            try:
                return self._create_on(subnet, network, labels)
            except APIError as error:
                if not any(words in str(error.explanation) for words in _SUBNET_TAKEN):
                    raise
        raise _pool_exhausted(network.pool)

    def _create_on(self, subnet: IPv4Network, network: Network, labels: dict[str, str]) -> ExistingNetwork:
        is_closed = network.egress != "open"
        reply = self._api.create_network(
            network.name,
            driver="bridge",
            internal=is_closed,
            options=CLOSED_NETWORK_OPTIONS if is_closed else {},
            labels=labels,
            ipam=IPAMConfig(pool_configs=[IPAMPool(subnet=str(subnet))]),
            check_duplicate=True,
        )
        if is_closed and (warning := reply.get("Warning")):  # it has left an option out
            self._api.remove_network(reply["Id"])
            raise errors.Unsupported(
                "this engine cannot close a network",
                f"It says: {warning}",
                'Use Docker or Podman, or set [network] egress = "open".',
            )
        return ExistingNetwork(reply["Id"], network.name, is_closed, labels, (str(subnet),))

    def _free_subnets(self, pool: IPv4Network) -> Iterator[IPv4Network]:
        """Yield the pool's subnets that overlap no network of the engine or the host."""
        used = [ip_network(one, strict=False) for network in self.select({}) for one in network.subnets] + [
            ip_network(f"{address.address}/{address.netmask}", strict=False)
            for addresses in psutil.net_if_addrs().values()
            for address in addresses
            if address.family == socket.AF_INET and address.netmask
        ]
        count, size = 2 ** (SUBNET_PREFIX - pool.prefixlen), 2 ** (32 - SUBNET_PREFIX)
        first = random.randrange(count)  # so that parallel starts rarely want the same one
        for step in range(count):
            subnet = IPv4Network((int(pool.network_address) + (first + step) % count * size, SUBNET_PREFIX))
            if not any(other.version == 4 and subnet.overlaps(other) for other in used):
                yield subnet

    def _running_service(self, service: str) -> dict[str, Any]:
        """Inspect a container of `[network] services`. Refuse one that is stopped, or is an agent's."""
        try:
            found = self._api.inspect_container(service)
        except NotFound:
            found = None
        if found is None or not found["State"]["Running"]:
            raise errors.NotFound(
                f"the service '{service}' is not a running container",
                fix=f"Start it (docker start {service}), or take it out of [network] services.",
            )
        if STORE_LABEL in (found["Config"]["Labels"] or {}):
            raise errors.Conflict(
                f"the service '{service}' is another agent's container",
                "Profiles never share a network.",
                "Take it out of [network] services.",
            )
        return dict(found)

    def _join_service(self, network: ExistingNetwork, service: str) -> None:
        found = self._running_service(service)
        if network.name not in (joined := found["NetworkSettings"]["Networks"] or ()):
            self._connect(found["Id"], network, self._endpoint(network, service, [service]))
            if self._takes_default_route(network, list(joined)):
                log.warning(
                    "'%s' now reaches the outside through the network %s, which may drop its connections. "
                    "To avoid that, use Docker 28 or later, or give its own network a name that sorts first.",
                    *(service, network.name),
                )

    def _join_sidecar(self, network: ExistingNetwork, sidecar: str) -> None:
        found = self._api.inspect_container(sidecar)
        labels = found["Config"]["Labels"]
        if GUARD_LABEL in labels:  # its networks are its guard's
            found = self._api.inspect_container(labels[GUARD_LABEL])
        if network.name in (found["NetworkSettings"]["Networks"] or ()):
            return
        try:
            aliases = labels[ALIASES_LABEL].split()
            self._connect(found["Id"], network, self._endpoint(network, sidecar, aliases))
        except APIError as error:
            if "already" not in str(error.explanation):  # another process joined it meanwhile
                raise

    def _endpoint(self, network: ExistingNetwork, container: str, aliases: list[str]) -> dict[str, Any]:
        """Describe how a service or sidecar joins. From API 1.48, its default route stays where it was."""
        return {"Aliases": aliases, **({"GwPriority": -1} if self._has_route_priorities else {})}

    def _connect(self, container: str, network: ExistingNetwork, endpoint: dict[str, Any]) -> None:
        body = {"Container": container, "EndpointConfig": endpoint}  # the SDK knows no GwPriority
        self._api.call("POST", f"/v{self._api.api_version}/networks/{network.id}/connect", json=body)

    @property
    def _has_route_priorities(self) -> bool:
        return not version_lt(self._api.api_version, "1.48")

    def _takes_default_route(self, network: ExistingNetwork, others: list[str]) -> bool:
        """Tell whether joining this network moves the default route of a user's container to it.

        Without priorities, Docker routes a container through the first of its open networks by name.
        """
        is_first = bool(others) and network.name < min(others)
        is_a_users_route = is_first and not min(others).startswith("hermesctl-")
        return is_a_users_route and not network.is_internal and not self._has_route_priorities

    def _remove_if_unused(self, network: ExistingNetwork) -> bool:
        """Remove a network unless a container of ours, other than a sidecar, is on it. Tell if it is gone.

        Its services and sidecars are disconnected first.
        """
        with suppress(NotFound):
            members = self._api.containers(all=True, filters={"network": network.name})
            sidecars = {f"/{name}" for one in network.sidecars for name in (one, guard_name(one))}
            ours = (one for one in members if STORE_LABEL in (one["Labels"] or {}))
            if any(sidecars.isdisjoint(one["Names"]) for one in ours):
                return False
            for member in members:
                with suppress(APIError):
                    self._api.disconnect_container_from_network(member["Id"], network.id, force=True)
            self._api.remove_network(network.id)
        return True


def _existing(row: Mapping[str, Any]) -> ExistingNetwork:
    configs = (row.get("IPAM") or {}).get("Config") or ()
    subnets = tuple(config["Subnet"] for config in configs if config.get("Subnet"))
    return ExistingNetwork(row["Id"], row["Name"], row["Internal"], row["Labels"] or {}, subnets)


def _pool_exhausted(pool: str) -> errors.TooLarge:
    return errors.TooLarge(
        f"no subnet is free in {pool}",
        fix='Choose another range in settings.toml: [network] pool = "10.214.0.0/16"',
    )
