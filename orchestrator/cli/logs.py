"""The command `logs`."""

import json
from typing import Annotated

from typer import Option

from orchestrator.app import App
from orchestrator.cli import options
from orchestrator.cli.output import note, say_json_list
from orchestrator.gateways import read_logs


def logs(
    app: App,
    names: options.Names = None,
    everyone: options.Everyone = False,
    lines: Annotated[
        int, Option("--lines", "-n", min=0, metavar="N", help="How many of each profile's last lines.")
    ] = 50,
    follow: Annotated[bool, Option("--follow", "-f", help="Go on with new lines until Ctrl-C.")] = False,
    profile: options.Chosen = None,
    as_json: options.AsJson = False,
) -> None:
    """With no name, or the name of a log such as errors or gateway, this is the agent's own command.

    That one filters by --level and --since. For a profile that is named like a log, write: logs -- errors
    """
    found = read_logs(
        app.store, app.runtime, options.selection(names, everyone, profile), lines=lines, follow=follow
    )
    if as_json and not follow:
        say_json_list(found)
        return
    line, is_prefixed = None, everyone or len(names or ()) > 1
    for line in found:
        prefix = f"{line['profile']} | " if is_prefixed else ""
        print(json.dumps(line) if as_json else prefix + line["text"], flush=True)
    if line is None and lines:
        note("Nothing has been logged yet.")
