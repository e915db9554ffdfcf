"""Turns an `egress` setting into a network, and says what such a network reaches."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Literal
from urllib.parse import urlsplit

from orchestrator.engines.addresses import NOT_PUBLIC, closed_ranges
from orchestrator.engines.docker.guard import closing_command
from orchestrator.engines.process import capture
from orchestrator.engines.spec import GUARD, ROLE_LABEL, Guard, Network, Opening, proxy_name
from orchestrator.errors import HermesError
from orchestrator.images.build import helper_image
from orchestrator.machine import Runtime
from orchestrator.profiles.localhost import as_seen_from_a_container
from orchestrator.relay.access import CATALOG_HOSTS
from orchestrator.store.settings import NetworkSettings

_EXEC_SECONDS = 20


def private_network(
    name: str, labels: Mapping[str, str], settings: NetworkSettings, relay: str | None, model_url: str = ""
) -> Network:
    """Describe the network of one profile or task. With an allow-list, a proxy is its only way out.

    `model_url` must be the user's own word, since under "internet" it is reached wherever it is.
    """
    sidecars = (*([relay] if relay else []), *([proxy_name(name)] if settings.is_allow_list else []))
    egress: Literal["open", "none"] = "open" if settings.has_route_out else "none"
    guard = internet_guard(settings.hosts, [model_url]) if settings.is_internet else None
    return Network(name, labels, egress, settings.pool, settings.services, sidecars, CATALOG_HOSTS, guard)


def internet_guard(hosts: Iterable[str], urls: Iterable[str]) -> Guard:
    """Return a guard that also lets through these hosts, and each URL's host on that URL's port."""
    openings = [Opening(host) for host in hosts if not host.startswith("*.")]
    for url in urls:
        with suppress(ValueError):
            parts = urlsplit(as_seen_from_a_container(url))
            if parts.hostname:
                openings.append(
                    Opening(parts.hostname, parts.port or (80 if parts.scheme == "http" else 443))
                )
    return Guard(helper_image(), tuple(dict.fromkeys(openings)))


class HostWatch:
    """Tells running guards of the public addresses that the host has gained since they were made."""

    def __init__(self) -> None:
        self._told: dict[str, object] = {}

    def check(self, runtime: Runtime) -> None:
        if runtime.is_remote or (ranges := closed_ranges()) == NOT_PUBLIC:
            return
        engine = runtime.engine
        told: dict[str, object] = {}
        for guard in engine.containers({**runtime.labels(), ROLE_LABEL: GUARD}):
            with suppress(HermesError):  # it has stopped meanwhile
                state = engine.inspect(guard.id)
                news = (ranges, state and state.started)  # a restart makes it forget
                if (
                    self._told.get(guard.id) == news
                    or capture(engine, guard.id, closing_command(ranges), timeout=_EXEC_SECONDS).exit_code
                    == 0
                ):
                    told[guard.id] = news
        self._told = told
