"""The commands `run`, `fanout`, `pair` and `runs`."""

import sys
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from orchestrator import units
from orchestrator.cli import diff_view, options
from orchestrator.cli.output import note, say, say_json, say_json_list, say_table
from orchestrator.cli.prompts import confirm
from orchestrator.cli.run_view import say_run, say_task, show_progress
from orchestrator.errors import command
from orchestrator.files.text import escaped
from orchestrator.machine import Machine
from orchestrator.runs import review
from orchestrator.runs import submit as runs
from orchestrator.runs.goal import MAX_ATTEMPTS
from orchestrator.runs.pair import MAX_ROUNDS
from orchestrator.runs.report import RunSummary
from orchestrator.store.store import Store


def _run_ids() -> list[str]:
    return ["last", *runs.run_ids(Store())]


RunId = Annotated[
    str,
    Argument(metavar="RUN", help="A run's id, any unique part of it, or `last`.", autocompletion=_run_ids),
]
AnyRunId = Annotated[
    str | None,
    Argument(metavar="RUN", help="A run's id or part of it; by default the last.", autocompletion=_run_ids),
]
Tasks = Annotated[list[str] | None, Argument(metavar="TASK", help="Only these tasks.")]
AllowSecrets = Annotated[bool, Option("--allow-secrets", help="Also land a patch that holds a secret.")]
IgnoredYes = Annotated[bool, Option("--yes", "-y", hidden=True)]
"""An ignored --yes for commands that ask nothing, since scripts pass it to whatever sounds destructive."""
Goal = Annotated[str, Argument(metavar="GOAL", help="What is to be done, written out.")]
Repo = Annotated[Path | None, Option(metavar="DIR", help="The project; by default the current folder.")]
Check = Annotated[str | None, Option(metavar="CMD", help="Must exit 0 on the result.")]
Setup = Annotated[str | None, Option(metavar="CMD", help="Installs the project's dependencies, once.")]
Image = Annotated[str | None, Option("--image", metavar="IMAGE", help="An image with the project's tools.")]
Network = Annotated[
    str | None,
    Option(metavar="HOSTS", help="What it reaches: model (alone), profile, or hosts with commas between."),
]
BriefsOnly = Annotated[
    bool, Option("--dry-run", help="Print the exact briefs and what each task gets, and spend nothing.")
]


def run(
    machine: Machine,
    goal: Goal,
    done_when: Annotated[
        str | None, Option(metavar="TEXT", help="How it can tell that it has finished.")
    ] = None,
    check: Check = None,
    context: Annotated[str | None, Option(metavar="TEXT", help="What it must know.")] = None,
    files: Annotated[
        list[str] | None, Option("--file", metavar="PATH", help="Where to start. Repeat it for more.")
    ] = None,
    attempts: Annotated[
        int, Option(min=1, max=MAX_ATTEMPTS, metavar="N", help="Try it N times, and compare the results.")
    ] = 1,
    repo: Repo = None,
    model: options.ModelName = None,
    timeout: Annotated[str | None, Option(metavar="TIME", help="The deadline, such as 15m.")] = None,
    max_turns: Annotated[int | None, Option(min=1, metavar="N", help="The most model calls.")] = None,
    setup: Setup = None,
    image: Image = None,
    network: Network = None,
    budget: options.ForARun = None,
    history: Annotated[
        bool | None, Option(help="Whether git log and blame work. History can hold secrets.")
    ] = None,
    skills: Annotated[
        list[str] | None, Option("--skill", metavar="NAME", help="A skill of the profile that it gets.")
    ] = None,
    mcp: Annotated[
        list[str] | None, Option(metavar="NAME", help="An MCP server of the profile that it gets.")
    ] = None,
    mounts: Annotated[
        list[str] | None, Option("--mount", metavar="DIR", help="A folder that it may read.")
    ] = None,
    dry_run: BriefsOnly = False,
    profile: options.Chosen = None,
    as_json: options.AsJson = False,
) -> int:
    """Your folder does not change until `runs apply`. The exit code is 0 if any attempt succeeded."""
    brief = {"goal": goal, "done_when": done_when, "check": check, "context": context, "files": files}
    how = {"model": model, "timeout": timeout, "max_turns": max_turns, "setup": setup, "image": image}
    inputs = {"history": history, "skills": skills, "mcp": mcp, "mounts": mounts}
    request = runs.GoalRequest(
        task={**brief, **how, **inputs, "network": _hosts(network)},
        repo=repo,
        attempts=attempts,
        profile=profile,
        budget=options.amount("--budget", budget),
    )
    if dry_run:
        _say_briefs(runs.preview_goal(machine, request), as_json)
        return 0
    return say_run(runs.run_goal(machine, request, show_progress), as_json)


def fanout(
    machine: Machine,
    file: Annotated[Path, Argument(metavar="TASKS.toml", help="The task file, or - for stdin.")],
    concurrency: Annotated[
        int | None, Option(min=1, metavar="N", help="Exactly this many at once; by default it adapts.")
    ] = None,
    budget: options.ForARun = None,
    dry_run: BriefsOnly = False,
    profile: options.Chosen = None,
    as_json: options.AsJson = False,
) -> int:
    """Your folder does not change until `runs apply`. The exit code is 1 if any task did not succeed."""
    request = runs.FanoutRequest(
        tasks=file, profile=profile, concurrency=concurrency, budget=options.amount("--budget", budget)
    )
    if dry_run:
        _say_briefs(runs.preview_fan_out(machine, request), as_json)
        return 0
    return say_run(runs.fan_out(machine, request, show_progress), as_json)


def pair(
    machine: Machine,
    goal: Goal,
    repo: Repo = None,
    coder: Annotated[
        str, Option(metavar="P", help="The profile that writes.", autocompletion=options.profile_names)
    ] = "coder",
    reviewer: Annotated[
        str, Option(metavar="P", help="The profile that reviews.", autocompletion=options.profile_names)
    ] = "reviewer",
    rounds: Annotated[
        int, Option(min=1, max=MAX_ROUNDS, metavar="N", help=f"The most rounds, up to {MAX_ROUNDS}.")
    ] = 3,
    check: Check = None,
    context: Annotated[str, Option(metavar="TEXT", help="Background for both sides.")] = "",
    setup: Setup = None,
    image: Image = None,
    network: Network = None,
    timeout: Annotated[
        str | None, Option(metavar="TIME", help="The deadline of each step, such as 15m.")
    ] = None,
    max_turns: Annotated[
        int | None, Option(min=1, metavar="N", help="The most model calls in a step.")
    ] = None,
    budget: options.ForARun = None,
    yes: options.Yes = False,
    as_json: options.AsJson = False,
) -> int:
    """Each side works as its own profile. The exit code is 0 only when the work is approved."""
    request = runs.PairRequest(
        goal=goal,
        repo=repo,
        coder=coder,
        reviewer=reviewer,
        rounds=rounds,
        check=check,
        context=context,
        setup=setup,
        image=image,
        network=_hosts(network),
        timeout=timeout,
        max_turns=max_turns,
        budget=options.amount("--budget", budget),
    )
    return say_run(runs.run_pair(machine, request, partial(confirm, yes=yes), show_progress), as_json)


def _hosts(text: str | None) -> tuple[str, ...] | None:
    return None if text is None else options.words(text)


def list_(machine: Machine, as_json: options.AsJson = False) -> None:
    summaries = runs.summarize_runs(machine.store)
    if as_json:
        say_json([one.as_json() for one in summaries])
    elif summaries:
        say_table(("RUN", "STARTED", "STATUS", "SUCCEEDED", "TOKENS", "WHAT"), map(_row, summaries))
    else:
        say("There is no run yet. Start one: " + command('run "GOAL"'))


def show(
    machine: Machine,
    run_id: AnyRunId = None,
    task: Annotated[str | None, Argument(metavar="TASK", help="Show all of this one task.")] = None,
    as_json: options.AsJson = False,
) -> None:
    if task:
        say_task(review.show_task(machine.store, run_id, task), as_json)
    else:
        say_run(runs.show_run(machine.store, run_id), as_json, with_timeline=True)


def diff(
    machine: Machine,
    run_id: AnyRunId = None,
    tasks: Tasks = None,
    stat: Annotated[bool, Option("--stat", help="Only the files, with their counts of lines.")] = False,
    version: Annotated[int | None, Option(min=1, metavar="N", help="An earlier version of the task.")] = None,
    allow_secrets: Annotated[bool, Option("--allow-secrets", help="Also print secrets.")] = False,
    as_json: options.AsJson = False,
) -> None:
    """By default those that succeeded. In a pipe or a file it is the exact patch, for `git apply`."""
    exact = not (stat or as_json or sys.stdout.isatty())
    request = review.DiffRequest(
        run=run_id, tasks=tuple(tasks or ()), version=version, exact=exact, allow_secrets=allow_secrets
    )
    diffs = review.diff_run(machine.store, request)
    if as_json:
        say_json_list((one.as_json() for one in diffs), "tasks")
    elif not diffs:
        note("There is no change to show.")
    elif stat:
        diff_view.say_stats(diffs)
    elif exact:
        diff_view.write_patches(diffs)
    else:
        diff_view.page_patches(diffs)


def logs(
    machine: Machine,
    run_id: AnyRunId = None,
    tasks: Tasks = None,
    follow: Annotated[bool, Option("--follow", "-f", help="Go on until the run ends.")] = False,
    as_json: options.AsJson = False,
) -> None:
    lines = runs.read_logs(machine.store, run_id, tasks or (), follow=follow)
    if as_json:
        say_json_list({"task": name, "line": line} for name, line in lines)
        return
    for name, line in lines:
        say(f"{name}: {line}")
        sys.stdout.flush()


def resume(
    machine: Machine,
    run_id: RunId,
    failed: Annotated[bool, Option("--failed", help="Also try the tasks that failed again.")] = False,
    budget: options.ForARun = None,
    as_json: options.AsJson = False,
) -> int:
    """Tasks see the workspace as it was when the run began."""
    request = runs.ResumeRequest(run=run_id, retry_failed=failed, budget=options.amount("--budget", budget))
    return say_run(runs.resume_run(machine, request, show_progress), as_json)


def prune(
    machine: Machine,
    keep: Annotated[int, Option(min=0, metavar="N", help="Keep the newest N runs.")] = 20,
    days: Annotated[
        int, Option(min=0, max=36500, metavar="N", help="Keep those of the last N days too.")
    ] = 0,
    dry_run: options.DryRun = False,
    yes: options.Yes = False,
    as_json: options.AsJson = False,
) -> None:
    request = runs.PruneRequest(keep=keep, days=days, dry_run=dry_run)
    removed = runs.prune_runs(machine.store, request, partial(confirm, yes=yes))
    if as_json:
        say_json({"removed": removed, "dry_run": dry_run})
    else:
        say(f"{'Would remove' if dry_run else 'Removed'} {units.counted(len(removed), 'run')}.")


def _row(run: RunSummary) -> tuple[str, ...]:
    succeeded, tokens = f"{run.succeeded} of {run.total}", f"{run.total_tokens:,}"
    succeeded += f", {run.blocked} blocked" if run.blocked else ""
    return run.run, units.local_time(run.created), run.status, succeeded, tokens, run.title


def _say_briefs(preview: runs.Preview, as_json: bool) -> None:
    briefs = preview.briefs()
    if as_json:
        rows = (
            {"id": task.id, "profile": task.profile, "brief": brief, "inputs": inputs}
            for task, brief, inputs in briefs
        )
        say_json_list(rows, "tasks")
        return
    attempts = preview.plan.attempts
    for task, brief, inputs in islice(briefs, 1 if attempts else None):
        say(f"===== {f'each of {attempts} attempts' if attempts else task.id}, as {task.profile} =====")
        say("It gets the brief below, and:" if inputs else "It gets only the brief below.")
        say("".join(f"  - {escaped(line)}\n" for line in inputs))
        say(brief)
