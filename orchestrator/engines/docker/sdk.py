"""The Docker SDK's names, imported at first use. That import takes longer than a whole `docker exec`."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from docker import APIClient as APIClient
    from docker.errors import APIError as APIError
    from docker.errors import DockerException as DockerException
    from docker.errors import NotFound as NotFound
    from docker.types import IPAMConfig as IPAMConfig
    from docker.types import IPAMPool as IPAMPool
else:

    def __getattr__(name: str) -> object:
        if name.startswith("_"):
            raise AttributeError(name)
        modules = map(import_module, ("docker", "docker.errors", "docker.types"))
        return next(getattr(module, name) for module in modules if hasattr(module, name))
