"""A run's results as plain data, for JSON output, the Python API and the delegation tool."""

from pathlib import Path
from typing import Any

from orchestrator.subagents import pair
from orchestrator.subagents.journal import Run
from orchestrator.subagents.result import Result

_OPEN = ("queued", "running", "interrupted")


def run_status(run: Run, results: dict[str, Result]) -> str:
    statuses = {result.status for result in results.values()}
    if run.is_live:
        return "running"
    if "cancelled" in statuses:
        return "cancelled"
    if not statuses or statuses & set(_OPEN):
        return "interrupted"
    if run.plan.pairing:
        last = pair.rounds(run)[-1]
        return "succeeded" if last.approved else "interrupted" if pair.goes_on(run, last) else "failed"
    return "succeeded" if statuses == {"succeeded"} else "failed"


def summary(run: Run, results: dict[str, Result]) -> dict[str, Any]:
    return {
        "run": run.id,
        "title": run.plan.title,
        "status": run_status(run, results),
        "created": run.created.isoformat(),
        "caller": run.plan.caller,
        "folder": str(run.folder),
        "succeeded": sum(result.status == "succeeded" for result in results.values()),
        "total": len(results),
        "total_tokens": sum(result.usage.total_tokens for result in results.values()),
    }


def full_report(run: Run) -> dict[str, Any]:
    results = run.results()
    report = summary(run, results) | {"tasks": [_task(run, name, result) for name, result in results.items()]}
    if run.plan.pairing:
        rounds = pair.rounds(run)
        last = rounds[-1] if rounds else None
        report |= {
            "approved": bool(last and last.approved),
            "rounds": len(rounds),
            "reason": last.summary if last else "",
            "findings": list(last.verdict.findings) if last and last.verdict else [],
            "patch": _present(run.files(last.code).patch) if last else None,
            "report": _present(run.folder / pair.REPORT),
        }
    return report


def _task(run: Run, name: str, result: Result) -> dict[str, Any]:
    files = run.files(name)
    return {
        "id": name,
        **result.model_dump(mode="json", exclude={"format"}),
        "seconds": result.seconds,
        "answer": files.read_answer(),
        "patch": _present(files.patch),
        "brief": _present(files.brief),
        "log": _present(files.log),
        "check_log": _present(files.check_log),
    }


def _present(path: Path) -> str | None:
    return str(path) if path.exists() else None
