"""References to secrets, how they are resolved, and how strict a fleet file is about them.

Text that `is_credential` flags is refused in a fleet file, so it must seldom be wrong. Text that
`may_be_secret` flags is kept out of exports and plans, where a needless reference does no harm.
"""

import os
import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from orchestrator.agent.configfile import Key
from orchestrator.agent.secrets import holds_token, is_credential, may_be_secret
from orchestrator.digest import short_digest
from orchestrator.errors import HermesError, NotFound
from orchestrator.files.text import decode, expand_user, read_text
from orchestrator.profiles.draft import Draft
from orchestrator.profiles.spec import Reference

_MAX_BYTES = 128 * 1024
_COMMAND_SECONDS = 120


@dataclass(frozen=True)
class Hidden:
    """A value that must not be shown."""

    value: str = field(repr=False)


class Resolver:
    """Gives the value of each reference, reading a file or running a command at most once."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._values: dict[Reference, str] = {}

    def path(self, reference: Reference) -> Path:
        return Path(os.path.realpath(self._folder / expand_user(reference.file or "")))

    def variable(self, name: str) -> str:
        return os.environ.get(name, "").strip()

    def value(self, reference: Reference, present: object) -> str:
        """Return the secret, or else the `present` one if its variable is unset or its command has not run.

        With neither, a variable is an error, and a command gets a unique placeholder in the form of a bot
        token. Only `run` runs a command.
        """
        if reference.file and reference not in self._values:
            self._values[reference] = self._read(self.path(reference))
        found = self.variable(reference.env) if reference.env else self._values.get(reference)
        if found or present:
            return found or str(present)
        if reference.env:
            raise NotFound(f"the variable {reference.env} is not set")
        return f"{int(short_digest(str(reference), 12), 16)}:placeholder"

    def run(self, reference: Reference) -> None:
        """Run a reference's command. No error quotes its output, which may hold the secret."""
        if reference in self._values:
            return
        program, *arguments = reference.command or ()
        try:
            done = subprocess.run(
                [os.path.expanduser(program), *arguments],  # noqa: PTH111 - a Path would drop a leading ./
                cwd=self._folder,
                capture_output=True,
                timeout=_COMMAND_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise HermesError(f"`{reference}` did not finish within {_COMMAND_SECONDS} s") from None
        except OSError as error:
            raise HermesError(f"`{reference}` cannot be run: {error.strerror}") from None
        if done.returncode or not 0 < len(done.stdout.strip()) <= _MAX_BYTES:
            outcome = f"exited with {done.returncode}" if done.returncode else "printed no secret"
            raise HermesError(f"`{reference}` {outcome}", fix="Run it yourself to see why.")
        self._values[reference] = decode(done.stdout, Path(program)).strip()

    def _read(self, path: Path) -> str:
        if not path.is_file():
            raise NotFound(f"there is no file {path}")
        if not (text := read_text(path, _MAX_BYTES).strip()):
            raise HermesError(f"{path} is empty")
        return text


def concealed(draft: Draft, key: Key, value: object) -> Any:
    """Return a value of a profile with all that may be a secret wrapped in `Hidden`."""
    items = [
        Hidden(item) if _is_secret(draft, key, name, item) else item for name, item in named_items(key, value)
    ]
    return items if isinstance(value, list) else items[0]


def references_in(value: object) -> list[Reference]:
    """Return the references in a value, or in a list of values."""
    return [one for one in (value if isinstance(value, list) else [value]) if isinstance(one, Reference)]


def named_items(key: Key, value: object) -> Iterator[tuple[str, Any]]:
    """Yield a value, or each item of a list, with its name. An argument is named by the flag before it."""
    name = key[-1]
    for item in value if isinstance(value, list) else [value]:
        yield name, item
        name = item if isinstance(item, str) and item.startswith("-") else ""


def _is_secret(draft: Draft, key: Key, name: str, item: object) -> bool:
    if not isinstance(item, str):
        return False
    if key[0] in ("api_key", "bot_token") or draft.is_known_secret(item):
        return True
    if key[0] == "env" or (key[0] == "mcp_servers" and key[2:3] not in (("auth",), ("tools",))):
        return may_be_secret(name, item)
    if key[0] == "base_url":  # a server's name is often no plain word
        return is_credential(name, item) or may_be_secret(name, re.sub(r"//[^/@?]*", "//", item, count=1))
    return holds_token(item)
