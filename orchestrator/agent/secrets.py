"""Keeps secrets out of text that we show or log. The agent writes a rejected token to its log in clear."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

from orchestrator.agent import layout
from orchestrator.agent.auth import read_json
from orchestrator.agent.home import Home
from orchestrator.agent.memory_identity import SETTINGS_FILES
from orchestrator.errors import HermesError

SECRET_NAME = re.compile(r"(key|token|secret|password|passwd|authorization|credentials?)s?$", re.I)
_MIN_LENGTH = 6  # replacing anything shorter would garble ordinary words
_SHAPES = r"(?<![\w:.-])(?:bot)?\d{5,}:[\w-]{30,}|\bsk-[\w-]{20,}|\bxox[a-z]-[\w-]{10,}"


class Redactor:
    def __init__(self, secrets: Iterable[str] = (), *, lookalikes: bool = True) -> None:
        """With `lookalikes`, whatever has the shape of a token goes too."""
        known = sorted({secret for secret in secrets if len(secret) >= _MIN_LENGTH}, key=len, reverse=True)
        self._pattern = re.compile("|".join([*map(re.escape, known), _SHAPES if lookalikes else "(?!)"]))

    def __call__(self, text: str) -> str:
        return self._pattern.sub("[redacted]", text)


def secrets_of(home: Home) -> list[str]:
    settings = [home.env, home.config, read_json(home, layout.AUTH)]
    for name in SETTINGS_FILES:
        with suppress(HermesError):  # the agent cannot read a broken one either
            settings.append(read_json(home, name))
    return list(_secrets_in(settings))


def _secrets_in(node: object, name: str = "") -> Iterator[str]:
    if isinstance(node, dict):
        for key, value in node.items():
            yield from _secrets_in(value, str(key))
    elif isinstance(node, list):
        for value in node:
            yield from _secrets_in(value, name)
    elif isinstance(node, str):
        if SECRET_NAME.search(name) and not node.startswith("${"):
            yield node.removeprefix("Bearer ")
        yield from re.findall(r"://[^/:@\s]*:([^/@\s]+)@", node)
