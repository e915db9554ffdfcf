"""Readies a private network together with its gates: the relay, and the proxy of an allow-list."""

from orchestrator.engines.spec import ContainerSpec, Network
from orchestrator.fleet import grants
from orchestrator.fleet.proxy import ensure_proxy
from orchestrator.fleet.relay import ensure_relay
from orchestrator.profiles.keyring import Route
from orchestrator.profiles.profile import Profile
from orchestrator.profiles.store import Store


def connect(
    store: Store, profile: Profile, network: Network, route: Route | None, proxy: ContainerSpec | None
) -> None:
    if route:
        grants.publish_budget(store, profile)
        ensure_relay(store)
    if proxy:
        ensure_proxy(store, proxy)
    store.engine.prepare_network(network)
