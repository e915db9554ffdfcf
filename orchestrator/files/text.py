"""Reads a user's text files as their editor showed them, and formats file names for output."""

import json
import os
import re
import unicodedata
from collections.abc import Collection
from pathlib import Path

from orchestrator.errors import HermesError, InvalidFile, NotFound, TooLarge, UsageError

_BREAKS = re.compile(r"[\n\r\v\f\x1c-\x1e\x85\u2028\u2029]")
_CONTROL = re.compile(r"\x1b\[[0-9;?]*[ -/]*[@-~]|[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_NOT_PLAIN_ASCII = re.compile(r"[^\t -~]")
_INVISIBLE = ("Cc", "Cf", "Zl", "Zp")

STDIN = Path("-")
MAX_SETTINGS_BYTES = 4 * 1024 * 1024


def expand_user(path: Path | str) -> Path:
    """Return the path with a leading ~ expanded. One that names no user stays, as in the shell."""
    return Path(os.path.expanduser(path))  # noqa: PTH111 - Path.expanduser raises for that


def decode(raw: bytes, path: Path) -> str:
    """Decode UTF-8, or the UTF-16 that PowerShell's `>` writes. Every line ends in a plain newline."""
    try:
        text = raw.decode(json.detect_encoding(raw))
    except UnicodeDecodeError as error:
        raise _not_text(path, raw[: error.start].count(b"\n") + 1) from None
    if "\0" in text:
        raise _not_text(path, text[: text.index("\0")].count("\n") + 1)
    return text.replace("\r\n", "\n").replace("\r", "\n")


def is_utf8(text: str) -> bool:
    """Tell whether an argument or a path was valid UTF-8. Python keeps other bytes as surrogates."""
    return text.encode(errors="replace").decode() == text


def read_text(path: Path, limit: int = MAX_SETTINGS_BYTES) -> str:
    """Read a file of the user's, or stdin for "-". For an agent's, see `untrusted`."""
    try:
        with open(0, "rb", closefd=False) if path == STDIN else path.open("rb") as file:
            raw = file.read(limit + 1)
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
        kind = NotFound if isinstance(error, FileNotFoundError) else HermesError
        raise kind(f"cannot read {path}: {error.strerror}", fix="Check the path.") from None
    if len(raw) > limit:
        raise too_large(path, limit)
    return decode(raw, path)


def too_large(path: Path, limit: int) -> HermesError:
    return TooLarge(f"{path} is larger than the limit of {limit / 2**20:g} MiB", fix="Make it smaller.")


def plain(text: str) -> str:
    """Remove the characters that could move the cursor, change colours or reverse the text."""
    return _CONTROL.sub("", text)


def visible(text: str) -> str:
    """Spell out the characters that are unseen or steer a terminal. A reviewer must know they are there."""

    def spelt(found: re.Match[str]) -> str:
        is_invisible = unicodedata.category(found[0]) in _INVISIBLE
        return found[0].encode("unicode_escape").decode() if is_invisible else found[0]

    return _NOT_PLAIN_ASCII.sub(spelt, text)


def escaped(name: object) -> str:
    """Return a name with its line breaks escaped, so that it cannot start a line of output."""
    return _BREAKS.sub(lambda found: found[0].encode("unicode_escape").decode(), str(name))


def listed(names: Collection[str], limit: int = 5) -> str:
    """Return the first few names, sorted, on one line."""
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(map(escaped, sorted(names)[:limit])) + more


def _not_text(path: Path, line: int) -> HermesError:
    if path == STDIN:
        return UsageError(f"stdin, line {line}: this is not UTF-8 text", fix="Send it as UTF-8.")
    return InvalidFile(f"{path}, line {line}: this is not UTF-8 text", fix="Save the file as UTF-8.")
