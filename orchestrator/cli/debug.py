"""`debug share`"""

from datetime import datetime
from pathlib import Path
from typing import Annotated

from typer import Option

from orchestrator.cli import options
from orchestrator.cli.documents import save_document
from orchestrator.cli.output import note, say, say_json
from orchestrator.health.debug_report import debug_report
from orchestrator.profiles.store import Store


def share(
    name: options.NameOrAll = None,
    output: Annotated[Path | None, Option("--output", "-o", metavar="FILE", help="Where to write.")] = None,
    yes: options.Yes = False,
    profile: options.Chosen = None,
    as_json: options.AsJson = False,
) -> None:
    """It holds versions, doctor's findings, settings without their secrets, and the end of the logs."""
    options.require_file(output)
    store, chosen = Store(), name or profile
    report = debug_report(store, [store.profile(chosen)] if chosen else store.profiles())
    path = (output or Path(f"hermesctl-debug-{datetime.now():%Y%m%d-%H%M%S}.md")).absolute()
    save_document(report, path, yes=yes, mode=0o600)
    if as_json:
        say_json({"path": path})
    else:
        say(str(path))
    note("Nothing was uploaded. Read it before you share it: an error in a log may quote a conversation.")
