"""Lists the agent images with the profiles that use each, and the images that are cached for tasks."""

from contextlib import suppress
from dataclasses import dataclass

from orchestrator.agent import releases
from orchestrator.engines.spec import CACHE_LABEL
from orchestrator.errors import HermesError
from orchestrator.images.cache import ImageCache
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


@dataclass(frozen=True)
class ListedCache(ListedImage):
    """A cached image. Its size is what it adds to the image that it is built on."""

    setup: str
    project: str | None
    last_used: str
    in_use: bool


def list_cache(store: Store, runtime: Runtime) -> list[ListedCache]:
    """List the cached images that are on the engine. The most recently used comes first."""
    return [
        ListedCache(
            image=one.name,
            id=image.id,
            size=one.entry.size,
            agent_version=one.entry.agent_version,
            profiles=[],
            setup=one.entry.purpose,
            project=one.entry.project,
            last_used=one.last_used.isoformat(timespec="seconds"),
            in_use=one.is_in_use,
        )
        for one in ImageCache(store, runtime).entries()
        if (image := runtime.engine.image(one.name))
    ]


def list_images(store: Store, runtime: Runtime) -> list[ListedImage]:
    """List our images, the official ones, those that profiles name, and others known to hold an agent.

    It starts a container of each one whose agent's version is not cached.
    """
    used = store.survey(lambda profile: profile.config.image)
    names = set(used.values())
    for image in runtime.engine.images({}):
        names.update(
            name
            for name in (() if CACHE_LABEL in image.labels else image.names)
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
