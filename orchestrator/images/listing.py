"""Lists the agent images, and the profiles that use each."""

from contextlib import suppress
from dataclasses import dataclass

from orchestrator.agent import releases
from orchestrator.errors import HermesError
from orchestrator.images.probe import agent_in, cached_agent
from orchestrator.images.recipe import REPOSITORY
from orchestrator.runtime import Runtime
from orchestrator.store.store import Store


@dataclass(frozen=True)
class ListedImage:
    image: str
    id: str | None
    """None for an image that a profile names and the engine lacks."""
    size: int | None
    agent_version: str | None
    profiles: list[str]


def list_images(store: Store, runtime: Runtime) -> list[ListedImage]:
    """List our images, the official ones, those that profiles name, and others known to hold an agent.

    It starts a container of each one whose agent's version is not cached.
    """
    used = store.survey(lambda profile: profile.config.image)
    names = set(used.values())
    for image in runtime.engine.images({}):
        names.update(
            name
            for name in image.names
            if name.startswith(f"{REPOSITORY}:") or releases.is_official(name) or cached_agent(image)
        )
    return [_listed(runtime, name, [one for one in used if used[one] == name]) for name in sorted(names)]


def _listed(runtime: Runtime, name: str, profiles: list[str]) -> ListedImage:
    if (image := runtime.engine.image(name)) is None:
        return ListedImage(name, None, None, None, profiles)
    agent = None
    with suppress(HermesError):  # `image check` says why
        agent = agent_in(runtime.engine, image, name)
    return ListedImage(name, image.id, image.size, agent.version if agent else None, profiles)
