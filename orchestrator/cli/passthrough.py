"""Any command that is not ours runs in the profile's container, unchanged."""

import sys
from contextlib import closing
from difflib import get_close_matches

from orchestrator.cli import help as help_text
from orchestrator.cli.catalog import COMMANDS
from orchestrator.cli.output import log_to_stderr, note
from orchestrator.cli.terminal import connect, has_terminal
from orchestrator.errors import HermesError, UsageError, command
from orchestrator.fleet.session import container_for
from orchestrator.profiles.active import choose
from orchestrator.profiles.store import Store

_WRONG_USAGE = 2


def pass_through(name: str | None, arguments: list[str]) -> int:
    log_to_stderr()
    store = Store()
    if name is None and not store.names():
        if not arguments:
            print(help_text.overview())
            return 0
        if guess := _misspelt(arguments):
            raise UsageError(f"there is no command {arguments[0]!r}", fix=guess)
    profile = choose(store, name)
    if _starts_gateway(arguments):
        raise HermesError(
            "the gateway is started by `up`",
            "A second one would share the first one's data directory and bot.",
            f"Use: {command(f'up {profile.name}')}",
        )
    tty = has_terminal()
    env = {"TERM": "xterm-256color"} if tty else {}
    with (
        container_for(store, profile) as container,
        closing(store.engine.exec(container, ["hermes", *arguments], tty=tty, env=env)) as process,
    ):
        code = connect(process, tty=tty)
    if code == _WRONG_USAGE and (guess := _misspelt(arguments)):
        sys.stdout.flush()
        note(guess)
    return code


def _starts_gateway(arguments: list[str]) -> bool:
    words = [word for word in arguments if not word.startswith("-")]
    asks_help = bool({"-h", "--help"} & set(arguments))
    is_prompt = bool({"-z", "--oneshot"} & set(arguments))
    return words[:2] in (["gateway"], ["gateway", "run"]) and not (asks_help or is_prompt)


def _misspelt(arguments: list[str]) -> str:
    ours = {name.split()[0] for name in COMMANDS}
    close = (
        get_close_matches(arguments[0], ours, n=1, cutoff=0.75)
        if arguments and arguments[0] not in ours
        else []
    )
    return f"Did you mean: {command(close[0])}" if close else ""
