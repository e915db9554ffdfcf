"""Sidecars on a cluster. Each is a pod of its own, since the containers of one pod share a network policy.

A pod finds its sidecars in its hosts file, so they must run before it starts.
"""

from collections.abc import Iterator
from dataclasses import replace

from orchestrator.engines.kubernetes import workloads
from orchestrator.engines.kubernetes.api import Api
from orchestrator.engines.kubernetes.objects import NETWORK, Manifest, labels_of, metadata, new_manifest, slug
from orchestrator.engines.spec import ContainerSpec, Network
from orchestrator.errors import HermesError

_SIDECAR, _ALIASES = "hermesctl.sidecar", "hermesctl.aliases"


def labelled(spec: ContainerSpec) -> ContainerSpec:
    """Return a spec with the labels by which policies and other pods find it, if it is a sidecar's."""
    labels = {_SIDECAR: spec.name, _ALIASES: " ".join(spec.aliases)} if spec.aliases else {}
    return replace(spec, labels={**spec.labels, **labels})


def policies(network: Network) -> Iterator[Manifest]:
    """Yield what lets a network's pods connect to its sidecars. It adds to the policies of both ends."""
    members = {"matchLabels": {NETWORK: slug(network.name)}}
    for name in network.sidecars:
        sidecar = {"matchLabels": {_SIDECAR: slug(name)}}
        for kind, own, way, peer in (
            ("Egress", members, "to", sidecar),
            ("Ingress", sidecar, "from", members),
        ):
            rules = {
                "podSelector": own,
                "policyTypes": [kind],
                kind.lower(): [{way: [{"podSelector": peer}]}],
            }
            about = metadata(slug(f"{network.name}.{way}.{name}"), network.labels)
            yield new_manifest("NetworkPolicy", about, spec=rules)


def addresses(api: Api, network: Network | None) -> dict[str, str]:
    """Return the address for each alias of a network's sidecars."""
    hosts: dict[str, str] = {}
    for name in network.sidecars if network else ():
        found = workloads.find(api, name)
        if not (found and found.pod and (address := found.pod["status"].get("podIP"))):
            raise HermesError(f"{name} is not running", fix="Try again.")
        hosts |= dict.fromkeys(labels_of(found.manifest)[_ALIASES].split(), address)
    return hosts
