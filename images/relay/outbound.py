"""Chooses the addresses, the proxy and the certificate authorities for a call."""

import socket
import ssl
from functools import lru_cache
from ipaddress import ip_address
from pathlib import Path

from aiohttp.abc import ResolveResult
from aiohttp.resolver import ThreadedResolver

from images.relay.admission import read_config
from orchestrator.relay.proxies import choose_proxy


class PublicResolver(ThreadedResolver):
    """Gives a name's public addresses only. It is for an address that an agent may have written itself."""

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        if found := [
            one for one in await super().resolve(host, port, family) if ip_address(one["host"]).is_global
        ]:
            return found
        raise OSError(f"{host} has no public address")


def proxy_for(config: Path, url: str) -> str | None:
    return choose_proxy(read_config(config / "proxies.json").get("proxies", {}), url)


def tls_context(config: Path) -> ssl.SSLContext:
    """Return a context that trusts the host's certificate authorities, beside the image's own."""
    bundle = config / "ca.pem"
    found = bundle.stat() if bundle.exists() else None
    return _trusting(bundle, found.st_mtime_ns) if found and found.st_size else _trusting(None, 0)


@lru_cache(maxsize=1)
def _trusting(bundle: Path | None, _changed: int) -> ssl.SSLContext:
    context = ssl.create_default_context()
    if bundle:
        context.load_verify_locations(bundle)
    return context
