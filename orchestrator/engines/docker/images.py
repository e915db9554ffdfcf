"""Pulling, importing and building images."""

import json
import logging
import os
import re
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import Any, BinaryIO

from docker.credentials import StoreError
from docker.errors import APIError, DockerException, NotFound

from orchestrator.engines.docker.connection import Client, Connection, fix_for, refusal
from orchestrator.engines.docker.networks import label_filter
from orchestrator.engines.protocol import PullFailed
from orchestrator.engines.spec import Image, Network
from orchestrator.errors import HermesError

log = logging.getLogger(__name__)

_LINES_KEPT = 15
# The engine keeps these out of an image's history and environment.
_PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy")


class Images:
    """The image methods of DockerEngine. The Engine protocol describes them."""

    _connection: Connection

    def image(self, name: str) -> Image | None:
        with self._connection.to(f"look up the image {name}") as api, suppress(NotFound):
            found = api.inspect_image(name)  # type: ignore[no-untyped-call]
            return _image(found, found.get("Config") or {})
        return None

    def images(self, labels: Mapping[str, str]) -> list[Image]:
        with self._connection.to("list its images") as api:
            return [_image(row, row) for row in api.images(filters=label_filter(labels))]

    def pull(self, name: str, progress: Callable[[int, int], None] = lambda done, total: None) -> None:
        layers: dict[str, tuple[int, int]] = {}
        with self._connection.to(f"pull {name}") as api:
            for event in _pull_events(api, name):
                if why := _error_in(event):
                    raise PullFailed(f"no registry gives {name}", why, _pull_fix(name, why))
                if event.get("status") == "Downloading":
                    counts = event.get("progressDetail", {})
                    layers[event["id"]] = counts.get("current", 0), counts.get("total", 0)
                    progress(*map(sum, zip(*layers.values(), strict=True)))

    def import_image(self, root_file_system: BinaryIO, name: str) -> None:
        with self._connection.to(f"import {name}") as api:
            # Given a file, the SDK's streaming call announces chunks and then sends none.
            # The tag stays in the name, since Podman 4 ignores one that is given apart.
            report = api.import_image_from_data(root_file_system, repository=name)
        for event in map(json.loads, report.splitlines()):
            if why := _error_in(event):
                raise refusal(f"import {name}", why)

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
        source: dict[str, Any] = (
            {"path": str(context)}
            if isinstance(context, Path)
            else {"fileobj": context, "custom_context": True}
        )
        proxies = {variable: os.environ[variable] for variable in _PROXY_VARIABLES if variable in os.environ}
        last: deque[str] = deque(maxlen=_LINES_KEPT)
        rest = ""
        with (
            self._building_on(network) if network else nullcontext() as guard,
            self._builder(name, guard) as api,
        ):
            for event in api.build(
                **source,
                tag=name,
                buildargs={**proxies, **arguments},
                labels=dict(labels),
                network_mode=f"container:{guard}" if guard else "host",
                forcerm=True,
                decode=True,
            ):
                why = _error_in(event)  # an event may end in the middle of a line
                *lines, rest = re.split("[\r\n]", rest + event.get("stream", "") + "\n" * bool(why))
                for line in filter(str.strip, lines):
                    last.append(line)
                    progress(line)
                if why:
                    fix = fix_for(why)
                    raise HermesError(f"the image {name} did not build", "\n".join([*last, why]), fix)

    def _building_on(self, network: Network) -> AbstractContextManager[str]:
        """Run a network's guard for the block, and yield its name."""
        raise NotImplementedError

    def _builder(self, name: str, guard: str | None) -> AbstractContextManager[Client]:
        return self._connection.to(f"build {name}")

    def remove_image(self, name: str) -> None:
        with self._connection.to(f"remove the image {name}") as api, suppress(APIError):
            api.remove_image(name)


def _pull_events(api: Client, name: str) -> Iterator[dict[str, Any]]:
    """Yield a pull's events. A failure is one too, whether it comes before the first or later."""
    try:
        try:
            yield from api.pull(name, stream=True, decode=True)
        except DockerException as error:
            if not isinstance(error.__cause__, StoreError):
                raise
            log.warning("pulling %s without a login, as Docker's helper failed: %s", name, error.__cause__)
            yield from api.pull(name, stream=True, decode=True, auth_config={})
    except DockerException as error:
        yield {"error": str(getattr(error, "explanation", None) or error)}


def _pull_fix(name: str, why: str) -> str:
    if "toomanyrequests" in why:
        return "The registry limits pulls. Wait, or log in to it: docker login"
    if "no space left" in why:
        return "Make room on the engine's disk, and try again."
    return f"Check the name, then build, load or pull it: docker pull {name}"


def _error_in(event: Mapping[str, Any]) -> str:
    """Return the failure that an event reports; the answer's status is 200 by then.

    `error` is deprecated since API 1.48.
    """
    if "errorDetail" not in event and "error" not in event:
        return ""
    return str((event.get("errorDetail") or {}).get("message") or event.get("error") or "It gave no reason.")


def _short(name: str) -> str:
    """Return an image's name as Docker lists it. Podman puts a registry in front of every one."""
    return re.sub(r"^(docker\.io/(library/)?|localhost/)", "", name)


def _image(row: Mapping[str, Any], config: Mapping[str, Any]) -> Image:
    return Image(
        id=row["Id"],
        labels=config.get("Labels") or {},
        names=tuple(_short(name) for name in row.get("RepoTags") or () if name != "<none>:<none>"),
        digests=tuple(_short(name) for name in row.get("RepoDigests") or () if not name.startswith("<none>")),
        size=row.get("Size", 0),
        volumes=tuple(config.get("Volumes") or ()),
    )
