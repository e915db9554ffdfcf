"""Asks the user: for consent, for secrets, and before a file of theirs is replaced.

A secret is never an argument, which the process list would show.
"""

import getpass
import os
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from orchestrator.cli.output import note
from orchestrator.errors import HermesError, UsageError
from orchestrator.files.text import STDIN, decode, escaped, is_utf8

_MAX_SECRET_BYTES = 64 * 1024


def require_utf8(options: Mapping[str, object]) -> None:
    """Refuse a command's text options that are not UTF-8. The name of an existing file may hold any bytes."""
    for name, value in options.items():
        for text in value if isinstance(value, list | tuple) else [value]:
            if isinstance(text, str) and not is_utf8(text) and not os.path.lexists(text):
                raise UsageError(
                    f"the {name.replace('_', ' ').strip()} is not UTF-8 text",
                    fix="Set your terminal to UTF-8, or convert the text with iconv, and try again.",
                )


def confirm(question: str, *, yes: bool) -> None:
    """Ask a yes-or-no question, and fail unless the answer is yes."""
    if yes:
        return
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    answer = sys.stdin.buffer.readline()
    if not sys.stdin.isatty():
        print(file=sys.stderr)
    if answer.strip().lower() not in (b"y", b"yes"):
        raise HermesError("nothing was changed", fix="To go ahead without the question, add --yes.")


def read_secrets(*names: str) -> list[str]:
    """Read a secret for each name: by hidden prompts on a terminal, otherwise a line each from stdin."""
    if not names:
        return []
    if sys.stdin.isatty():
        text = "\n".join(_ask_hidden(name) for name in names)
    else:
        raw = sys.stdin.buffer.read(_MAX_SECRET_BYTES + 1)
        text = decode(raw, STDIN) if len(raw) <= _MAX_SECRET_BYTES else ""
    return _secrets_in(text, names)


def offer_secret(name: str) -> str | None:
    """Ask for an optional secret, if there is a terminal to ask on."""
    typed = _ask_hidden(f"{name} (Enter for none)").strip() if sys.stdin.isatty() else ""
    return _secrets_in(typed, [name])[0] if typed else None


def key_and_token(wants_key: bool, wants_token: bool) -> tuple[str | None, str | None]:
    secrets = read_secrets(*["API key"] * wants_key, *["bot token"] * wants_token)
    return secrets[0] if wants_key else None, secrets[-1] if wants_token else None


def _ask_hidden(prompt: str) -> str:
    try:
        return getpass.getpass(f"{prompt}: ")
    except UnicodeDecodeError:
        raise UsageError("what you typed is not UTF-8 text", fix="Paste it again, in ASCII.") from None


def _secrets_in(text: str, names: Sequence[str]) -> list[str]:
    """Return the secrets in pasted text. People also paste whole lines of a .env file."""
    values = re.sub(r"(?m)^ *(export +)?\w+_(KEY|TOKEN) *= *", "", text)
    secrets = [secret.strip("\"'") for secret in values.split()]
    if len(secrets) != len(names) or not all(
        secret and secret.isascii() and secret.isprintable() for secret in secrets
    ):
        raise UsageError(
            f"expected the {' and then the '.join(names)}, in ASCII with no spaces",
            fix="Give each on a line of its own on stdin, with nothing else.",
        )
    return secrets


def say_document(text: str, file: Path | None, next_step: str, *, yes: bool) -> None:
    """Print a document unchanged, or save it and say what to do next."""
    if file is None or str(file) == "-":
        print(text, end="")
    else:
        save_document(text, file, yes=yes)
        note(next_step.replace(str(file), escaped(file)))


def save_document(text: str, file: Path, *, yes: bool, mode: int = 0o666) -> None:
    """Save a document. Ask before replacing a file, unless it is an earlier one of the same kind.

    `mode` applies only to a new file.
    """
    content = text.encode(errors="replace")
    if file.is_file() and not _is_replaceable(file, content):
        confirm(f"{escaped(file)} may hold work of your own. Replace it?", yes=yes)
    file.touch(mode)
    file.write_bytes(content)


def _is_replaceable(file: Path, content: bytes) -> bool:
    """Tell whether a file is empty, holds `content`, or starts with the same line that names hermesctl."""
    with file.open("rb") as existing:
        old = existing.read(len(content) + 1)
    heading = content.partition(b"\n")[0]
    return old in (b"", content) or (b"hermesctl" in heading and old.startswith(heading))
