"""Turns an `egress` setting into a private network with its sidecars, and says what that network reaches.

Under "internet" a guard filters it. With an allow-list its only way out is a tinyproxy, which sees host names
and never what passes inside TLS. When that is removed, the requests that it refused are saved.
"""

import json
import logging
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Literal, TypedDict
from urllib.parse import urlsplit

from orchestrator.engines.addresses import NOT_PUBLIC, closed_ranges, is_known_private
from orchestrator.engines.docker.guard import closing_command
from orchestrator.engines.process import capture
from orchestrator.engines.protocol import EngineUnavailable
from orchestrator.engines.spec import (
    GUARD,
    PROXY,
    ROLE_LABEL,
    Container,
    ContainerSpec,
    Guard,
    Network,
    Opening,
    Resources,
    proxy_name,
)
from orchestrator.errors import HermesError
from orchestrator.files.atomic import write_file
from orchestrator.images.build import ensure_helper_image, helper_image
from orchestrator.relay.access import RELAY_HOSTS, open_route
from orchestrator.relay.keyring import Route
from orchestrator.relay.localhost import as_seen_from_a_container
from orchestrator.relay.routing import CATALOG_HOSTS
from orchestrator.runtime import Runtime
from orchestrator.store.profile import Profile
from orchestrator.store.settings import PRESETS, NetworkSettings, allowed_hosts
from orchestrator.store.store import Store

log = logging.getLogger(__name__)
SERVES_LABEL = "hermesctl.serves"
MAX_KEPT = 1000
_HOST, _PORT = "hermesctl-proxy", 8888
_CONFIG = f"""Port {_PORT}
Timeout 3600
MaxClients 200
LogLevel Notice
DisableViaHeader Yes
Filter "/tmp/filter"
FilterType ere
FilterDefaultDeny Yes
"""
_START = (
    'printf %s "$CONFIG" >/tmp/config && printf %s "$FILTER" >/tmp/filter && exec tinyproxy -d -c /tmp/config'
)
_LOCAL_NAME = re.compile(r"([^.:]*|.*\.(localhost|local|internal|lan|home\.arpa))\.?")
_REFUSAL = re.compile(
    r'^NOTICE +(\w{3} +\d+ [\d:]{8}).*?: Proxying refused on filtered domain "(.{0,253})', re.M
)
_EXEC_SECONDS = 20


class Blocked(TypedDict):
    time: str
    host: str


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


def connect_network(
    store: Store,
    runtime: Runtime,
    profile: Profile,
    network: Network,
    route: Route | None,
    proxy: ContainerSpec | None,
) -> None:
    """Start the sidecars that a network needs, then make the network and join them to it."""
    if route:
        open_route(store, runtime, profile, route)
    if proxy or (network.guard and not runtime.is_remote):
        ensure_helper_image(runtime.engine)
    if proxy:
        ensure_proxy(store, runtime, proxy)
    runtime.engine.prepare_network(network)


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


def may_reach(settings: NetworkSettings, url: str) -> bool:
    """Tell whether a container with these settings could connect to a URL's host."""
    host = urlsplit(url).hostname or ""
    if settings.egress == "open" or host in map(str.lower, settings.services):
        return True
    if any(re.fullmatch(_pattern(entry).strip(), host) for entry in settings.hosts):
        return True
    if not settings.is_internet or _LOCAL_NAME.fullmatch(host):
        return False
    return host in allowed_hosts(tuple(PRESETS)) or not is_known_private(host)


def proxy_variables(settings: NetworkSettings) -> dict[str, str]:
    """Return the variables that send programs through the proxy. One that ignores them reaches nothing."""
    if not settings.is_allow_list:
        return {}
    direct = ("localhost", "127.0.0.1", "::1", *RELAY_HOSTS, *settings.services)
    url = f"http://{_HOST}:{_PORT}"
    variables = {"HTTP_PROXY": url, "HTTPS_PROXY": url, "NO_PROXY": ",".join(direct)}
    return (
        variables | {name.lower(): value for name, value in variables.items()} | {"NODE_USE_ENV_PROXY": "1"}
    )


def proxy_spec(
    profile: Profile, served: Network, settings: NetworkSettings, user: str, guard: Guard | None = None
) -> ContainerSpec | None:
    """Describe the proxy for a network with an allow-list. It goes out by a network of its own."""
    if not settings.is_allow_list:
        return None
    # With the services, for clients that pay no heed to NO_PROXY, such as the agent's for Telegram.
    name, hosts = proxy_name(served.name), (*settings.hosts, *settings.services)
    spec = ContainerSpec(
        name=name,
        image=helper_image(),
        command=("sh", "-c", _START),
        user=user,
        resources=Resources(memory=128 * 2**20, cpus=1, pids=256),
        labels={**served.labels, ROLE_LABEL: PROXY, SERVES_LABEL: profile.name},
        env={"CONFIG": _CONFIG, "FILTER": "".join(map(_pattern, hosts)), "TZ": "UTC"},
        network=Network(name, served.labels, "open", served.pool, guard=guard),
        aliases=(_HOST,),
        restart=True,
    )
    return spec.stamped()


def ensure_proxy(store: Store, runtime: Runtime, spec: ContainerSpec) -> None:
    """Start the proxy, unless it already runs with this allow-list."""
    if found := runtime.engine.find(spec.name):
        if found.state == "running" and found.is_made_from(spec):
            return
        remove_proxy(store, runtime, found)
    if spec.network:
        runtime.engine.prepare_network(spec.network)
    runtime.engine.start(spec)


def remove_proxy(store: Store, runtime: Runtime, proxy: Container) -> None:
    """Remove a proxy, and save the requests that it refused."""
    refused, name = _refused_by(runtime, proxy), proxy.labels[SERVES_LABEL]
    runtime.engine.remove(proxy.id)
    with store.locked(), suppress(OSError):  # a full disk must not keep a profile from stopping
        if refused and store.exists(name):
            path = _log_file(store.profile(name))
            write_file(path, json.dumps({"format": 1, "blocked": [*_kept(path), *refused][-MAX_KEPT:]}))


def blocked_requests(runtime: Runtime, profile: Profile) -> list[Blocked]:
    """Return the last MAX_KEPT requests that were refused to a profile and its subagents, oldest first.

    With no engine, it warns and returns those that were saved from removed proxies.
    """
    live: list[Blocked] = []
    try:
        for proxy in runtime.engine.containers({**runtime.labels(), SERVES_LABEL: profile.name}):
            live += _refused_by(runtime, proxy)
    except EngineUnavailable as error:
        log.warning("what a running proxy has refused is missing: %s", error.what)
    return sorted([*_kept(_log_file(profile)), *live], key=lambda one: one["time"])[-MAX_KEPT:]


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


def _pattern(host: str) -> str:
    below = r"([a-z0-9_-]+\.)+" if host.startswith("*.") else ""
    return "^" + below + host.removeprefix("*.").replace(".", r"\.") + "$\n"


def _refused_by(runtime: Runtime, proxy: Container) -> list[Blocked]:
    found = _REFUSAL.findall(runtime.engine.logs(proxy.name, MAX_KEPT))
    return [Blocked(time=_dated(stamp), host=host.removesuffix('"')) for stamp, host in found]


def _dated(stamp: str) -> str:
    """Turn a time in the proxy's log, which has no year, into ISO form."""
    latest = datetime.now(UTC) + timedelta(days=1)
    for year in (latest.year, latest.year - 1):
        with suppress(ValueError):
            if (when := datetime.strptime(f"{year} {stamp}Z", "%Y %b %d %H:%M:%S%z")) <= latest:
                return when.isoformat()
    return ""


def _log_file(profile: Profile) -> Path:
    return profile.folder / "blocked.json"


def _kept(path: Path) -> list[Blocked]:
    with suppress(FileNotFoundError, ValueError, LookupError, TypeError):
        return list(json.loads(path.read_bytes())["blocked"])
    return []
