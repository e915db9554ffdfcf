"""Questions to the user. A secret is never an argument, which the process list would show."""

import getpass
import sys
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
        secrets = [getpass.getpass(f"{name}: ").strip() for name in names]
    else:
        raw = sys.stdin.buffer.read(_MAX_SECRET_BYTES + 1)
        secrets = decode(raw, Path("stdin")).split() if len(raw) <= _MAX_SECRET_BYTES else []
    secrets = [secret.strip("\"'") for secret in secrets]
    if len(secrets) != len(names) or not all(
        secret and secret.isascii() and secret.isprintable() for secret in secrets
    ):
        raise UsageError(
            f"expected the {' and then the '.join(names)}, in ASCII with no spaces",
            fix="Give each on a line of its own on stdin, with nothing else.",
        )
    return secrets


def offer_secret(name: str) -> str | None:
    return (getpass.getpass(f"{name} (Enter for none): ").strip() or None) if sys.stdin.isatty() else None


def key_and_token(wants_key: bool, wants_token: bool) -> tuple[str | None, str | None]:
    secrets = read_secrets(*["API key"] * wants_key, *["bot token"] * wants_token)
    return secrets[0] if wants_key else None, secrets[-1] if wants_token else None
