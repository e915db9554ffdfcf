"""Builds, lists and checks agent images."""

from contextlib import suppress
from dataclasses import dataclass

from orchestrator.agent import releases
from orchestrator.doctor import image_check
from orchestrator.errors import HermesError
from orchestrator.images import build
from orchestrator.images.build import agent_image
from orchestrator.images.probe import AgentImage, agent_in, cached_agent
from orchestrator.images.recipe import REPOSITORY, Recipe
from orchestrator.machine import Machine, Runtime


@dataclass(frozen=True)
class ListedImage:
    image: str
    id: str | None
    """None for an image that a profile names and the engine lacks."""
    size: int | None
    agent_version: str | None
    profiles: list[str]


def build_image(runtime: Runtime, recipe: Recipe) -> AgentImage:
    """Build or pull a recipe's image, and make sure that it holds an agent."""
    build.build_image(runtime.engine, recipe)
    return agent_image(runtime.engine, recipe.name)


def check_image(machine: Machine, image: str | None, profile: str | None) -> image_check.ImageReport:
    """Try each feature on the named image, or else on the profile's, or else on the default one."""
    name = image or (machine.store.profile(profile).config.image if profile else Recipe().name)
    return image_check.check_image(machine, name)


def list_images(machine: Machine) -> list[ListedImage]:
    """List our images, the official ones, those that profiles name, and others known to hold an agent.

    It starts a container of each one whose agent's version is not cached.
    """
    used = machine.store.survey(lambda profile: profile.config.image)
    names = set(used.values())
    for image in machine.runtime.engine.images({}):
        names.update(
            name
            for name in image.names
            if name.startswith(f"{REPOSITORY}:") or releases.is_official(name) or cached_agent(image)
        )
    return [
        _listed(machine.runtime, name, [one for one in used if used[one] == name]) for name in sorted(names)
    ]


def _listed(runtime: Runtime, name: str, profiles: list[str]) -> ListedImage:
    if (image := runtime.engine.image(name)) is None:
        return ListedImage(name, None, None, None, profiles)
    agent = None
    with suppress(HermesError):  # `image check` says why
        agent = agent_in(runtime.engine, image, name)
    return ListedImage(name, image.id, image.size, agent.version if agent else None, profiles)
