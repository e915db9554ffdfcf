"""The options that several commands share."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from orchestrator.agent import PROVIDERS
from orchestrator.app import App
from orchestrator.cli.output import note
from orchestrator.errors import HermesError, UsageError, command
from orchestrator.images import Recipe
from orchestrator.store import Profile, Selection, Store, read_amount

AMOUNT_HELP = "Tokens such as 500k, dollars such as '$2', or off."
_LESS_THAN_A_CALL = 1000


def profile_names() -> list[str]:
    """List the profiles, for shell completion."""
    return Store().names()


AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Yes = Annotated[bool, Option("--yes", "-y", help="Do not ask.")]
Chosen = Annotated[
    str | None,
    Option(
        "--profile", "-p", metavar="NAME", help="The profile that is meant.", autocompletion=profile_names
    ),
]
Name = Annotated[str, Argument(metavar="NAME", help="The profile.", autocompletion=profile_names)]
OptionalName = Annotated[
    str | None,
    Argument(metavar="NAME", help="The profile; by default the chosen one.", autocompletion=profile_names),
]
Names = Annotated[
    list[str] | None,
    Argument(metavar="NAME", help="Profiles; by default the chosen one.", autocompletion=profile_names),
]
NameOrAll = Annotated[
    str | None, Argument(metavar="NAME", help="The profile; by default all.", autocompletion=profile_names)
]
DryRun = Annotated[bool, Option("--dry-run", help="Say what would happen, and change nothing.")]
OutputFile = Annotated[Path | None, Option("--output", "-o", metavar="FILE", help="In place of stdout.")]
Everyone = Annotated[bool, Option("--all", help="Every profile.")]

ModelName = Annotated[
    str | None, Option("--model", metavar="MODEL", help="The model's name at its provider.")
]
Provider = Annotated[
    str | None,
    Option(
        metavar="P",
        help="openai, anthropic, openrouter or custom; by default guessed.",
        autocompletion=lambda: list(PROVIDERS),
    ),
]
BaseUrl = Annotated[str | None, Option(metavar="URL", help="An OpenAI-compatible server.")]
ApiKeyStdin = Annotated[bool, Option("--api-key-stdin", help="Read the model's key from stdin, or ask.")]
KeyInProfile = Annotated[
    bool, Option("--key-in-profile", help="Put the model's key in its .env, and not in the relay.")
]
ContextLength = Annotated[int | None, Option(metavar="N", help="The model's context length in tokens.")]
BotTokenStdin = Annotated[
    bool, Option("--bot-token-stdin", help="Read a Telegram bot token from stdin (after the key), or ask.")
]
AllowedUsers = Annotated[
    str | None, Option(metavar="IDS", help="Telegram ids that may use the bot: 42,1007.")
]
PortOption = Annotated[
    int | None, Option("--port", min=1024, max=65535, metavar="N", help="The API port on the loopback.")
]
Timezone = Annotated[str | None, Option(metavar="ZONE", help="Such as Asia/Shanghai; by default the host's.")]
Description = Annotated[str | None, Option(metavar="TEXT", help="What the profile is for.")]
ImageName = Annotated[
    str | None, Option("--image", metavar="IMAGE", help="Any image that holds Hermes Agent.")
]
AgentVersion = Annotated[
    str | None, Option(metavar="V", help="A release of Hermes Agent, such as 0.22.2, or `latest`.")
]
ForARun = Annotated[
    str | None, Option(metavar="AMOUNT", help="The most for the whole run: 50000 tokens, or '$2'.")
]
AllowDowngrade = Annotated[
    bool, Option("--allow-downgrade", help="Take a snapshot, then start an older agent on a newer database.")
]


def selection(names: list[str] | None, everyone: bool, chosen: str | None) -> Selection:
    return Selection(tuple(names or ()), everyone, chosen)


def amount(option: str, text: str | None) -> int | str | None:
    """Parse an option's amount into tokens, or into dollars as text such as "$2.00"."""
    try:
        limit = None if text is None else read_amount(text)
    except ValueError as error:
        # The shell takes the $2 of "$2.50" for a variable.
        fix = "Put an amount in dollars in single quotes." if (text or ".").startswith(".") else AMOUNT_HELP
        raise UsageError(f"{option} {error}", fix=fix) from None
    if isinstance(limit, int) and limit < _LESS_THAN_A_CALL:
        note(f"warning: {option} {limit} counts tokens, and allows one call. For dollars, write '${limit}'")
    return limit


def not_both(given: Mapping[str, object]) -> None:
    """Refuse two options that exclude each other. `given` has their values by their flags."""
    if all(given.values()):
        raise UsageError(f"both {' and '.join(given)} were given", fix="Give one or the other.")


def chosen_image(image: str | None, agent_version: str | None) -> str | None:
    not_both({"--image": image, "--agent-version": agent_version})
    return Recipe(agent_version).name if agent_version else image


def require_file(path: Path | None) -> None:
    """Refuse `-o -` for output that is not text."""
    if str(path) == "-":
        raise UsageError("this cannot be written to stdout", fix="Name a file with -o.")


def words(*lists: str) -> tuple[str, ...]:
    """Split lists of names that have commas or spaces between them."""
    return tuple(" ".join(lists).replace(",", " ").split())


def warn_if_settings_are_broken(app: App) -> None:
    """Warn of a broken settings.toml, in a command that reports on the machine and works without it."""
    try:
        _ = app.store.settings
    except HermesError as error:
        note(f"warning: nothing starts, and no alert is sent, while {error}")


def restart_hint(profile: Profile) -> str:
    return f" To apply it: {command(f'up {profile.name}')}" if profile.wanted_marker.exists() else ""
