"""Decides what each task reaches, and gives every subagent a network that it shares with no other."""

import threading
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from itertools import count
from typing import NamedTuple
from urllib.parse import urlsplit

from orchestrator.engines.kubernetes.cluster import no_sidecars
from orchestrator.engines.spec import Guard, Network, proxy_name
from orchestrator.gateways.egress import (
    connect_network,
    internet_guard,
    may_reach,
    private_network,
    proxy_spec,
    proxy_variables,
)
from orchestrator.relay.localhost import as_seen_from_a_container
from orchestrator.runs.inputs.inherit import InheritedConfig
from orchestrator.runs.run_relay import relay_of
from orchestrator.runs.spec import Task
from orchestrator.runtime import Runtime
from orchestrator.store.settings import NetworkSettings
from orchestrator.store.store import Store


class Reach(NamedTuple):
    """What one task reaches."""

    granted: NetworkSettings
    """What the user gave it besides its model."""
    settings: NetworkSettings
    """The same, with the hosts of a model that the relay does not serve."""

    @property
    def is_model_only(self) -> bool:
        return self.granted.egress == "none" and not self.granted.services


def reach_of(task: Task, inherited: InheritedConfig) -> Reach:
    """Decide what a task reaches. Only a model that its profile could reach itself is added to its grant."""
    profile = inherited.network
    if task.network == "profile":
        return Reach(profile, profile)
    listed = task.network if isinstance(task.network, tuple) else ()
    model = tuple(
        host for host in inherited.model_hosts if profile.has_route_out or may_reach(profile, f"//{host}")
    )
    return Reach(_only(profile, listed), _only(profile, (*listed, *map(_from_a_container, model))))


def _only(profile: NetworkSettings, names: tuple[str, ...]) -> NetworkSettings:
    services = tuple(service for service in profile.services if service.lower() in names)
    hosts = tuple(dict.fromkeys(name for name in names if name not in map(str.lower, services)))
    return profile.model_copy(update={"egress": hosts or "none", "services": services})


def _from_a_container(host: str) -> str:
    url = f"//[{host}]" if ":" in host else f"//{host}"
    return urlsplit(as_seen_from_a_container(url)).hostname or host


class TaskNetworks:
    """Lends a run's networks, each to one container at a time. There are only as many as are used at once."""

    def __init__(self, store: Store, runtime: Runtime, run_id: str, labels: Mapping[str, str]) -> None:
        self._store, self._runtime, self._run_id, self._labels = store, runtime, run_id, labels
        self._free: dict[object, list[Network]] = defaultdict(list)
        self._lent: dict[str, object] = {}
        self._numbers = count(1)
        self._lock = threading.Lock()

    def borrow(self, inherited: InheritedConfig, reach: Reach) -> Network:
        """Return a network that is ready, with its sidecars, and that no other subagent is on."""
        kind = (inherited.profile.name, repr(reach))
        with self._lock:
            network = self._free[kind].pop() if self._free[kind] else self._connect(inherited, reach)
            self._lent[network.name] = kind
            return network

    def give_back(self, network: Network) -> None:
        """Take a network back, once its container is gone."""
        with self._lock:
            if kind := self._lent.pop(network.name, None):
                self._free[kind].append(network)

    def proxy_variables(self, reach: Reach) -> dict[str, str]:
        return {} if self._runtime.is_remote else proxy_variables(reach.settings)

    def _connect(self, inherited: InheritedConfig, reach: Reach) -> Network:
        store, runtime, profile, settings = self._store, self._runtime, inherited.profile, reach.settings
        name = f"hermesctl-{self._run_id}.{profile.name}.{next(self._numbers)}"
        relay = relay_of(runtime, self._run_id, profile) if inherited.route else None
        granted = settings.model_copy(update={"egress": reach.granted.egress})
        model_url = profile.given_model_url if reach.granted is inherited.network or not relay else ""
        network = private_network(
            name, self._labels, granted if settings.is_internet else settings, relay, model_url
        )
        proxy = None
        if settings.is_allow_list and runtime.is_remote:
            network = _by_address(network, settings)
        elif settings.is_allow_list:
            user = runtime.engine.info().user
            proxy = proxy_spec(profile, network, settings, user, _guard_for_proxy(inherited, reach))
        route = None if runtime.is_remote else inherited.route  # there the run starts its own relay
        connect_network(store, runtime, profile, network, route, proxy)
        return network


def _guard_for_proxy(inherited: InheritedConfig, reach: Reach) -> Guard | None:
    """Hold the way to a model to its profile's rule, since the profile's agent may have chosen its host."""
    profile = inherited.network
    if not profile.is_internet or reach.settings.egress == reach.granted.egress:
        return None
    return internet_guard((*profile.hosts, *reach.granted.hosts), [inherited.profile.given_model_url])


def _by_address(network: Network, settings: NetworkSettings) -> Network:
    """Allow a list's hosts on a cluster, which has no proxy, by the addresses that they have now."""
    if any(entry.startswith("*.") for entry in settings.hosts):
        raise no_sidecars()
    sidecars = tuple(name for name in network.sidecars if name != proxy_name(network.name))
    return replace(network, sidecars=sidecars, guard=internet_guard(settings.hosts, ()))
