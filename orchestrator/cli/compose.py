"""`compose export` and `compose check`"""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from orchestrator.cli import options
from orchestrator.cli.documents import say_document
from orchestrator.cli.output import say, say_json
from orchestrator.health.compose_check import check_services
from orchestrator.health.compose_export import export_compose
from orchestrator.health.compose_reading import read_services
from orchestrator.profiles.store import Store


def export(
    names: Annotated[list[str] | None, Argument(metavar="[NAME]...", help="By default all.")] = None,
    everyone: Annotated[bool, Option("--all", help="Every profile, which is the default.")] = False,
    output: options.OutputFile = None,
    yes: options.Yes = False,
    profile: options.Chosen = None,
) -> None:
    """The file holds no secret, and passes the checks that `up` makes."""
    store = Store()
    text = export_compose(store, options.selected(store, names, everyone or not (names or profile), profile))
    say_document(text, output, f"To start it: docker compose -f {output} up --detach --wait", yes=yes)


def check(
    file: Annotated[Path, Argument(metavar="FILE", help="A Compose file, or - for stdin.")],
    as_json: options.AsJson = False,
) -> int:
    """It exits 1 if two services share one. It needs no engine."""
    services = read_services(file)
    findings = check_services(services)
    ok = not any(finding.level == "error" for finding in findings)
    if as_json:
        say_json({"ok": ok, "findings": [asdict(finding) for finding in findings]})
    else:
        for finding in findings:
            say(f"{finding.level}: {finding.what}\n  {finding.fix}")
        if ok:
            say(f"No two services share a writable folder, a port or a bot ({len(services)} checked).")
    return int(not ok)
