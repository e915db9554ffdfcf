"""The agent image: what goes into one, how it is built, and what a built one holds."""

from orchestrator.engines.kubernetes.refusals import no_builds
from orchestrator.engines.protocol import Engine
from orchestrator.engines.spec import Image
from orchestrator.fleet.images.labels import agent_version, extras_of, has_scanner
from orchestrator.fleet.images.recipe import Recipe

__all__ = ["Recipe", "agent_version", "build_image", "ensure_image", "extras_of", "has_scanner"]


def build_image(engine: Engine, recipe: Recipe) -> Image:
    """Build `recipe.name`, even if it exists. The engine reuses the steps that have not changed."""
    if engine.facts().remote:
        raise no_builds("`image build`")
    from orchestrator.fleet.images import build

    return build.rebuild(engine, recipe)


def ensure_image(engine: Engine, name: str) -> Image:
    """The image of that name: built if it is a version's default one, and otherwise pulled."""
    if image := engine.image(name):
        return image
    from orchestrator.fleet.images import build

    return build.obtain(engine, name)
