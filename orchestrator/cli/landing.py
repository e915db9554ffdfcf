"""`runs apply`"""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Option

from orchestrator.cli import options
from orchestrator.cli.output import say, say_json
from orchestrator.cli.runs import AllowSecrets, IgnoredYes, RunId, Tasks
from orchestrator.files.text import escaped
from orchestrator.machine import Machine
from orchestrator.runs.landing import land as landing
from orchestrator.runs.landing.in_files import Applied


def apply(
    machine: Machine,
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
    request = landing.ApplyRequest(
        run=run_id,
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
    applied = landing.apply_patches(machine, request)
    if as_json:
        say_json(asdict(applied))
    else:
        _say_applied(applied, request)
    return int(bool(applied.conflicts))


def _say_applied(applied: Applied, request: landing.ApplyRequest) -> None:
    tasks = ", ".join(applied.tasks)
    if applied.checked:
        say(f"The checks of {', '.join(applied.checked)} pass on the combined result.")
    if applied.commits:
        place = f"the new branch {applied.branch}" if applied.is_new_branch else applied.branch
        say(f"{'Would commit' if request.dry_run else 'Committed'} on {place}:")
        for made in applied.commits:
            say(f"  {f'{made.commit[:7]} ' if made.commit else ''}{made.task}: {made.subject}")
    elif applied.files:
        say(f"{'Would apply' if request.dry_run else 'Applied'} {tasks} in {escaped(applied.folder)}:")
        say("\n".join(f"  {escaped(path)}" for path in applied.files))
        if applied.conflicts:
            say(f"{'There would be conflicts' if request.dry_run else 'Resolve the marked conflicts'} in:")
            say("\n".join(f"  {escaped(path)}" for path in applied.conflicts))
    elif tasks:
        say(f"The changes of {tasks} are there already{', so no commit was made' if request.branch else ''}.")
    else:
        say("There is no patch left to apply.")
        if before := applied.applied_before:
            say(f"  Applied before: {', '.join(before)}. If you have undone that, add --again.")
