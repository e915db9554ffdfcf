"""The Engine protocol, implemented on Podman."""

import json
import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from docker.errors import APIError

from orchestrator.engines.docker import render
from orchestrator.engines.docker.connection import Client
from orchestrator.engines.docker.engine import DockerEngine, is_in_vm
from orchestrator.engines.podman.networks import LIBPOD, PodmanNetworks, fixed_at
from orchestrator.engines.spec import PODMAN, ROLE_LABEL, ContainerSpec, EngineInfo, Network
from orchestrator.errors import Unsupported

log = logging.getLogger(__name__)

_LIMITS = {"memory": ("Memory", "MemorySwap"), "cpu": ("NanoCpus",), "pids": ("PidsLimit",)}
"""The limits that each cgroup controller enforces. Without one, Docker skips its limits and Podman fails."""
_SLOW_STORAGE = (
    "Podman's storage driver is vfs, which copies the whole image for every container and can stall it for "
    "minutes. Run `podman system reset`, which deletes all its containers and images, and then set [storage] "
    'driver = "overlay" in ~/.config/containers/storage.conf.'
)


class PodmanEngine(DockerEngine):
    _networks = PodmanNetworks

    @cached_property
    def _description(self) -> dict[str, Any]:
        """The answer of Podman's own `info`. In 4.3 the Docker-compatible one omits rootless and SELinux."""
        with self._connection.to("describe itself") as api:
            return dict(api.call("GET", f"{LIBPOD}/info").json())

    def info(self) -> EngineInfo:
        host = self._description["host"]
        return EngineInfo(
            user="0:0" if host["security"]["rootless"] else f"{os.getuid()}:{os.getgid()}",
            in_vm=is_in_vm(host["kernel"]),
            selinux=host["security"]["selinuxEnabled"],
            cpus=host["cpus"],
            architecture=host["arch"],
            has_cgroups="memory" in _controllers(host),
            id=f"podman:{self._description['store']['graphRoot']}",  # it makes up an ID for every answer
            product=PODMAN,
            version=self._description["version"]["Version"],
        )

    def _request(self, spec: ContainerSpec, *, attached: bool) -> dict[str, Any]:
        _check_paths(spec)
        if self._description["store"]["graphDriverName"] == "vfs":
            self._warn_once(_SLOW_STORAGE)
        request = render.create_request(spec, self.info(), attached=attached)
        del request["Healthcheck"]  # it needs systemd, and 4.3 splits the command at every space
        host = request["HostConfig"]
        host["Tmpfs"] = {path: _tmpfs_options(options) for path, options in host["Tmpfs"].items()}
        if spec.restart:
            host["RestartPolicy"] = {"Name": "always"}  # before 5.8, no other comes back after a reboot
        for mount in host["Mounts"]:
            if not mount.get("ReadOnly"):
                mount.pop("BindOptions", None)  # 4.3 takes even "NonRecursive": false for true
        self._drop_unenforced_limits(host)
        if spec.network and not spec.network.guard:
            self._set_hosts(request, spec.network)
        return request

    @contextmanager
    def _builder(self, name: str, guard: str | None) -> Iterator[Client]:
        """Put a build in its guard's namespace by Podman's own parameters, as it ignores Docker's."""
        with self._connection.to(f"build {name}"), closing(self._connection.own_client()) as api:
            if guard:
                found = api.inspect_container(guard)
                namespace = {"Name": "network", "Path": f"/proc/{found['State']['Pid']}/ns/net"}
                servers = [one["Gateway"] for one in found["NetworkSettings"]["Networks"].values()]
                api.params = {"nsoptions": json.dumps([namespace]), "dnsservers": json.dumps(servers)}
            yield api

    def _drop_unenforced_limits(self, host: dict[str, Any]) -> None:
        for controller in _LIMITS.keys() - _controllers(self._description["host"]):
            for limit in _LIMITS[controller]:
                del host[limit]
            if self.info().has_cgroups:  # otherwise `doctor` says that no limit is kept
                self._warn_once(f"Podman has no {controller} controller, so that limit is not kept")

    def _set_hosts(self, request: dict[str, Any], network: Network) -> None:
        """Fill /etc/hosts, as a closed network has no DNS server. Podman itself adds the host's name.

        On a closed network, also give the agent its fixed address and turn IPv6 off.
        """
        host, served, is_closed = request["HostConfig"], network.name, network.egress != "open"
        if request["Labels"].get(ROLE_LABEL) == render.FORWARDER:
            served = served.removesuffix(render.FORWARDER_SUFFIX)
        with self._connection.to(f"inspect the network {served}") as api:
            hosts = PodmanNetworks(api).hosts(served)
        blocked = host["ExtraHosts"] if is_closed else []
        host["ExtraHosts"] = [*(f"{name}:{address}" for name, address in hosts.items()), *blocked]
        if "NetworkingConfig" in request and hosts:
            request["NetworkingConfig"] = {"EndpointsConfig": {served: fixed_at(hosts[render.AGENT_ALIAS])}}
        if is_closed and (self.info().in_vm or Path("/proc/sys/net/ipv6").exists()):
            host["Sysctls"]["net.ipv6.conf.all.disable_ipv6"] = "1"  # the bridge has a link-local address

    def _stop(self, api: Client, container: str, grace: int) -> None:
        """Stop it even with no grace, since a forced removal would wait for it to end by itself."""
        with suppress(APIError):
            api.stop(container, timeout=grace)


def _controllers(host: Mapping[str, Any]) -> set[str]:
    """Return the cgroup controllers that Podman may use. It lists those of cgroup v1 even when it may not."""
    is_refused = host["security"]["rootless"] and host["cgroupVersion"] == "v1"
    return set() if is_refused else set(host["cgroupControllers"] or ())


def _tmpfs_options(dockers: str) -> str:
    """Convert Docker's tmpfs options. Podman takes U for uid= and gid=, and must not copy from the image."""
    kept = [option for option in dockers.split(",") if not option.startswith(("uid=", "gid="))]
    return ",".join([*kept, "U", "notmpcopyup"])


def _check_paths(spec: ContainerSpec) -> None:
    """Refuse a path that Podman would read as mount options, which it joins with commas and parses again."""
    for path in (str(path) for mount in spec.mounts for path in (mount.source, mount.target)):
        if set(path) & set(',"\n'):
            raise Unsupported(
                f"Podman cannot mount {path}",
                "The path holds a comma, a double quote or a line break.",
                "Rename the folder.",
            )
