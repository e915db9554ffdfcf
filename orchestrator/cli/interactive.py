"""The commands `shell` and `dashboard`."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from itertools import takewhile
from typing import Annotated

from typer import Argument, Option

from orchestrator.app import App
from orchestrator.cli import options
from orchestrator.cli.browser import open_in_browser
from orchestrator.cli.output import note, say_fields, say_json
from orchestrator.cli.terminal import run_on_terminal
from orchestrator.engines import capture
from orchestrator.errors import HermesError, UsageError, command
from orchestrator.gateways import container_for, open_dashboard
from orchestrator.images import agent_command
from orchestrator.store import Profile, choose_profile

_SHELL = ("sh", "-c", 'exec "$(command -v bash || echo sh)"')


def shell(
    app: App,
    arguments: Annotated[
        list[str] | None,
        Argument(
            metavar="[NAME] [-- COMMAND]",
            help="The profile, by default the chosen one; and a command to run in place of the shell.",
            autocompletion=options.profile_names,
        ),
    ] = None,
    allow_downgrade: options.AllowDowngrade = False,
    profile: options.Chosen = None,
) -> int:
    """It has the agent's files, user and network, whether or not the profile is up."""
    names = list(takewhile(lambda word: word != "--", arguments or ()))
    if len(names) > 1:
        raise UsageError("a command goes after --", fix=f"For example: {command('shell coder -- ls -l')}")
    chosen = choose_profile(app.store, names[0] if names else profile)
    words = (arguments or [])[len(names) + 1 :]
    return run_in(app, chosen, words or _SHELL, allow_downgrade=allow_downgrade)


def run_in(app: App, profile: Profile, words: Sequence[str], *, allow_downgrade: bool) -> int:
    """Run a command on the user's terminal, in a container that is started if the profile is down."""
    with container_for(app.store, app.runtime, profile, allow_downgrade=allow_downgrade) as container:
        return run_on_terminal(app.runtime.engine, container, words)


def has_command(app: App, profile: Profile, word: str) -> bool:
    """Ask a profile's agent whether it has a command. One that cannot be asked is taken to have none."""
    with suppress(HermesError), container_for(app.store, app.runtime, profile) as container:
        return (
            capture(app.runtime.engine, container, agent_command(word, "--help"), timeout=60).exit_code == 0
        )
    return False


def dashboard(
    app: App,
    name: options.OptionalName = None,
    port: Annotated[
        int | None, Option(min=0, max=65535, metavar="N", help="Its port on the loopback; by default any.")
    ] = None,
    no_open: Annotated[bool, Option("--no-open", help="Do not open a browser.")] = False,
    profile: options.Chosen = None,
    as_json: options.AsJson = False,
) -> None:
    """It runs until Ctrl-C. With --status, --stop, --host or register, this is the agent's own command."""
    with open_dashboard(app.store, app.runtime, name or profile, port) as (running, ended):
        if as_json:
            say_json(asdict(running))
        else:
            password = running.password or "the one in the profile's settings"
            say_fields({"Address": running.url, "Username": running.username, "Password": password})
        sys.stdout.flush()
        if not (no_open or as_json):
            open_in_browser(running.url)
        if ended is None:
            note("It was running already, and ends with the command that started it.")
            return
        with suppress(KeyboardInterrupt):
            note("Ctrl-C stops it.")
            ended.wait()
            note(f"The dashboard has ended. To start it again: {command(f'dashboard {running.name}')}")
