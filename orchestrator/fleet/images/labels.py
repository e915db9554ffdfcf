"""What an image says about itself. An image that we did not build says nothing."""

from orchestrator.engines.spec import Image
from orchestrator.fleet.images.recipe import Recipe

_VERSION = "hermesctl.image.agent-version"
_EXTRAS = "hermesctl.image.extras"
_PACKAGES = "hermesctl.image.packages"
_BASE = "hermesctl.image.base"
_SCANNER = "hermesctl.image.scanner"
SOURCE = "hermesctl.image.source"


def describe(recipe: Recipe, *, base: str, scanner: str, source: str) -> dict[str, str]:
    """Every label is set, even to nothing, so that none is inherited from the base."""
    return {
        _VERSION: recipe.agent_version,
        _EXTRAS: ",".join(recipe.extras),
        _PACKAGES: ",".join(recipe.packages),
        _BASE: base,
        _SCANNER: scanner,
        SOURCE: source,
    }


def agent_version(image: Image) -> str | None:
    return image.labels.get(_VERSION) or None


def has_scanner(image: Image) -> bool:
    return bool(image.labels.get(_SCANNER))


def extras_of(image: Image) -> tuple[str, ...]:
    return tuple(filter(None, image.labels.get(_EXTRAS, "").split(",")))
