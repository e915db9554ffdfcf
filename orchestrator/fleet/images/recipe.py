"""What goes into an image.

The fields reach the Dockerfile's shell as arguments, so a Recipe holds nothing but plain names.
"""

import re
from dataclasses import dataclass

from orchestrator.agent import layout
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
    agent_version: str = layout.VERSION
    extras: tuple[str, ...] = layout.EXTRAS
    base: str | None = None
    packages: tuple[str, ...] = ()
    """Debian packages. "node" stands for nodejs."""

    def __post_init__(self) -> None:
        extras = {extra.lower().replace("_", "-") for extra in self.extras}
        packages = {"nodejs" if package == "node" else package for package in self.packages}
        # One spelling and one order, so that equal wishes give one name.
        object.__setattr__(self, "extras", tuple(sorted(extras)))
        object.__setattr__(self, "packages", tuple(sorted(packages)))
        _require(self.agent_version, _VERSION, "a version of Hermes Agent", layout.VERSION)
        for extra in self.extras:
            _require(extra, _EXTRA, "the name of an extra", "messaging")
        for package in self.packages:
            _require(package, _PACKAGE, "the name of a Debian package", "ffmpeg")
        if self.base is not None:
            _require(self.base, _IMAGE, "the name of an image", "python:3.12-slim")

    @property
    def name(self) -> str:
        plain = f"{REPOSITORY}:{self.agent_version}"
        if self == Recipe(self.agent_version):
            return plain
        choices = repr((self.extras, self.base, self.packages))
        return f"{plain}-{short_digest(choices, 8)}"

    @property
    def requirement(self) -> str:
        extras = f"[{','.join(self.extras)}]" if self.extras else ""
        return f"hermes-agent{extras}=={self.agent_version}"


def recipe_named(name: str) -> Recipe | None:
    """Only a version's default recipe can be told from its name."""
    repository, _, tag = name.partition(":")
    return Recipe(tag) if repository == REPOSITORY and re.fullmatch(_VERSION, tag) else None


def _require(text: str, pattern: str, kind: str, example: str) -> None:
    if not re.fullmatch(pattern, text, re.ASCII):
        raise UsageError(f"{text!r} is not {kind}", fix=f"Write it like this: {example}")
