"""Sends the agent's requests to a model server by way of the relay, below all that the agent decides by.

The agent shapes a request by its provider's name and address, and some of its calls ignore any other address
that it is given. So it keeps both, and the finished request is readdressed in its HTTP libraries. This is no
boundary: a request that goes around it has no key. It runs from the managed folder, beside its routes.
"""

import json
import os
import re
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

served = import_module("relay_serves")
_SETTINGS = json.loads(Path(__file__).with_name("reroute.json").read_bytes())
_RELAY = urlsplit(str(_SETTINGS["relay"]))
_SERVED = re.compile(
    f"(?:/v1)?/(?P<api>{served.API_POSTS}|{served.API_GETS})"
    f"|/(?P<probe>{served.SERVER_POSTS}|{served.SERVER_GETS})"
)


def relayed(url: str) -> str | None:
    """Return where the relay serves a URL. Other services at the same host, such as speech, get None."""
    parts = urlsplit(url)
    usual_port = ":443" if parts.scheme == "https" else ":80"
    address = f"{parts.scheme}://{parts.netloc.removesuffix(usual_port)}{parts.path}"
    for root, account in _SETTINGS["routes"].items():
        if address.lower().startswith(root) and (found := _SERVED.fullmatch(address[len(root) :])):
            path = f"v1/{found['api']}" if found["api"] else f"server/{found['probe']}"
            return _RELAY._replace(path=f"{account}/{path}", query=parts.query).geturl()
    return None


def _virtual_key() -> dict[str, str]:
    return {served.KEY_HEADER: os.environ.get(_SETTINGS["variable"], "none")}


def _readdressed(request: Any) -> Any:
    if (url := relayed(str(request.url))) is None:
        return request
    headers = request.headers.copy()
    headers.update(_virtual_key())
    return type(request)(
        request.method, url, headers=headers, stream=request.stream, extensions=request.extensions
    )


def _reroute_httpx(transport: Any, method: str) -> None:
    """Keep the client's own connections, which the agent closes to interrupt a call."""
    handle = getattr(transport, method)
    setattr(transport, method, lambda self, request: handle(self, _readdressed(request)))


def _bypass_proxy(proxy: Any, pool: Any) -> None:
    through_proxy = proxy.create_connection

    def create_connection(self: Any, origin: Any) -> Any:
        is_relay = origin.host.decode() == _RELAY.hostname
        return (pool.create_connection if is_relay else through_proxy)(self, origin)

    proxy.create_connection = create_connection


def _reroute_requests(adapter: Any) -> None:
    send = adapter.send

    def rerouted(self: Any, request: Any, *arguments: Any, **options: Any) -> Any:
        if url := relayed(request.url):
            request, options["proxies"] = request.copy(), {}
            request.url = url
            request.headers.update(_virtual_key())
        return send(self, request, *arguments, **options)

    adapter.send = rerouted


for _version in ("", "2"):  # httpx2 is a fork with the same interface
    if find_spec(f"httpx{_version}"):
        _httpx, _core = import_module(f"httpx{_version}"), import_module(f"httpcore{_version}")
        _reroute_httpx(_httpx.HTTPTransport, "handle_request")
        _reroute_httpx(_httpx.AsyncHTTPTransport, "handle_async_request")
        _bypass_proxy(_core.HTTPProxy, _core.ConnectionPool)
        _bypass_proxy(_core.AsyncHTTPProxy, _core.AsyncConnectionPool)
if find_spec("requests"):
    _reroute_requests(import_module("requests.adapters").HTTPAdapter)
