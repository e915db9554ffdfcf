"""`runs apply`"""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Option

from orchestrator.app import App
from orchestrator.cli import options
from orchestrator.cli.output import say, say_json
from orchestrator.cli.runs import AllowSecrets, IgnoredYes, RunId, Tasks
from orchestrator.files.text import escaped
from orchestrator.runs import LandOptions, LandResult, find_run, land


def apply(
    app: App,
    run_id: RunId,
    tasks: Tasks = None,
    to: Annotated[Path | None, Option(metavar="DIR", help="Another folder than the run's workspace.")] = None,
    commit: Annotated[bool, Option("--commit", help="Make a commit for each task, on this branch.")] = False,
    branch: Annotated[
        str | None, Option(metavar="NAME", help="Make those commits on a branch, and change no file.")
    ] = None,
    from_base: Annotated[
        bool, Option("--from-base", help="Start that branch at the commit that the run started on.")
    ] = False,
    conflict_markers: Annotated[
        bool, Option("--conflict-markers", help="Mark conflicts in the files, for you to resolve.")
    ] = False,
    message: Annotated[
        str | None, Option("--message", "-m", metavar="TEXT", help="Make one commit, with this message.")
    ] = None,
    edit: Annotated[bool, Option("--edit", "-e", help="Open each commit's message in your editor.")] = False,
    no_verify: Annotated[
        bool, Option("--no-verify", help="Skip the pre-commit and commit-msg hooks.")
    ] = False,
    hooks_on_host: Annotated[
        bool, Option("--hooks-on-host", help="Run pre-commit and post-commit here, on the subagents' work.")
    ] = False,
    check: Annotated[bool, Option("--check", help="First run the checks on the combined result.")] = False,
    again: Annotated[
        bool, Option("--again", help="Also patches that landed before, and were undone.")
    ] = False,
    allow_secrets: AllowSecrets = False,
    dry_run: options.DryRun = False,
    yes: IgnoredYes = False,
    as_json: options.AsJson = False,
) -> int:
    """By default those of the tasks that succeeded. Either all of them land, or nothing changes."""
    wanted = LandOptions(
        tasks=tuple(tasks or ()),
        to=to,
        commit=commit,
        branch=branch,
        from_base=from_base,
        conflict_markers=conflict_markers,
        message=message,
        edit=edit,
        no_verify=no_verify,
        hooks_on_host=hooks_on_host,
        check=check,
        again=again,
        allow_secrets=allow_secrets,
        dry_run=dry_run,
    )
    result = land(app.store, app.runtime, find_run(app.store, run_id), wanted)
    if as_json:
        say_json(asdict(result))
    else:
        _say_result(result, wanted)
    return int(bool(result.conflicts))


def _say_result(result: LandResult, wanted: LandOptions) -> None:
    tasks = ", ".join(result.tasks)
    if result.checked:
        say(f"The checks of {', '.join(result.checked)} pass on the combined result.")
    if result.commits:
        place = f"the new branch {result.branch}" if result.is_new_branch else result.branch
        say(f"{'Would commit' if wanted.dry_run else 'Committed'} on {place}:")
        for made in result.commits:
            say(f"  {f'{made.commit[:7]} ' if made.commit else ''}{made.task}: {made.subject}")
    elif result.files:
        say(f"{'Would apply' if wanted.dry_run else 'Applied'} {tasks} in {escaped(result.folder)}:")
        say("\n".join(f"  {escaped(path)}" for path in result.files))
        if result.conflicts:
            say(f"{'There would be conflicts' if wanted.dry_run else 'Resolve the marked conflicts'} in:")
            say("\n".join(f"  {escaped(path)}" for path in result.conflicts))
    elif tasks:
        say(f"The changes of {tasks} are there already{', so no commit was made' if wanted.branch else ''}.")
    else:
        say("There is no patch left to apply.")
        if before := result.applied_before:
            say(f"  Applied before: {', '.join(before)}. If you have undone that, add --again.")
