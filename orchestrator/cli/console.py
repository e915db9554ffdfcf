"""The command `console`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from orchestrator.app import App
from orchestrator.cli import options
from orchestrator.cli.browser import open_in_browser
from orchestrator.cli.output import note, say, say_json
from orchestrator.errors import command
from orchestrator.host import CODE_SECONDS, open_console, stop_console
from orchestrator.runs import find_run


def console(
    app: App,
    folders: Annotated[
        list[Path] | None,
        Argument(metavar="[FOLDER]...", help="Projects for new work, besides those of earlier runs."),
    ] = None,
    run: Annotated[str | None, Option(metavar="ID", help="Open it on this run, such as `last`.")] = None,
    port: Annotated[
        int | None, Option(min=1, max=65535, metavar="N", help="Its port on the loopback; by default any.")
    ] = None,
    url: Annotated[
        str | None, Option("--url", metavar="URL", help="The address of your reverse proxy in front of it.")
    ] = None,
    no_open: Annotated[bool, Option("--no-open", help="Do not open a browser.")] = False,
    stop: Annotated[bool, Option("--stop", help="Stop it, which signs every browser out.")] = False,
    as_json: options.AsJson = False,
) -> None:
    """It prints an address that signs one browser in, and goes on in the background.

    With -p NAME, this is the agent's own command.
    """
    if stop:
        was_running = stop_console(app.store)
        if as_json:
            say_json({"stopped": was_running})
        else:
            say("Stopped the console." if was_running else "The console is not running.")
        return
    run = find_run(app.store, run).id if run else ""
    sign_in = open_console(app.store, folders or (), run=run, port=port, url=url)
    if as_json:
        say_json(asdict(sign_in))
        return
    say(sign_in.url)
    note(f"This address signs one browser in, within {CODE_SECONDS // 60} minutes.")
    note(f"The console goes on in the background. To stop it: {command('console --stop')}")
    if not (no_open or url):
        open_in_browser(sign_in.url)
