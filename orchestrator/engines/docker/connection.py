"""The way to the engine, with its failures told in our shape.

Most calls go through the SDK. The few that `ps` and a passed-through command need are made by `ask`,
so that those never load it.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from orchestrator.engines.docker import sdk
from orchestrator.engines.docker.endpoint import Endpoint
from orchestrator.engines.protocol import EngineUnavailable
from orchestrator.errors import HermesError

_PATIENCE_SECONDS = 120
_FIRST_CONTACT_SECONDS = 10


class Refused(HermesError):
    """The engine answered, with an error."""


class Missing(Refused):
    """The engine has no such thing."""


class Connection:
    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        try:
            self._version = self.ask("answer", "GET /version", seconds=_FIRST_CONTACT_SECONDS)["ApiVersion"]
        except (Refused, KeyError, TypeError) as error:
            raise self._unavailable(error) from None

    @contextmanager
    def to(self, action: str) -> Iterator["sdk.APIClient"]:
        from requests import RequestException

        try:
            yield self._client
        except sdk.APIError as error:
            raise _refused(action, str(error.explanation or error)) from None
        except (RequestException, ConnectionError) as error:
            raise self._unavailable(error) from None

    def ask(self, action: str, request: str, body: object = None, seconds: float = _PATIENCE_SECONDS) -> Any:
        """`request` is a method and a path. HTTP/1.0 keeps the reply in one piece."""
        try:
            with self.endpoint.connect(seconds) as connection, connection.makefile("rb") as reply:
                connection.sendall(http_request(f"{request} HTTP/1.0", body))
                head, _, content = reply.read().partition(b"\r\n\r\n")
            if (status := int(head[9:12])) >= 400:
                why = content.decode(errors="replace").strip()[:1000]
                raise _refused(action, why, Missing if status == 404 else Refused)
            return json.loads(content or "null")
        except (OSError, ValueError) as error:
            raise self._unavailable(error) from None

    @cached_property
    def _client(self) -> "sdk.APIClient":
        client = sdk.APIClient(self.endpoint.url, self._version, _PATIENCE_SECONDS, max_pool_size=64)
        client.trust_env = False  # a proxy of the caller's has no part in reaching a local engine
        return client

    def _unavailable(self, error: Exception) -> EngineUnavailable:
        what = f"no container engine answers at {self.endpoint.url} ({self.endpoint.chosen_by})"
        if isinstance(error, PermissionError):
            return EngineUnavailable(
                what,
                "Permission denied.",
                'Join its group, then log in again: sudo usermod -aG docker "$USER"',
            )
        return EngineUnavailable(
            what,
            fix="Start Docker (or Docker Desktop, or Colima). "
            "To install it on Debian or Ubuntu: sudo apt-get install docker.io",
        )


def http_request(opening: str, body: object) -> bytes:
    """`opening` is the request line, and any headers of the caller's."""
    payload = "" if body is None else json.dumps(body)
    headers = f"Host: docker\r\nContent-Type: application/json\r\nContent-Length: {len(payload)}"
    return f"{opening}\r\n{headers}\r\n\r\n{payload}".encode()


def _refused(action: str, why: str, kind: type[Refused] = Refused) -> Refused:
    return kind(f"the engine could not {action}", why, "Mend that and try again; its own log may say more.")
