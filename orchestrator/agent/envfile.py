"""Reads and edits a .env file so that we and the agent see the same values.

The agent trims each line, splits settings that share one, parses with python-dotenv, skips what is no
setting, expands ${NAME}, and drops non-ASCII characters from credentials. So do we, except that names
resolve within the file alone: the caller's environment never reaches a container.
"""

import io
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from dotenv.parser import Binding, parse_stream
from dotenv.variables import parse_variables

from orchestrator.agent.registry import API_KEYS
from orchestrator.errors import HermesError, InvalidFile

# The agent splits a line between any of some 300 names. These are the ones among them that we act on.
SPLIT_NAMES = (API_KEYS - {"TOKENHUB_API_KEY"}) | {
    "ANTHROPIC_TOKEN", "HF_TOKEN", "GITHUB_TOKEN", "OPENAI_BASE_URL", "API_SERVER_KEY",
    "GATEWAY_ALLOW_ALL_USERS",
    *(
        f"{platform}_{setting}"
        for platform in ("TELEGRAM", "DISCORD", "SLACK")
        for setting in ("BOT_TOKEN", "ALLOWED_USERS", "ALLOW_ALL_USERS", "HOME_CHANNEL")
    ),
}  # fmt: skip
_SPLIT_NAME = re.compile(f"(?:{'|'.join(sorted(SPLIT_NAMES))})=")
_ASSIGNMENT = re.compile(r"\s*(export\s+)?[A-Za-z_][\w.-]*\s*=", re.ASCII)
_MAX_VALUE = 128 * 1024  # the kernel's limit on one variable
_CREDENTIAL_SUFFIXES = ("_TOKEN", "_SECRET", "_KEY")
_NAME = re.compile(r"[A-Za-z_][\w.-]*", re.ASCII)
_BARE = re.compile(r"[\w@%+=:,./-]*", re.ASCII)
_RUN_TOGETHER = re.compile(r"[^\s?&;,=]*?[A-Z]+_(BOT_TOKEN|API_KEY|ALLOWED_USERS)=.")
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n", "\r": "\\r"})


def parse_env(text: str, path: Path) -> dict[str, str]:
    """Return the variables as the agent sees them. `path` is for error messages."""
    values: dict[str, str] = {}
    for binding in _bindings(_trimmed(_one_setting_a_line(text))):
        key, value = binding.key, binding.value
        if binding.error and _ASSIGNMENT.match(binding.original.string):
            raise _broken(
                path, binding, "expected NAME=value", "Check for an unclosed quote, or text after one."
            )
        if key is None or value is None or not _NAME.fullmatch(key):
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


def ignored_lines(text: str) -> list[int]:
    """Return the numbers of the lines that the agent skips: neither a setting nor a comment."""
    return [
        _line(binding)
        for binding in _bindings(_trimmed(text))
        if binding.error or (binding.key and (binding.value is None or not _NAME.fullmatch(binding.key)))
    ]


def misread_names(text: str, values: Mapping[str, str]) -> list[str]:
    """Return the names among `values` that the agent's simpler parsers give another value.

    The agent reads providers' keys and addresses, and all that a cron job needs, with parsers that know
    quotes but no comments or variables.
    """
    lines = re.findall(r"(?m)^(?:export +)?(\w+)[ \t]*=[ \t]*(.*)$", _trimmed(_one_setting_a_line(text)))
    literal = {name: re.sub(r"""^(["'])(.*)\1$""", r"\2", value) for name, value in lines}
    return [name for name, value in literal.items() if value != values.get(name, value)]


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
        setting, comment = f"{export}{binding.key}={_quote(pending.pop(binding.key))}", _comment(binding)
        if comment and binding.key.endswith((*_CREDENTIAL_SUFFIXES, "_BASE_URL")):
            return f"{blank_lines}{comment.lstrip()}\n{setting}\n"  # see `misread_names`
        return f"{blank_lines}{setting}{comment}\n"

    if any(key in text for key in changes):
        text = "".join(map(rewritten, _bindings(_one_setting_a_line(text))))
    if pending and text and not text.endswith("\n"):
        text += "\n"
    return text + "".join(f"{key}={_quote(value)}\n" for key, value in pending.items())


def _bindings(text: str) -> Iterator[Binding]:
    return parse_stream(io.StringIO(text))


def _trimmed(text: str) -> str:
    return "\n".join(line.strip() for line in text.split("\n"))


def _one_setting_a_line(text: str) -> str:
    """Split settings that share a line, as `>>` leaves them in a file with no final newline."""

    def split(line: str) -> str:
        stripped = line.strip()
        starts = [name.start() for name in _SPLIT_NAME.finditer(stripped)]
        # After an address or a space, a name may be part of the value.
        if len(starts) < 2 or starts[0] != 0 or re.search(r"://|[?&\s]", stripped[: starts[-1]]):
            return line
        return _SPLIT_NAME.sub(r"\n\g<0>", stripped).lstrip()

    return "\n".join(map(split, text.split("\n")))


def _lead(binding: Binding) -> str:
    """Return the white space before a binding, which the parser counts as part of it."""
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
    """Return the comment that ends a binding's line: the first ' #...' outside its value."""
    line = binding.original.string.strip()
    for mark in re.finditer(r"\s+#", line):
        if next(_bindings(line[: mark.start()])).value == binding.value:
            return line[mark.start() :]
    return ""


def _line(binding: Binding) -> int:
    return binding.original.line + _lead(binding).count("\n")


def _broken(path: Path, binding: Binding, cause: str, fix: str) -> HermesError:
    return InvalidFile(f"{path}, line {_line(binding)}: {cause}", fix=fix)
