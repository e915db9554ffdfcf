"""The SDK's client, with its failures told in our shape."""

from collections.abc import Iterator
from contextlib import contextmanager

import docker
from docker.errors import APIError, DockerException
from requests import RequestException

from orchestrator.engines.docker.endpoint import Endpoint
from orchestrator.engines.protocol import EngineUnavailable
from orchestrator.errors import HermesError

_PATIENCE_SECONDS = 120
_FIRST_CONTACT_SECONDS = 10


class Connection:
    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        try:
            self._api = docker.APIClient(endpoint.url, timeout=_FIRST_CONTACT_SECONDS, max_pool_size=64)
        except (DockerException, ValueError) as error:
            raise self._unavailable(error) from None
        self._api.timeout = _PATIENCE_SECONDS
        self._api.trust_env = False  # a proxy of the caller's has no part in reaching a local engine

    @contextmanager
    def to(self, action: str) -> Iterator[docker.APIClient]:
        try:
            yield self._api
        except APIError as error:
            raise HermesError(
                f"the engine could not {action}",
                str(error.explanation or error),
                "Mend that and try again; the engine's own log may say more.",
            ) from None
        except (RequestException, ConnectionError) as error:
            raise self._unavailable(error) from None

    def _unavailable(self, error: Exception) -> EngineUnavailable:
        what = f"no container engine answers at {self.endpoint.url} ({self.endpoint.chosen_by})"
        if "PermissionError" in str(error):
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
