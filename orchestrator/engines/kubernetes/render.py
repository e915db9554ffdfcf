"""The objects around a pod, as manifests. Nothing here talks to a cluster."""

import base64
from collections.abc import Mapping, Sequence

from orchestrator.engines.kubernetes import pods
from orchestrator.engines.kubernetes.cluster import Cluster
from orchestrator.engines.kubernetes.naming import CLIENT, NAME, NETWORK, WORKLOAD, Manifest, metadata, slug
from orchestrator.engines.kubernetes.resources import manifest
from orchestrator.engines.spec import ContainerSpec, Network

DNS = [{"port": 53, "protocol": protocol} for protocol in ("UDP", "TCP")]
_LINK_LOCAL = "169.254.0.0/16"
"""Where clouds serve a node's own credentials."""


def workload(cluster: Cluster, spec: ContainerSpec, setting: pods.Setting, *, running: bool) -> Manifest:
    """A StatefulSet makes no new pod until the old one is known to be gone, and a Job makes none at all."""
    about = metadata(setting.workload, {**spec.labels, NAME: spec.name, WORKLOAD: setting.workload})
    template = pods.template(cluster, spec, setting)
    if not spec.lasting:
        job = {"suspend": not running, "backoffLimit": 0, "ttlSecondsAfterFinished": 0, "template": template}
        return manifest("Job", about, spec=job)
    stateful_set = {
        "replicas": int(running),
        "serviceName": setting.workload,
        "selector": {"matchLabels": {WORKLOAD: setting.workload}},
        "template": template,
    }
    return manifest("StatefulSet", about, spec=stateful_set)


def switch(found: Manifest, *, on: bool) -> Manifest:
    """The change that gives a workload its pod, or takes it away."""
    return {"spec": {"suspend": not on} if found["kind"] == "Job" else {"replicas": int(on)}}


def volume_claim(cluster: Cluster, spec: ContainerSpec, labels: Mapping[str, str]) -> Manifest:
    claim = {
        "accessModes": [cluster.access_mode],
        "resources": {"requests": {"storage": str(cluster.volume_size)}},
        **({"storageClassName": cluster.storage_class} if cluster.storage_class else {}),
    }
    return manifest("PersistentVolumeClaim", metadata(slug(spec.name), labels), spec=claim)


def secret(name: str, files: Mapping[str, bytes]) -> Manifest:
    data = {file: base64.b64encode(content).decode() for file, content in files.items()}
    return manifest("Secret", {"name": name}, data=data, immutable=True)


def service(name: str, port: int) -> Manifest:
    ports = [{"name": "api", "port": port, "targetPort": "api"}]
    return manifest("Service", {"name": name}, spec={"selector": {WORKLOAD: name}, "ports": ports})


def policy(network: Network, services: Sequence[Mapping[str, str]] = ()) -> Manifest:
    """`services` are the labels by which each of the network's services selects its pods."""
    egress: list[Manifest] = [{"to": [{"podSelector": {"matchLabels": dict(one)}}]} for one in services]
    if network.egress == "open":
        outside = [
            {"ipBlock": {"cidr": "0.0.0.0/0", "except": [_LINK_LOCAL]}},
            {"ipBlock": {"cidr": "2000::/3"}},
        ]
        egress += [{"to": [*outside, {"namespaceSelector": {}}]}, {"ports": DNS}]
    rules = {
        "podSelector": {"matchLabels": {NETWORK: slug(network.name)}},
        "policyTypes": ["Ingress", "Egress"],
        "ingress": [
            {"from": [{"podSelector": {"matchLabels": {CLIENT: "true"}}}], "ports": [{"port": "api"}]}
        ],
        "egress": egress,
    }
    return manifest("NetworkPolicy", metadata(slug(network.name), network.labels), spec=rules)


def offline_policy(workload: str) -> Manifest:
    return policy(Network(workload, {}, "none", pool=""))
