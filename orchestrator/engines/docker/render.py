"""Translates a container spec into a request for Docker's API."""

import json
import math
from collections.abc import Mapping
from typing import Any

from orchestrator.engines.docker.guard import once_guarded
from orchestrator.engines.spec import (
    GUARD,
    GUARD_LABEL,
    HOST_ALIAS,
    ROLE_LABEL,
    STOP_SECONDS,
    ContainerSpec,
    EngineInfo,
    Mount,
    Network,
    Port,
    Resources,
    guard_name,
)

HEALTH_INTERVAL_SECONDS = 15
LOG_ROTATION = {"max-size": "10m", "max-file": "3"}
ALIASES_LABEL = "hermesctl.aliases"
SOURCES_LABEL = "hermesctl.sources"
FORWARDER_SUFFIX = ".door"
FORWARDER = "door"
AGENT_ALIAS = "hermesctl-agent"
CLOSED_NETWORK_OPTIONS = {"com.docker.network.bridge.inhibit_ipv4": "true"}
"""With no address on the bridge, the host's own services are out of reach too."""
_NANO = 10**9


def port_forwarder(spec: ContainerSpec) -> ContainerSpec | None:
    """Return the container that publishes a closed network's port, if the spec needs one.

    An internal network publishes nothing, so the forwarder is on both that network and an open one.
    """
    if spec.port is None or spec.network is None or spec.network.egress == "open":
        return None
    inner = spec.port.container
    return ContainerSpec(
        name=spec.name + FORWARDER_SUFFIX,
        image=spec.port.forwarder_image,
        command=("socat", "-t", "600", f"TCP-LISTEN:{inner},fork,reuseaddr", f"TCP:{AGENT_ALIAS}:{inner}"),
        user=spec.user,
        resources=Resources(memory=64 * 2**20, cpus=1, pids=128),
        labels={**spec.network.labels, ROLE_LABEL: FORWARDER},
        network=Network(spec.network.name + FORWARDER_SUFFIX, spec.network.labels, "open", spec.network.pool),
        port=spec.port,
        restart=spec.restart,
    )


def create_request(spec: ContainerSpec, engine_info: EngineInfo, *, attached: bool = False) -> dict[str, Any]:
    """Return the body of the request that creates the container."""
    is_guarded = bool(spec.network and spec.network.guard)
    published = None if is_guarded or port_forwarder(spec) else spec.port
    request: dict[str, Any] = {
        "Image": spec.image,
        "Entrypoint": [""],
        "Cmd": list(once_guarded(spec.command) if is_guarded else spec.command),
        "User": spec.user,
        "WorkingDir": spec.workdir,
        "Env": [f"{name}={value}" for name, value in spec.env.items()],
        "Labels": _labels(spec, engine_info),
        "StopTimeout": STOP_SECONDS,
        "Healthcheck": _health_check(spec.health_check),
        "ExposedPorts": {f"{published.container}/tcp": {}} if published else {},
        **dict.fromkeys(("OpenStdin", "StdinOnce", "AttachStdin", "AttachStdout", "AttachStderr"), attached),
        "HostConfig": {
            "ReadonlyRootfs": True,
            "CapDrop": ["ALL"],
            **({"CapAdd": ["NET_ADMIN"]} if spec.labels.get(ROLE_LABEL) == GUARD else {}),
            "Init": True,
            "Memory": spec.resources.memory,
            "MemorySwap": spec.resources.memory,
            "NanoCpus": math.ceil(min(spec.resources.cpus, engine_info.cpus) * _NANO),
            "PidsLimit": spec.resources.pids,
            "AutoRemove": not spec.restart,
            "RestartPolicy": {"Name": "unless-stopped" if spec.restart else "no"},
            # An attached container's output is ours to read, and may hold a user's files.
            "LogConfig": {"Type": "none"} if attached else {"Type": "json-file", "Config": LOG_ROTATION},
            "Tmpfs": {path: _tmpfs_options(path, spec.user) for path in spec.in_memory},
            **_storage(spec, engine_info),
            **_networking(spec.network, published),
        },
    }
    if spec.network and port_forwarder(spec):
        request["NetworkingConfig"] = {"EndpointsConfig": {spec.network.name: {"Aliases": [AGENT_ALIAS]}}}
    return request


def _labels(spec: ContainerSpec, engine_info: EngineInfo) -> dict[str, str]:
    labels = dict(spec.labels)
    if spec.network and spec.network.guard:
        labels[GUARD_LABEL] = guard_name(spec.network.name)
    if spec.aliases:
        labels[ALIASES_LABEL] = " ".join(spec.aliases)
    if spec.mounts and engine_info.in_vm:  # such an engine may report paths of its own
        labels[SOURCES_LABEL] = json.dumps({str(one.target): str(one.source) for one in spec.mounts})
    return labels


def _tmpfs_options(path: str, user: str) -> str:
    """Open only /tmp to all users. Newer agents refuse a data directory that others can write."""
    uid, _, gid = user.partition(":")
    access = "mode=1777" if path == "/tmp" else f"mode=700,uid={uid},gid={gid or uid}"
    return f"rw,exec,nosuid,nodev,{access}"


def _health_check(command: tuple[str, ...]) -> dict[str, Any]:
    if not command:
        return {"Test": ["NONE"]}
    return {
        "Test": ["CMD", *command],
        "Interval": HEALTH_INTERVAL_SECONDS * _NANO,
        "Timeout": 10 * _NANO,
        "StartPeriod": 120 * _NANO,
        "Retries": 3,
    }


def _storage(spec: ContainerSpec, engine_info: EngineInfo) -> dict[str, Any]:
    """Return the mount and security options.

    Under SELinux our folders get a private label. A user's folder is never relabelled, so a container that
    mounts one runs without SELinux confinement, as do all on an engine in a VM.
    """
    can_relabel = engine_info.selinux and not engine_info.in_vm  # a folder shared with a VM takes no label
    confined = can_relabel and all(mount.owned for mount in spec.mounts)
    # Only the older Binds syntax can relabel. It also creates a missing source, which Mounts refuses.
    relabelled, plain = (spec.mounts, ()) if confined else ((), spec.mounts)
    return {
        "SecurityOpt": [
            "no-new-privileges",
            *(["label=disable"] if engine_info.selinux and not confined else []),
        ],
        "VolumesFrom": [f"{spec.reads_from}:ro"] if spec.reads_from else [],
        "Binds": [f"{one.source}:{one.target}:{'rw' if one.writable else 'ro'},Z" for one in relabelled],
        "Mounts": [*map(_bind, plain), *(_volume(target, spec.labels) for target in spec.on_disk)],
    }


def _volume(target: str, labels: Mapping[str, str]) -> dict[str, Any]:
    return {"Type": "volume", "Target": target, "VolumeOptions": {"Labels": dict(labels)}}


def _bind(mount: Mount) -> dict[str, Any]:
    return {
        "Type": "bind",
        "Source": str(mount.source),
        "Target": str(mount.target),
        "ReadOnly": not mount.writable,
        # A file system mounted below a read-only bind would stay writable.
        "BindOptions": {"NonRecursive": not mount.writable},
    }


def _networking(network: Network | None, port: Port | None) -> dict[str, Any]:
    if network is None:
        return {"NetworkMode": "none"}
    if network.guard:
        return {"NetworkMode": f"container:{guard_name(network.name)}"}
    options: dict[str, Any] = {"NetworkMode": network.name, "Sysctls": {"net.ipv4.ip_forward": "0"}}
    if network.egress == "open":
        options["ExtraHosts"] = [f"{HOST_ALIAS}:host-gateway"]
    else:
        # Older engines forward an internal network's DNS queries to the host's resolver.
        options["Dns"] = ["127.0.0.1"]
        options["ExtraHosts"] = [f"{host}:127.0.0.1" for host in network.blocked_hosts]
    if port:
        options["PortBindings"] = {
            f"{port.container}/tcp": [{"HostIp": "127.0.0.1", "HostPort": str(port.host)}]
        }
    return options
