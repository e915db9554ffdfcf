"""Reads and edits a .env file so that we and the agent see the same values.

The agent trims each line, parses with python-dotenv, expands ${NAME}, and drops non-ASCII
characters from credentials. So do we, except that names resolve within the file alone: the
caller's environment never reaches a container.
"""

from __future__ import annotations

import io
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.errors import HermesError

if TYPE_CHECKING:
    from dotenv.parser import Binding

_MAX_VALUE = 128 * 1024  # the kernel's limit on one variable
_CREDENTIAL_SUFFIXES = ("_TOKEN", "_SECRET", "_KEY")
_NAME = re.compile(r"[A-Za-z_][\w.-]*", re.ASCII)
_BARE = re.compile(r"[\w@%+=:,./-]*", re.ASCII)
_RUN_TOGETHER = re.compile(r"[^\s?&;,=]*?[A-Z]+_(BOT_TOKEN|API_KEY|ALLOWED_USERS)=.")
# Most files hold only comments and bare values, and `profile list` reads one for every profile.
_PLAIN_FILE = re.compile(r"(?:(?:#.*|[A-Za-z_]\w*=[\w@%+:,./-]{0,4096})?\n)*+", re.ASCII)
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n", "\r": "\\r"})


def parse_env(text: str, path: Path) -> dict[str, str]:
    if _PLAIN_FILE.fullmatch(text):
        return dict(re.findall(r"^(\w+)=(.*)", text, re.M))
    from dotenv.variables import parse_variables

    values: dict[str, str] = {}
    for binding in _bindings("\n".join(line.strip() for line in text.split("\n"))):
        key, value = binding.key, binding.value
        if binding.error or (key is not None and (value is None or not _NAME.fullmatch(key))):
            raise _broken(path, binding, "expected NAME=value", "Check for a missing = or an unclosed quote.")
        if key is None or value is None:
            continue
        if _RUN_TOGETHER.match(value):
            raise _broken(path, binding, "two settings share this line", "Put each on a line of its own.")
        if value.startswith(("“", "‘")):
            raise _broken(path, binding, f"{key} is in curly quotes", 'Use straight quotes (") or none.')
        values[key] = "".join(atom.resolve(values) for atom in parse_variables(value))
        if len(values[key]) > _MAX_VALUE:
            raise _broken(path, binding, f"{key} is longer than 128 KiB", "Keep such a value in a file.")
    return {
        key: value.encode("ascii", "ignore").decode() if key.endswith(_CREDENTIAL_SUFFIXES) else value
        for key, value in values.items()
    }


def edit_env(text: str, changes: Mapping[str, str | None]) -> str:
    """Set each name, or remove it for None. Other lines and comments stay as they are."""
    pending = {key: value for key, value in changes.items() if value is not None}

    def rewritten(binding: Binding) -> str:
        original = binding.original.string
        if binding.key is None or binding.key not in changes:
            return original
        blank_lines = _lead(binding).rstrip(" \t")
        if binding.key not in pending:
            return blank_lines
        export = "export " if original.lstrip().startswith("export ") else ""
        return f"{blank_lines}{export}{binding.key}={_quote(pending.pop(binding.key))}{_comment(binding)}\n"

    if any(key in text for key in changes):
        text = "".join(map(rewritten, _bindings(text)))
    if pending and text and not text.endswith("\n"):
        text += "\n"
    return text + "".join(f"{key}={_quote(value)}\n" for key, value in pending.items())


def _bindings(text: str) -> Iterator[Binding]:
    from dotenv.parser import parse_stream

    return parse_stream(io.StringIO(text))


def _lead(binding: Binding) -> str:
    """The parser counts the blank lines before a binding as part of it."""
    original = binding.original.string
    return original.removesuffix(original.lstrip())


def _quote(value: str) -> str:
    if _BARE.fullmatch(value):
        return value
    # python-dotenv has no escape for "${", so the dollar becomes the default of a nameless variable.
    escaped = value.translate(_ESCAPES).replace("${", "${:-$}{")
    # It would also take a final backslash to escape the closing quote.
    return f'"{escaped}${{:-}}"' if escaped.endswith("\\") else f'"{escaped}"'


def _comment(binding: Binding) -> str:
    """The comment that ends a binding's line: the first ' #...' that is no part of its value."""
    line = binding.original.string.strip()
    for mark in re.finditer(r"\s+#", line):
        if next(_bindings(line[: mark.start()])).value == binding.value:
            return line[mark.start() :]
    return ""


def _broken(path: Path, binding: Binding, cause: str, fix: str) -> HermesError:
    line = binding.original.line + _lead(binding).count("\n")
    return HermesError(f"{path}, line {line}: {cause}", fix=fix)
