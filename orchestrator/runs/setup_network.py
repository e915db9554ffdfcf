"""The network of a task's `setup`: the internet, and the user's proxy and package indexes anywhere."""

import os
import re
from collections.abc import Mapping
from contextlib import closing
from threading import Timer
from urllib.parse import urlsplit

from orchestrator import bundled
from orchestrator.engines.process import ChannelReader
from orchestrator.engines.protocol import Engine
from orchestrator.engines.spec import ROLE_LABEL, ContainerSpec, Network, Resources
from orchestrator.gateways.egress import internet_guard
from orchestrator.relay.localhost import as_seen_from_a_container
from orchestrator.store.settings import NetworkSettings

_URL = re.compile(r"https?://[^\s,|\"']+")
_PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy")
_PROBE_SECONDS = 60
_MAX_REPLY_BYTES = 2**16


def host_proxies() -> dict[str, str]:
    """Return this process's proxy variables, as a container must have them."""
    given = {name: value for name in _PROXY_VARIABLES if (value := os.environ.get(name))}
    return {name: from_a_container(url if "://" in url else f"http://{url}") for name, url in given.items()}


def host_logins(pip_conf: str) -> list[str]:
    """Return each "//USER:PASSWORD@" or "//TOKEN@" in the addresses of the proxies and of pip's settings."""
    urls = (*host_proxies().values(), *_URL.findall(pip_conf))
    return sorted({f"//{login}@" for url in urls if (login := urlsplit(url).netloc.rpartition("@")[0])})


def from_a_container(text: str) -> str:
    """Point each address on localhost in a text at the host, and keep its login."""

    def moved(found: re.Match[str]) -> str:
        login, at, _ = urlsplit(found[0]).netloc.rpartition("@")
        seen = as_seen_from_a_container(found[0])
        return seen if seen == found[0] else seen.replace("://", f"://{login}{at}", 1)

    return _URL.sub(moved, text)


def setup_network(
    engine: Engine, name: str, labels: Mapping[str, str], settings: NetworkSettings, image: str, pip_conf: str
) -> Network:
    """Describe the network on which `setup` runs in an image, with these pip settings."""
    said = "\n".join((*host_proxies().values(), pip_conf, _default_indexes(engine, name, labels, image)))
    hosts = settings.hosts if settings.is_internet else ()
    return Network(name, labels, "open", settings.pool, guard=internet_guard(hosts, _URL.findall(said)))


def _default_indexes(engine: Engine, name: str, labels: Mapping[str, str], image: str) -> str:
    """Ask an image's package managers where they download from. It holds none of the project's files yet."""
    spec = ContainerSpec(
        name=name,
        image=image,
        command=("sh", "-c", (bundled.IMAGES / "probes/indexes.sh").read_text()),
        user=engine.info().user,
        resources=Resources(memory=512 * 2**20, cpus=1, pids=128),
        labels={**labels, ROLE_LABEL: "probe"},
        env={"HOME": "/tmp"},
    )
    try:
        with closing(engine.attach(spec)) as channel:
            deadline, reader, said = Timer(_PROBE_SECONDS, channel.close), ChannelReader(channel), b""
            deadline.daemon = True
            deadline.start()
            while len(said) < _MAX_REPLY_BYTES and (more := reader.read(_MAX_REPLY_BYTES)):
                said += more
            deadline.cancel()
    finally:
        engine.remove(name)
    return said.decode(errors="replace")
