"""Questions to the user. A secret is never an argument, which the process list would show."""

import getpass
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from orchestrator.errors import HermesError, UsageError
from orchestrator.files.text import decode

_MAX_SECRET_BYTES = 64 * 1024


def confirm(question: str, *, yes: bool) -> None:
    if yes:
        return
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    answer = sys.stdin.readline()
    if not sys.stdin.isatty():
        print(file=sys.stderr)
    if answer.strip().lower() not in ("y", "yes"):
        raise HermesError("nothing was changed", fix="To go ahead without the question, add --yes.")


def read_secrets(*names: str) -> list[str]:
    """One for each name: by hidden prompts on a terminal, otherwise a line each from stdin."""
    if not names:
        return []
    if sys.stdin.isatty():
        text = "\n".join(getpass.getpass(f"{name}: ") for name in names)
    else:
        raw = sys.stdin.buffer.read(_MAX_SECRET_BYTES + 1)
        text = decode(raw, Path("stdin")) if len(raw) <= _MAX_SECRET_BYTES else ""
    return _secrets_in(text, names)


def offer_secret(name: str) -> str | None:
    typed = getpass.getpass(f"{name} (Enter for none): ").strip() if sys.stdin.isatty() else ""
    return _secrets_in(typed, [name])[0] if typed else None


def key_and_token(wants_key: bool, wants_token: bool) -> tuple[str | None, str | None]:
    secrets = read_secrets(*["API key"] * wants_key, *["bot token"] * wants_token)
    return secrets[0] if wants_key else None, secrets[-1] if wants_token else None


def _secrets_in(text: str, names: Sequence[str]) -> list[str]:
    """People paste the whole line of a .env file, too."""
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
