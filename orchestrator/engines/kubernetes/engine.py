"""The Engine protocol, implemented on Kubernetes."""

import socket
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import BinaryIO

from orchestrator.engines.kubernetes import leases, networks, volumes, workloads
from orchestrator.engines.kubernetes.api import Api
from orchestrator.engines.kubernetes.cluster import ENGINE_INFO, Cluster, no_builds
from orchestrator.engines.kubernetes.launcher import Launcher
from orchestrator.engines.kubernetes.objects import NAME, labels_of, metadata, selector
from orchestrator.engines.kubernetes.render import check_spec, volume_mounts
from orchestrator.engines.kubernetes.streams import Exec, Tunnel
from orchestrator.engines.kubernetes.volumes import VOLUME_FILE
from orchestrator.engines.protocol import Channel, Process
from orchestrator.engines.spec import (
    Container,
    ContainerSpec,
    ContainerState,
    EngineInfo,
    Image,
    Network,
    Port,
)
from orchestrator.errors import HermesError, NotFound


class KubernetesEngine:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self._api = Api(cluster)
        self._api.get("Lease", "hermesctl")  # as with Docker, an engine exists only if it answers
        self._launcher = Launcher(self._api, cluster)
        self._volumes = volumes.Volumes(self._api, cluster, self._launcher)

    def info(self) -> EngineInfo:
        return ENGINE_INFO

    def image(self, name: str) -> Image | None:
        """Return the image by its name alone. Only a node that pulls it can tell if it exists."""
        return Image(self.cluster.image_for(name), {})

    def images(self, labels: Mapping[str, str]) -> list[Image]:
        return []  # none is built here

    def pull(self, name: str, progress: Callable[[int, int], None] = lambda done, total: None) -> None:
        """Do nothing: each node pulls for itself."""

    def import_image(self, root_file_system: BinaryIO, name: str) -> None:
        raise no_builds("building an image")

    def build(
        self,
        context: Path | BinaryIO,
        name: str,
        *,
        arguments: Mapping[str, str],
        labels: Mapping[str, str],
        progress: Callable[[str], None],
        network: Network | None = None,
    ) -> None:
        raise no_builds("building an image")

    def remove_image(self, name: str) -> None:
        """Do nothing: each node removes the images that it no longer needs."""

    def containers(self, labels: Mapping[str, str] | None = None) -> list[Container]:
        return [found.container() for found in workloads.select(self._api, labels or {})]

    def find(self, name: str) -> Container | None:
        return found.container() if (found := workloads.find(self._api, name)) else None

    def inspect(self, name: str) -> ContainerState | None:
        return found.inspect() if (found := workloads.find(self._api, name)) else None

    def logs(self, name: str, lines: int) -> str:
        if (found := workloads.find(self._api, name)) and found.pod:
            # A container that has just been restarted has said nothing yet.
            for previous in ("false", "true"):
                with suppress(HermesError):
                    if text := self._api.log(
                        found.pod["metadata"]["name"], tailLines=lines, previous=previous
                    ):
                        return text
        return ""

    def check_network(self, network: Network) -> None:
        networks.service_addresses(self._api, network)

    def prepare_network(self, network: Network) -> None:
        networks.prepare(self._api, network)

    def remove_networks(self, labels: Mapping[str, str]) -> None:
        networks.remove(self._api, labels)

    def networks(self, labels: Mapping[str, str]) -> list[Mapping[str, str]]:
        return [labels_of(policy) for policy in self._api.select("NetworkPolicy", selector(labels))]

    def volumes(self, labels: Mapping[str, str]) -> list[Mapping[str, str]]:
        return []  # an emptyDir always ends with its pod

    def remove_volumes(self, labels: Mapping[str, str]) -> None:
        """Do nothing: no `on_disk` folder outlives its pod."""

    def start(self, spec: ContainerSpec) -> None:
        check_spec(spec)
        if volume_mounts(spec):
            self._volumes.upload(spec)
        self._launcher.start(spec)

    def attach(self, spec: ContainerSpec) -> Channel:
        return self._launcher.attach(spec)[1]

    def rename(self, name: str, new_name: str) -> None:
        found = self._existing(name)
        labels = labels_of(found.manifest)
        leases.claim_name(self._api, found.manifest, new_name)
        self._api.patch(found.manifest, {"metadata": metadata(found.name, {**labels, NAME: new_name})})
        leases.release_name(self._api, found.manifest, labels[NAME])

    def remove(self, name: str, grace: int = 0) -> None:
        if found := workloads.find(self._api, name):
            self._launcher.remove(found, grace)

    def exec(
        self, name: str, command: Sequence[str], *, tty: bool = False, env: Mapping[str, str] | None = None
    ) -> Process:
        found = self._existing(name)
        process = Exec(self._api, self._launcher.running_pod(found), command, tty=tty, env=env)
        process.container = found.id
        return process

    def pause(self, name: str) -> AbstractContextManager[None]:
        return volumes.pause(self._api, self._launcher.running_pod(self._existing(name)))

    def dial(self, name: str, port: Port, timeout: float) -> socket.socket:
        found = workloads.find(self._api, name)
        if found is None or found.state != "running":
            raise ConnectionRefusedError
        connection = Tunnel(self._api, self._launcher.running_pod(found), port.container).socket
        connection.settimeout(timeout)
        return connection

    def sync(self, name: str, folder: Path, only: Sequence[str] = ()) -> float:
        return self._volumes.sync(name, folder, only)

    def forget_copy(self, folder: Path) -> None:
        (folder / VOLUME_FILE).unlink(missing_ok=True)

    def discard(self, name: str) -> None:
        self._volumes.discard(name)

    def _existing(self, name: str) -> workloads.Workload:
        if not (found := workloads.find(self._api, name)):
            raise NotFound(f"the cluster no longer has {name}", fix="Try again.")
        return found
