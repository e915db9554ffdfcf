"""Private networks on a cluster. Each is a NetworkPolicy, and its services are Services of the namespace."""

from collections.abc import Mapping

from orchestrator.engines.kubernetes import render, sidecars
from orchestrator.engines.kubernetes.api import Api
from orchestrator.engines.kubernetes.objects import NETWORK, Manifest, selector
from orchestrator.engines.spec import Network
from orchestrator.errors import NotFound


def prepare(api: Api, network: Network) -> None:
    selectors = [service["spec"].get("selector") for service in _services(api, network)]
    api.put(render.network_policy(network, [one for one in selectors if one]))
    for policy in sidecars.policies(network):
        api.put(policy)


def service_addresses(api: Api, network: Network | None) -> dict[str, str]:
    """Return the address of each of the network's services and openings, for a pod's hosts file.

    A closed network has no DNS, since a query can carry data out.
    """
    found = {one["metadata"]["name"]: one["spec"].get("clusterIP") for one in _services(api, network)}
    if network and network.guard and network.egress == "none":
        for host, _ in network.guard.openings:
            found[host] = min(render.pinned_addresses(host), key=lambda one: ":" in one, default=None)
    return {name: address for name, address in found.items() if address not in (None, "", "None", name)}


def remove(api: Api, labels: Mapping[str, str]) -> None:
    """Remove the policies with these labels whose pods have ended. A pod with no policy is open to all."""
    for policy in api.select("NetworkPolicy", selector(labels)):
        pods = api.select("Pod", selector({NETWORK: policy["metadata"]["name"]}))
        if all(pod["status"].get("phase") in ("Succeeded", "Failed") for pod in pods):
            api.delete(policy)


def _services(api: Api, network: Network | None) -> list[Manifest]:
    found = []
    for name in network.services if network else ():
        if not (service := api.get("Service", name)):
            raise NotFound(
                f"there is no Service named {name} in the namespace {api.namespace}",
                fix="Make it, or take it out of [network] services.",
            )
        found.append(service)
    return found
