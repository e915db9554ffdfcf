"""What goes into an image.

The fields reach the Dockerfile's shell as arguments, so a Recipe holds nothing but plain names.
"""

import re
from dataclasses import dataclass

from orchestrator.agent import layout, releases
from orchestrator.digest import short_digest
from orchestrator.errors import UsageError

REPOSITORY = "hermesctl-agent"

_VERSION = r"[0-9]+(\.[0-9]+){1,3}((a|b|rc|\.post|\.dev)[0-9]+)?"
_EXTRA = r"[a-z0-9]+(-[a-z0-9]+)*"
# apt reads a final "-" as "remove this package".
_PACKAGE = r"[a-z0-9][a-z0-9+.-]*[a-z0-9+](=[0-9][A-Za-z0-9.+:~-]*[A-Za-z0-9+~]|=[0-9])?"
_WORDS = r"[a-z0-9]+(([._]|__|-+)[a-z0-9]+)*"
_IMAGE = rf"([A-Za-z0-9.-]+:[0-9]+/)?{_WORDS}(/{_WORDS})*(:\w[\w.-]{{0,127}})?(@sha256:[0-9a-f]{{64}})?"


@dataclass(frozen=True)
class Recipe:
    agent_version: str = releases.DEFAULT_RELEASE
    extras: tuple[str, ...] = layout.AGENT_EXTRAS
    base: str | None = None
    packages: tuple[str, ...] = ()
    """Debian packages. "node" stands for nodejs."""

    def __post_init__(self) -> None:
        extras = {extra.lower().replace("_", "-") for extra in self.extras}
        packages = {"nodejs" if package == "node" else package for package in self.packages}
        # One spelling and one order, so that equal wishes give one name.
        object.__setattr__(self, "extras", tuple(sorted(extras)))
        object.__setattr__(self, "packages", tuple(sorted(packages)))
        object.__setattr__(self, "agent_version", self.agent_version.lower().removeprefix("v"))
        _require(self.agent_version, f"{_VERSION}|latest", "a version of Hermes Agent", "0.22.2, or latest")
        for extra in self.extras:
            _require(extra, _EXTRA, "the name of an extra", "messaging")
        for package in self.packages:
            _require(package, _PACKAGE, "the name of a Debian package", "ffmpeg")
        if self.base is not None:
            _require(self.base, _IMAGE, "the name of an image", "python:3.12-slim")
        if not self.is_from_pypi and (self.base or not set(self.extras) <= set(layout.AGENT_EXTRAS)):
            raise UsageError(
                f"Hermes Agent {self.agent_version} comes as a finished image, so it takes no base or extras",
                fix="Add what you need with --packages, or write a Dockerfile that starts with: "
                f"FROM {releases.official_image(self.agent_version)}",
            )

    @property
    def is_from_pypi(self) -> bool:
        return releases.is_on_pypi(self.agent_version)

    @property
    def name(self) -> str:
        plain = f"{REPOSITORY}:{self.agent_version}"
        if self == Recipe(self.agent_version):
            return plain if self.is_from_pypi else releases.official_image(self.agent_version)
        choices = repr((self.extras, self.base, self.packages))
        return f"{plain}-{short_digest(choices, 8)}"

    @property
    def requirement(self) -> str:
        extras = f"[{','.join(self.extras)}]" if self.extras else ""
        return f"hermes-agent{extras}=={self.agent_version}"


def recipe_named(name: str) -> Recipe | None:
    """Return the recipe behind the name of a release's default image, and None for any other name."""
    repository, _, tag = name.partition(":")
    is_ours = repository == REPOSITORY and re.fullmatch(_VERSION, tag) and releases.is_on_pypi(tag)
    return Recipe(tag) if is_ours else None


def _require(text: str, pattern: str, kind: str, example: str) -> None:
    if not re.fullmatch(pattern, text, re.ASCII):
        raise UsageError(f"{text!r} is not {kind}", fix=f"Write it like this: {example}")
