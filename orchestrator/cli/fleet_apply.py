"""The command `fleet apply`."""

from dataclasses import asdict

from orchestrator.app import App
from orchestrator.cli import options
from orchestrator.cli.fleet import File, Prune, show_plan
from orchestrator.cli.output import note, report, say, say_json
from orchestrator.cli.prompts import confirm
from orchestrator.errors import command
from orchestrator.files.text import listed
from orchestrator.fleetfile import Report, apply_fleet


def apply(
    app: App,
    file: File,
    prune: Prune = False,
    yes: options.Yes = False,
    as_json: options.AsJson = False,
) -> int:
    """It shows the plan and asks first. If it is interrupted, run it again."""

    def ask(found: Report) -> None:
        show_plan(found, note if as_json else say)
        confirm("Apply this?", yes=yes)

    applied = apply_fleet(app.store, app.runtime, file, ask, prune=prune)
    for error in applied.failures.values():
        report(error)
    if as_json:
        say_json(asdict(applied.report) | {"failed": list(applied.failures)})
    elif applied.failures:
        note(f"Not finished: {listed(applied.failures)}. Fix that, then: {command(f'fleet apply {file}')}")
    elif changed := {change.profile for change in applied.report.changes}:
        say(f"Changed {listed(changed, 20)}.")
    elif applied.report.commands:
        say("The secrets are as they were.")
    else:
        show_plan(applied.report, say)
    return int(bool(applied.failures))
