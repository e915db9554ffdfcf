"""The Docker SDK's client, with its failures raised as HermesError."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from http import HTTPStatus
from typing import Any

from docker import APIClient
from docker.constants import MINIMUM_DOCKER_API_VERSION
from docker.credentials import StoreError
from docker.errors import APIError, DockerException
from requests import RequestException, Response

from orchestrator.engines.docker.endpoint import Endpoint
from orchestrator.engines.protocol import EngineUnavailable
from orchestrator.errors import HermesError

_READ_SECONDS = 120
_CONNECT_SECONDS = 10
_READ_ATTEMPTS = 5
_VANISHED = "container has already been removed"
_FIXES = {
    "container-init binary": "Install Podman's init program, the package catatonit.",
    "catatonit": "Install Podman's init program, the package catatonit.",
    "cgroups in hybrid mode": 'Install runc, and in containers.conf set [engine] runtime = "runc".',
    "invalid network mode": "Start that container on a bridge network: podman run --network podman ...",
    "insufficient UIDs or GIDs": "Give your user a range in /etc/subuid and /etc/subgid, then: "
    "podman system migrate",
    "when user namespaces are enabled": "Turn userns-remap off in daemon.json, or use rootless Docker.",
}
"""Advice for the user, by a phrase in the engine's error."""


class Refused(HermesError):
    """The engine answered, with an error."""


class Client(APIClient):
    """The SDK's client, with what it lacks."""

    def call(self, method: str, path: str, **options: Any) -> Response:
        """Make a request that the SDK has no method for."""
        reply = self.request(method, self.base_url + path, timeout=self.timeout, **options)
        self._raise_for_status(reply)
        return reply

    def get(self, url: str | bytes, **options: Any) -> Response:
        """Ask again when Podman fails a listing because a container was removed meanwhile."""
        for _ in range(_READ_ATTEMPTS):
            reply = super().get(url, **options)
            if reply.status_code != HTTPStatus.INTERNAL_SERVER_ERROR or _VANISHED not in reply.text:
                break
        return reply

    def _raise_for_status(self, response: Response) -> None:
        """Raise NotFound also for a container that removed itself, which Podman reports as its own fault."""
        if response.status_code == HTTPStatus.INTERNAL_SERVER_ERROR and "no such container" in response.text:
            response.status_code = HTTPStatus.NOT_FOUND
        super()._raise_for_status(response)  # type: ignore[misc]

    def _set_auth_headers(self, headers: dict[str, Any]) -> None:
        """Build without logins if their helper is missing or locked. The base has been pulled by then."""
        with suppress(StoreError, DockerException):
            super()._set_auth_headers(headers)  # type: ignore[misc]


def refusal(action: str, why: str) -> Refused:
    """Report the engine's error. `action` ends the sentence "the engine could not ..."."""
    return Refused(f"the engine could not {action}", why, fix_for(why))


def fix_for(why: str) -> str:
    """Return what to do about an error of the engine's."""
    fixes = (fix for words, fix in _FIXES.items() if words in why)
    return next(fixes, "Fix that and try again; its own log may say more.")


class Connection:
    """A client for an engine that has answered once."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        try:
            endpoint.connect(_CONNECT_SECONDS).close()  # the SDK would hide why this fails
            with closing(self._new_client(MINIMUM_DOCKER_API_VERSION, _CONNECT_SECONDS)) as first:
                about = first.version(api_version=False)
            version = about["ApiVersion"]
        except (OSError, DockerException, KeyError, TypeError) as error:
            raise self._unavailable(error) from None
        self.is_podman = any("Podman" in part["Name"] for part in about.get("Components") or ())
        self._client = self._new_client(version, _READ_SECONDS)

    @contextmanager
    def to(self, action: str) -> Iterator[Client]:
        """Yield the client. If a call fails, the error says that the engine could not do `action`."""
        try:
            yield self._client
        except APIError as error:
            raise refusal(action, str(error.explanation or error)) from None
        except (RequestException, ConnectionError) as error:
            raise self._unavailable(error) from None

    def own_client(self) -> Client:
        """Return a client that no other thread has, for the caller to change and to close."""
        return self._new_client(self._client.api_version, _READ_SECONDS)

    def _new_client(self, version: str, timeout: int) -> Client:
        client = Client(self.endpoint.url, version, timeout, max_pool_size=64)
        client.trust_env = False  # a proxy of the caller's has no part in reaching a local engine
        return client

    def _unavailable(self, error: Exception) -> EngineUnavailable:
        what = f"no container engine answers at {self.endpoint.url} ({self.endpoint.chosen_by})"
        if isinstance(error, PermissionError):
            return EngineUnavailable(what, "Permission denied.", self.endpoint.how_to_get_access())
        return EngineUnavailable(what, fix=self.endpoint.how_to_start())
