"""What we ask of a container engine. tests/engines holds the contract that each one keeps."""

import socket
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import BinaryIO, Protocol

from orchestrator.engines.spec import (
    Container,
    ContainerSpec,
    ContainerState,
    EngineInfo,
    Image,
    Network,
    Port,
)
from orchestrator.errors import Conflict, HermesError, NotFound

STDOUT, STDERR = 1, 2


class EngineUnavailable(HermesError):
    """No engine answers, so nothing is known about any container."""

    code = "engine-unavailable"


class NameTaken(Conflict):
    """A container has that name already. Names are unique, which makes one a lock across processes."""


class PullFailed(NotFound):
    """No registry gave the image. The detail is the engine's reason."""


class Channel(Protocol):
    """The standard streams of one process in a container."""

    container: str
    """An id that stays the same when the container is renamed."""

    def send(self, data: bytes) -> None: ...

    def close_input(self) -> None: ...

    def receive(self) -> tuple[int, bytes] | None:
        """Return the next piece of STDOUT or STDERR, or None at the end."""

    def close(self) -> None:
        """Hang up. A `receive` that waits in another thread returns."""


class Process(Channel, Protocol):
    """A command that was started in a running container."""

    def resize(self, rows: int, columns: int) -> None: ...

    def signal(self, name: str) -> None:
        """Send INT, TERM or the like to the process and its group."""

    def exit_code(self) -> int: ...


class Engine(Protocol):
    def info(self) -> EngineInfo: ...

    def image(self, name: str) -> Image | None: ...

    def images(self, labels: Mapping[str, str]) -> list[Image]:
        """Return the images that have all these labels."""

    def pull(self, name: str, progress: Callable[[int, int], None] = lambda done, total: None) -> None:
        """Pull an image, or raise PullFailed. `progress` gets bytes done and total."""

    def import_image(self, root_file_system: BinaryIO, name: str) -> None: ...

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
        """Build from a folder or a tar file with a Dockerfile, on a guarded `network` or else the host's."""

    def remove_image(self, name: str) -> None:
        """Remove an image, unless it is missing or in use."""

    def containers(self, labels: Mapping[str, str] | None = None) -> list[Container]:
        """Return the containers that have all these labels, in any state."""

    def find(self, name: str) -> Container | None: ...

    def inspect(self, name: str) -> ContainerState | None: ...

    def logs(self, name: str, lines: int) -> str: ...

    def check_network(self, network: Network) -> None:
        """Raise if `prepare_network` would fail for want of a service or a subnet. Change nothing."""

    def prepare_network(self, network: Network) -> None:
        """Create the network if it is missing, and join its services and running sidecars to it."""

    def remove_networks(self, labels: Mapping[str, str]) -> None:
        """Remove the labelled networks that we no longer use. Services and sidecars run on."""

    def networks(self, labels: Mapping[str, str]) -> list[Mapping[str, str]]:
        """Return the labels of each network that has these."""

    def volumes(self, labels: Mapping[str, str]) -> list[Mapping[str, str]]:
        """Return the labels of each `on_disk` folder that has these and has outlived its container."""

    def remove_volumes(self, labels: Mapping[str, str]) -> None:
        """Remove the folders that `volumes` lists. One stays behind if someone else removes its container."""

    def start(self, spec: ContainerSpec) -> None:
        """Start a container on its prepared network. On a failure nothing of it is left.

        A sidecar also joins every network that lists it.
        """

    def attach(self, spec: ContainerSpec) -> Channel:
        """Start a container whose input ends when the caller hangs up or dies."""

    def rename(self, name: str, new_name: str) -> None: ...

    def remove(self, name: str, grace: int = 0) -> None:
        """Remove a container and wait until it is gone. It gets `grace` seconds to stop by itself."""

    def exec(
        self, name: str, command: Sequence[str], *, tty: bool = False, env: Mapping[str, str] | None = None
    ) -> Process:
        """Run a command as the container's own user."""

    def pause(self, name: str) -> AbstractContextManager[None]:
        """Freeze every process in the container. It thaws even if the caller is killed."""

    def dial(self, name: str, port: Port, timeout: float) -> socket.socket:
        """Connect to a container's port. If nothing listens, this or the first use raises OSError."""

    def sync(self, name: str, folder: Path, only: Sequence[str] = ()) -> float:
        """Copy a container's owned folders back to `folder`, or `only` some paths in them.

        Once the container is gone, the local folders are authoritative again. Returns the seconds for which
        the container was paused. An engine that mounts the local folders does nothing.
        """

    def forget_copy(self, folder: Path) -> None:
        """Make `folder` authoritative, whatever copy of it an abandoned engine may still have."""

    def discard(self, name: str) -> None:
        """Delete the engine's own copy of a container's folders. Call `sync` first."""
