"""The command `init`."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Option

from orchestrator.app import App
from orchestrator.cli import options
from orchestrator.cli.output import note, report, say, say_json
from orchestrator.cli.prompts import confirm
from orchestrator.errors import command
from orchestrator.files.text import escaped, visible
from orchestrator.runs import init_project, prove_project


def init(
    app: App,
    repo: Annotated[
        Path | None, Option(metavar="DIR", help="The project; by default the top of this repository.")
    ] = None,
    replace: Annotated[bool, Option("--replace", help="Write the file anew, though there is one.")] = False,
    profile: options.Chosen = None,
    yes: options.Yes = False,
    as_json: options.AsJson = False,
) -> int:
    """A file that is there is kept. No model is called. The exit code is 0 only if the check passes."""
    ask = partial(confirm, yes=yes)
    project = init_project(app.store, repo, ask, anew=replace)
    note(f"{'Wrote' if project.is_written else 'Kept'} {escaped(project.file)}")
    for key, value in project.keys.items():
        lines = value if isinstance(value, tuple) else str(value).strip().split("\n")
        for number, line in enumerate(lines):
            note(f"  {'' if number else key:12} {visible(line)}")
    for text in project.notes:
        note(f"warning: {text}")
    project = prove_project(app.store, app.runtime, project, profile, ask)
    if project.failure:
        report(project.failure)
    if as_json:
        say_json(project.as_json())
    elif not project.failure:
        say(f"The check passes on the untouched code ({project.seconds:.0f} s).")
        say(f"Commit {project.file.name}, and start a task: " + command('run "GOAL"'))
    return int(project.failure is not None)
