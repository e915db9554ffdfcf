"""Prints a run's results."""

from textwrap import indent
from typing import Any

from orchestrator.cli.output import say, say_json, say_table
from orchestrator.cli.progress import status_line
from orchestrator.errors import command
from orchestrator.subagents.journal import Run
from orchestrator.subagents.report import full_report
from orchestrator.subagents.result import Result
from orchestrator.subagents.timeline import timeline_of

_TIMELINE_WIDTH = 30
_ANSWER_CHARACTERS = 2000


def say_run(run: Run, as_json: bool, *, with_timeline: bool = False) -> int:
    """Returns the exit code that the run's result calls for."""
    report = full_report(run)
    if as_json:
        say_json(report)
    else:
        results = run.results()
        for task in report["tasks"]:
            _say_task(run, task, results[task["id"]])
        if with_timeline:
            _say_timeline(results)
        _say_ending(report, has_folder=run.plan.workspace is not None)
    return int(report["status"] != "succeeded")


def _say_task(run: Run, task: dict[str, Any], result: Result) -> None:
    say(status_line(task["id"], result))
    if answer := task["answer"].strip():
        more = f" ... (all of it: {run.files(task['id']).answer})" * (len(answer) > _ANSWER_CHARACTERS)
        say(indent(answer[:_ANSWER_CHARACTERS] + more, "  | ", lambda _: True))
    if task["patch"]:
        say(f"  Patch: {task['patch']}")
    if result.status == "check-failed":
        say(f"  Output of the check: {task['check_log']}")
    say()


def _say_timeline(results: dict[str, Result]) -> None:
    whole, spans = timeline_of(results)
    if not spans:
        return

    def bar(name: str) -> str:
        if name not in spans:
            return "·" * _TIMELINE_WIDTH
        start, end = (int(share * (_TIMELINE_WIDTH - 1)) for share in spans[name])
        return ("·" * start + "█" * (end - start + 1)).ljust(_TIMELINE_WIDTH, "·")

    say_table(
        ("TASK", f"0 s{f'{whole:.0f} s':>{_TIMELINE_WIDTH - 3}}", "STATUS", "TOKENS"),
        ((name, bar(name), one.status, f"{one.usage.total_tokens:,}") for name, one in results.items()),
    )
    say()


def _say_ending(report: dict[str, Any], *, has_folder: bool) -> None:
    run, tokens = report["run"], f"{report['total_tokens']:,} tokens"
    if "approved" in report:
        verdict = "Approved" if report["approved"] else "Not approved"
        say(f"{verdict} after round {report['rounds']}: {report['reason']} ({tokens})")
        if report["report"]:
            say(f"The review: {report['report']}")
        can_apply = report["approved"] and report["patch"]
    else:
        say(f"Run {run}: {report['succeeded']} of {report['total']} succeeded ({tokens})")
        can_apply = any(task["patch"] and task["status"] == "succeeded" for task in report["tasks"])
    if report["status"] in ("interrupted", "cancelled"):
        say(f"To go on: {command(f'runs resume {run}')}")
    elif can_apply and report["status"] != "running":
        say(f"To apply the changes: {command(f'runs apply {run}')}{'' if has_folder else ' --to DIR'}")
