"""Hands the host's proxy and CA settings to the relay.

They go in private files, since a proxy's address may hold a password and the engine shows a container's
variables to anyone who can inspect it.
"""

import json
import os
import ssl
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import getproxies_environment

from orchestrator.engines.spec import HOST_ALIAS
from orchestrator.files.atomic import write_file
from orchestrator.relay.keyring import config_dir
from orchestrator.relay.localhost import as_seen_from_a_container
from orchestrator.store.store import Store

_PROXIES, _CERTIFICATES = "proxies.json", "ca.pem"
_BUNDLE_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE")


def publish_outbound(store: Store, *, replace: bool = True) -> None:
    """Give the relay this process's proxy and CA settings, from its next call on.

    Only the user's commands may `replace` them. The supervisor may have been started without those variables.
    """
    if not config_dir(store).is_dir():
        return
    proxies = json.dumps({"format": 1, "proxies": _proxies()}).encode()
    for name, content in {_PROXIES: proxies, _CERTIFICATES: _certificates()}.items():
        path = config_dir(store) / name
        if not path.exists() or (replace and path.read_bytes() != content):
            write_file(path, content)


def published_proxies(store: Store) -> dict[str, str]:
    """Return the relay's proxy for "http" and "https", and under "no" the hosts that it reaches directly."""
    with suppress(OSError, ValueError, LookupError):
        return dict(json.loads((config_dir(store) / _PROXIES).read_bytes())["proxies"])
    return {}


def has_other_proxies(store: Store) -> bool:
    """Tell whether this process's proxy settings differ from the relay's."""
    return published_proxies(store) != _proxies()


def unusable_settings() -> Iterator[tuple[str, str]]:
    """Yield each of this process's settings that the relay cannot follow, with what to do about it."""
    for scheme, url in _wanted_proxies().items():
        if (usable := _for_a_container(url)) is None:
            yield (
                f"the relay connects directly, since the proxy for {scheme} is not an http or https address",
                f"Set {scheme.upper()}_PROXY to one, such as http://proxy.example.com:3128",
            )
        elif urlsplit(usable).hostname == HOST_ALIAS:
            yield (
                f"the proxy for {scheme} is on the loopback, which the relay's container may not reach",
                "On Linux, let the proxy listen on the Docker bridge too, such as 172.17.0.1.",
            )
    if (variable := _bundle_variable()) and not _certificates():
        yield f"the relay ignores {variable}, which names no file of certificates", "Point it at a PEM file."
    if os.environ.get("SSL_CERT_DIR") and not variable:
        yield "the relay ignores SSL_CERT_DIR", "Put the certificates in one file, and set SSL_CERT_FILE."


def _wanted_proxies() -> dict[str, str]:
    found = getproxies_environment()
    return {scheme: url for scheme in ("http", "https") if (url := found.get(scheme) or found.get("all"))}


def _proxies() -> dict[str, str]:
    usable = {scheme: seen for scheme, url in _wanted_proxies().items() if (seen := _for_a_container(url))}
    return usable and usable | {"no": getproxies_environment().get("no", ""), "host": HOST_ALIAS}


def _for_a_container(proxy: str) -> str | None:
    """Return a proxy's address as a container reaches it, or None if it is not an HTTP proxy."""
    with suppress(ValueError):
        url = urlsplit(proxy if "://" in proxy else f"http://{proxy}")
        if url.scheme in ("http", "https") and url.hostname and url.port != 0:
            login, at, host = url.netloc.rpartition("@")
            return as_seen_from_a_container(f"{url.scheme}://{host}").replace("://", f"://{login}{at}")
    return None


def _bundle_variable() -> str | None:
    return next(filter(os.environ.get, _BUNDLE_VARIABLES), None)


def _certificates() -> bytes:
    """Return the CA bundle that a variable names, or else the system's. An unusable one gives nothing."""
    variable = _bundle_variable()
    if path := os.environ[variable] if variable else ssl.get_default_verify_paths().cafile:
        with suppress(OSError):
            ssl.create_default_context(cafile=path)
            return Path(path).read_bytes()
    return b""
