"""Translates a container spec into manifests: a pod, and the objects around it.

Every pod meets the restricted pod security standard. Nothing here talks to a cluster.
"""

import base64
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from ipaddress import ip_network

from orchestrator.engines.addresses import NOT_PUBLIC_V4, PUBLIC_V6, TUNNELS_V6, addresses_of
from orchestrator.engines.kubernetes.cluster import Cluster, no_host_folders, no_sidecars
from orchestrator.engines.kubernetes.objects import (
    CLIENT,
    NAME,
    NETWORK,
    WORKLOAD,
    Manifest,
    metadata,
    new_manifest,
    slug,
)
from orchestrator.engines.spec import (
    HOST_ALIAS,
    ROLE_LABEL,
    STOP_SECONDS,
    STORE_LABEL,
    ContainerSpec,
    Mount,
    Network,
)
from orchestrator.errors import HermesError

MAIN, FILLER = "main", "filler"
VOLUME = "/volume"
DISK_PREFIX = "disk-"
_REQUESTS = {"memory": 256 * 2**20, "millicpus": 50}
# What a pod's own command prints is kept in the node's log, and could hold a user's files. So an
# attached command comes by exec, and the pod only waits for it to come and to end.
_WAITER = """trap exit TERM
waited=0
until [ -s "$0" ]; do [ $((waited += 1)) -lt 1200 ] || exit 1; sleep 0.1 & wait $!; done
read -r pid <"$0"
while [ -e "/proc/$pid" ]; do sleep 0.5 & wait $!; done
exit 0"""

DNS = [{"port": 53, "protocol": protocol} for protocol in ("UDP", "TCP")]
_LINK_LOCAL = "169.254.0.0/16"
"""Where clouds serve a node's own credentials."""
_NODE_LOCAL_DNS = "169.254.20.10/32"


@dataclass(frozen=True)
class PodOptions:
    """What a pod needs that its spec does not say."""

    workload: str
    attached: bool = False
    whole_volume: bool = False
    """It sees the profile's volume at VOLUME, in place of its folders."""
    hosts: dict[str, str] = field(default_factory=dict)
    copied: Sequence[str] = ()
    """Folders that FILLER writes first, and MAIN can only read."""


def pid_file(container: str) -> str:
    return f"/dev/shm/.attached-{container}"


def volume_mounts(spec: ContainerSpec) -> list[Mount]:
    """Pick those of a spec's mounts that are kept on the profile's volume: our own, writable ones."""
    return [mount for mount in spec.mounts if mount.owned and mount.writable]


def secret_mount(spec: ContainerSpec) -> Mount | None:
    """Return the mount whose files come from the workload's Secret, if any."""
    return next((mount for mount in spec.mounts if mount.owned and not mount.writable), None)


def check_spec(spec: ContainerSpec) -> None:
    """Refuse host folders, and sidecars for what restarts, since a pod learns their addresses only once."""
    for mount in spec.mounts:
        if not mount.owned:
            raise no_host_folders(mount.source)
    if spec.restart and (spec.aliases or (spec.network and spec.network.sidecars)):
        raise no_sidecars()


def pod_template(cluster: Cluster, spec: ContainerSpec, options: PodOptions) -> Manifest:
    volumes, mounts = _storage(spec, options)
    user, _, group = spec.user.partition(":")
    if not (user.isdigit() and group.isdigit()):
        raise HermesError(f"a pod cannot run as {spec.user!r}", fix="Give it a uid:gid in numbers.")
    network = spec.network.name if spec.network else options.workload
    labels = metadata("", {**spec.labels, WORKLOAD: options.workload, NETWORK: network})["labels"]
    pod: Manifest = {
        "restartPolicy": "Always" if spec.restart else "Never",
        "terminationGracePeriodSeconds": STOP_SECONDS if spec.restart else 1,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        # The pod's pause process is then the init. The waiter is an init itself.
        "shareProcessNamespace": not options.attached,
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": int(user),
            "runAsGroup": int(group),
            "fsGroup": int(group),
            "fsGroupChangePolicy": "OnRootMismatch",
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "topologySpreadConstraints": [_spread(labels, by_role=not volume_mounts(spec))],
        "containers": [_container(cluster, spec, MAIN, mounts, waits=options.attached)],
        "volumes": volumes,
    }
    if options.hosts:
        pod["hostAliases"] = [{"ip": ip, "hostnames": [name]} for name, ip in options.hosts.items()]
    if options.copied:
        writable = [{**one, "readOnly": False} for one in mounts if one["mountPath"] in options.copied]
        pod["initContainers"] = [_container(cluster, spec, FILLER, writable, waits=True)]
    return {"metadata": {"labels": labels}, "spec": pod}


def workload_manifest(
    cluster: Cluster, spec: ContainerSpec, options: PodOptions, *, running: bool
) -> Manifest:
    """Return a StatefulSet for a container that restarts, or else a Job.

    Neither runs two pods at once: a StatefulSet waits until the old one is known to be gone, and the Job
    never makes a second.
    """
    about = metadata(options.workload, {**spec.labels, NAME: spec.name, WORKLOAD: options.workload})
    template = pod_template(cluster, spec, options)
    if not spec.restart:
        job = {"suspend": not running, "backoffLimit": 0, "ttlSecondsAfterFinished": 0, "template": template}
        return new_manifest("Job", about, spec=job)
    stateful_set = {
        "replicas": int(running),
        "serviceName": options.workload,
        "selector": {"matchLabels": {WORKLOAD: options.workload}},
        "template": template,
    }
    return new_manifest("StatefulSet", about, spec=stateful_set)


def switch_manifest(found: Manifest, *, on: bool) -> Manifest:
    """Return the patch that gives a workload its pod, or takes it away."""
    return {"spec": {"suspend": not on} if found["kind"] == "Job" else {"replicas": int(on)}}


def volume_claim(cluster: Cluster, spec: ContainerSpec, labels: Mapping[str, str]) -> Manifest:
    claim = {
        "accessModes": [cluster.access_mode],
        "resources": {"requests": {"storage": str(cluster.volume_size)}},
        **({"storageClassName": cluster.storage_class} if cluster.storage_class else {}),
    }
    return new_manifest("PersistentVolumeClaim", metadata(slug(spec.name), labels), spec=claim)


def secret_manifest(name: str, files: Mapping[str, bytes]) -> Manifest:
    data = {file: base64.b64encode(content).decode() for file, content in files.items()}
    return new_manifest("Secret", {"name": name}, data=data, immutable=True)


def service_manifest(name: str, port: int) -> Manifest:
    ports = [{"name": "api", "port": port, "targetPort": "api"}]
    return new_manifest("Service", {"name": name}, spec={"selector": {WORKLOAD: name}, "ports": ports})


def network_policy(network: Network, services: Sequence[Mapping[str, str]] = ()) -> Manifest:
    """Return a network's policy. `services` holds the pod selector of each of its services."""
    egress: list[Manifest] = [{"to": [{"podSelector": {"matchLabels": dict(one)}}]} for one in services]
    for host, port in network.guard.openings if network.guard else ():
        if blocks := [{"ipBlock": {"cidr": str(ip_network(one))}} for one in pinned_addresses(host)]:
            egress.append({"to": blocks, **({"ports": [{"port": port, "protocol": "TCP"}]} if port else {})})
    if network.egress == "open" and network.guard:
        public = [
            {"ipBlock": {"cidr": "0.0.0.0/0", "except": list(NOT_PUBLIC_V4)}},
            {"ipBlock": {"cidr": PUBLIC_V6, "except": list(TUNNELS_V6)}},
        ]
        resolvers = [{"namespaceSelector": {}}, {"ipBlock": {"cidr": _NODE_LOCAL_DNS}}]
        egress += [{"to": public}, {"to": resolvers, "ports": DNS}]
    elif network.egress == "open":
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
    return new_manifest("NetworkPolicy", metadata(slug(network.name), network.labels), spec=rules)


@cache
def pinned_addresses(host: str) -> list[str]:
    """Return a host's addresses as this machine first saw them. A policy knows no names."""
    return [] if host == HOST_ALIAS else addresses_of(host)


def offline_policy(workload: str) -> Manifest:
    """Return the policy for a workload that has no network."""
    return network_policy(Network(workload, {}, "none", pool=""))


def _container(
    cluster: Cluster, spec: ContainerSpec, name: str, mounts: list[Manifest], *, waits: bool
) -> Manifest:
    memory, millicpus = spec.resources.memory, math.ceil(spec.resources.cpus * 1000)
    container: Manifest = {
        "name": name,
        "image": cluster.image_for(spec.image),
        "command": _literal(("sh", "-c", _WAITER, pid_file(name)) if waits else spec.command),
        "env": [{"name": key, "value": _literal([value])[0]} for key, value in spec.env.items()],
        "workingDir": spec.workdir,
        "resources": {
            "requests": {
                "memory": str(min(memory, _REQUESTS["memory"])),
                "cpu": f"{min(millicpus, _REQUESTS['millicpus'])}m",
            },
            "limits": {"memory": str(memory), "cpu": f"{millicpus}m"},
        },
        "securityContext": {
            "readOnlyRootFilesystem": True,
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
        },
        "volumeMounts": mounts,
    }
    if spec.port:
        container["ports"] = [{"name": "api", "containerPort": spec.port.container}]
        container["readinessProbe"] = {"tcpSocket": {"port": "api"}, "periodSeconds": 3}
    return container


def _literal(words: Sequence[str]) -> list[str]:
    """Escape each $. Kubernetes expands $(NAME) in commands and variables, and reads $$ as $."""
    return [word.replace("$", "$$") for word in words]


def _spread(labels: dict[str, str], *, by_role: bool) -> Manifest:
    """Return the constraint that spreads a store's pods over the nodes.

    A volume may be bound to the node of the first pod that has it, so pods with a volume are spread
    regardless of their role.
    """
    alike = {key: labels[key] for key in (STORE_LABEL, *[ROLE_LABEL] * by_role) if key in labels}
    return {
        "maxSkew": 1,
        "topologyKey": "kubernetes.io/hostname",
        "whenUnsatisfiable": "ScheduleAnyway",
        "labelSelector": {"matchLabels": alike},
    }


def _storage(spec: ContainerSpec, options: PodOptions) -> tuple[list[Manifest], list[Manifest]]:
    volumes: list[Manifest] = []
    mounts: list[Manifest] = []

    def add(name: str, source: Manifest, *targets: Manifest) -> None:
        volumes.append({"name": name, **source})
        mounts.extend({"name": name, **target} for target in targets)

    if kept := volume_mounts(spec):
        folders = [{"mountPath": str(mount.target), "subPath": mount.source.name} for mount in kept]
        claim = {"persistentVolumeClaim": {"claimName": slug(spec.name)}}
        add("volume", claim, *([{"mountPath": VOLUME}] if options.whole_volume else folders))
    if given := secret_mount(spec):
        secret = {"secret": {"secretName": options.workload, "defaultMode": 0o440}}
        add("given", secret, {"mountPath": str(given.target), "readOnly": True})
    for number, path in enumerate(spec.in_memory):
        add(f"memory-{number}", {"emptyDir": {"medium": "Memory"}}, {"mountPath": path})
    for number, path in enumerate(spec.on_disk):
        add(f"{DISK_PREFIX}{number}", {"emptyDir": {}}, {"mountPath": path})
    for number, path in enumerate(options.copied):
        add(f"borrowed-{number}", {"emptyDir": {}}, {"mountPath": path, "readOnly": True})
    return volumes, mounts
