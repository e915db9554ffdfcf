"""Reports on a run: its typed results, its timeline, and TASK_STATUS.md in its folder."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal, NamedTuple

from orchestrator.errors import command
from orchestrator.files.atomic import write_file
from orchestrator.relay.usage import task_usage
from orchestrator.runs import pair
from orchestrator.runs.folder import UNENDED, Result, Run, TaskFiles, Usage
from orchestrator.runs.landing.landed import landed_in_workspace
from orchestrator.runs.plan import Task
from orchestrator.store.store import Store

RunStatus = Literal["running", "cancelled", "interrupted", "succeeded", "failed"]


@dataclass(frozen=True, kw_only=True)
class RunSummary:
    """A run in one row. The fields are the JSON keys."""

    run: str
    title: str
    status: RunStatus
    created: datetime
    caller: str | None
    folder: Path
    succeeded: int
    blocked: int
    total: int
    total_tokens: int

    def as_json(self) -> dict[str, Any]:
        return vars(self) | {"created": self.created.isoformat(), "folder": str(self.folder)}


@dataclass(frozen=True, kw_only=True)
class TaskReport:
    """A task's result and answer, with the paths of those of its files that exist."""

    id: str
    result: Result
    answer: str
    caveats: tuple[str, ...]
    """Why its success may say less than it seems to."""
    patch: Path | None
    brief: Path | None
    log: Path | None
    check_log: Path | None

    def as_json(self) -> dict[str, Any]:
        paths = {"patch": self.patch, "brief": self.brief, "log": self.log, "check_log": self.check_log}
        return {
            "id": self.id,
            **self.result.model_dump(mode="json", exclude={"format"}),
            "changed": self.patch is not None,
            "seconds": self.result.seconds,
            "answer": self.answer,
            **_as_text(paths),
        }


@dataclass(frozen=True, kw_only=True)
class PairReport:
    """How a pair's last round ended. The fields are the JSON keys."""

    approved: bool
    rounds: int
    reason: str
    findings: tuple[str, ...]
    review: str
    """The reviewer's whole answer."""
    patch: Path | None
    report: Path | None

    def as_json(self) -> dict[str, Any]:
        paths = _as_text({"patch": self.patch, "report": self.report})
        return vars(self) | {"findings": list(self.findings), **paths}


@dataclass(frozen=True, kw_only=True)
class RunReport:
    """All that a run has produced so far."""

    summary: RunSummary
    tasks: tuple[TaskReport, ...]
    pair: PairReport | None
    attempts: int | None
    """Set if the tasks are tries at one goal. Those that passed then come first."""
    workspace: str | None
    landed: Mapping[str, int]
    """The newest version of each task that has landed in the workspace, or on one of its branches."""
    drafted: str | None
    """The task that is shown as a follow-up has it, and not in its present version."""

    @property
    def applied(self) -> tuple[str, ...]:
        """The tasks whose present versions have landed."""
        return tuple(task.id for task in self.tasks if self.landed.get(task.id) == task.result.version)

    @property
    def unapplied(self) -> list[TaskReport]:
        """The tasks whose patches `runs apply` would land now. Of attempts, it lands only one."""
        if self.pair:
            ready = [task for task in self.tasks if self.pair.approved and task.patch == self.pair.patch]
        else:
            ready = [task for task in self.tasks if task.result.status == "succeeded"]
        if self.attempts and self.landed:
            ready = [task for task in ready if task.id in self.landed]
        # A version with no patch takes a landed one back.
        changing = [task for task in ready if task.patch or task.id in self.landed]
        return [task for task in changing if self.landed.get(task.id) != task.result.version]

    def as_json(self) -> dict[str, Any]:
        tasks = [task.as_json() for task in self.tasks]
        return {**self.summary.as_json(), "tasks": tasks, **(self.pair.as_json() if self.pair else {})}


class Timeline(NamedTuple):
    """When each task of a run worked."""

    seconds: float
    spans: dict[str, tuple[float, float]]
    """The start and the end of each task that has begun, from 0 to 1."""


def run_status(run: Run, results: Mapping[str, Result]) -> RunStatus:
    """Return the status of a whole run, given its tasks' results."""
    statuses = {result.status for result in results.values()}
    if run.is_live:
        return "running"
    if run.plan.attempts and "succeeded" in statuses and not statuses & set(UNENDED):
        return "succeeded"
    if "cancelled" in statuses:
        return "cancelled"
    if not statuses or statuses & set(UNENDED):
        return "interrupted"
    if run.plan.pairing:
        last = pair.rounds(run)[-1]
        return "succeeded" if last.approved else "interrupted" if pair.goes_on(run, last) else "failed"
    return "succeeded" if statuses == {"succeeded"} else "failed"


def read_report(store: Store, run: Run) -> RunReport:
    """Read a run's results, with every answer."""
    run = run.in_progress()
    results = {name: _with_last_calls(store, run, name, one) for name, one in run.own_results().items()}
    tasks = [
        task_report(run, task, run.files(task), results[task.id])
        for task in run.plan.tasks
        if task.id in results
    ]
    if run.plan.attempts:
        tasks.sort(key=lambda task: (task.result.status != "succeeded", task.patch is None))
    return RunReport(
        summary=summarize(run, results),
        tasks=tuple(tasks),
        attempts=run.plan.attempts,
        pair=_pair_report(run) if run.plan.pairing else None,
        workspace=run.plan.workspace,
        landed=landed_in_workspace(store, run, "--branches"),
        drafted=run.drafted,
    )


def _with_last_calls(store: Store, run: Run, name: str, result: Result) -> Result:
    """Count the calls of a task whose command was killed, which only the relay's ledger has in full."""
    if result.status != "interrupted":
        return result
    usage = Usage(**task_usage(store, run.id, name, result.usage.model_dump()))
    return result.model_copy(update={"usage": usage})


def task_report(run: Run, task: Task, files: TaskFiles, result: Result) -> TaskReport:
    """Read one version of a task."""
    return TaskReport(
        id=task.id,
        result=result,
        answer=files.read_answer(),
        caveats=caveats_of(run, task, files, result),
        patch=_if_present(files.patch),
        brief=_if_present(files.brief),
        log=_if_present(files.log),
        check_log=_if_present(files.check_log),
    )


def caveats_of(run: Run, task: Task, files: TaskFiles, result: Result) -> tuple[str, ...]:
    """Return what a success lacks: a change, or a check. A pair's review is meant to have neither."""
    is_review = run.plan.pairing and task.profile == run.plan.pairing.reviewer
    if result.status != "succeeded" or is_review:
        return ()
    lacks = {"changed nothing": not files.patch.exists(), "no check": not task.check}
    return tuple(caveat for caveat, applies in lacks.items() if applies)


def with_caveats(text: str, caveats: Sequence[str]) -> str:
    return f"{text} ({', '.join(caveats)})" if caveats else text


def answer_command(run: str, task: str) -> str:
    """Return the command that answers a blocked task."""
    return command(f'runs continue {run} {task} "YOUR ANSWER"')


def summarize(run: Run, results: Mapping[str, Result]) -> RunSummary:
    return RunSummary(
        run=run.id,
        title=run.plan.title,
        status=run_status(run, results),
        created=run.created,
        caller=run.plan.caller,
        folder=run.folder,
        succeeded=sum(result.status == "succeeded" for result in results.values()),
        blocked=sum(result.status == "blocked" for result in results.values()),
        total=len(results),
        total_tokens=sum(result.usage.total_tokens for result in results.values()),
    )


def timeline_of(results: Mapping[str, Result]) -> Timeline:
    """Return when each task started and ended, as fractions of the run's working time."""
    now = datetime.now(UTC)
    times = {
        name: (one.started, one.ended or (now if one.status == "running" else one.started))
        for name, one in results.items()
        if one.started
    }
    first = min((start for start, _ in times.values()), default=now)
    whole = max(((end - first).total_seconds() for _, end in times.values()), default=0) or 1

    def share(moment: datetime) -> float:
        return (moment - first).total_seconds() / whole

    return Timeline(whole, {name: (share(start), share(end)) for name, (start, end) in times.items()})


class StatusFile:
    """Keeps TASK_STATUS.md up to date, for a person or an agent who comes to the run later."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._tasks = {task.id: task for task in run.plan.tasks}
        self._writing = threading.Lock()
        self.refresh()

    def refresh(self) -> None:
        with self._writing:
            self._rows = {name: self._row(name, result) for name, result in self._run.results().items()}
            self._write()

    def update(self, name: str, result: Result) -> None:
        with self._writing:
            if self._rows.get(name) != (row := self._row(name, result)):
                self._rows[name] = row
                self._write()

    def _row(self, name: str, result: Result) -> str:
        run, task, why = self._run, self._tasks[name], _cell(result.reason)
        status = with_caveats(result.status, caveats_of(run, task, run.files(task), result))
        if result.status == "blocked" and not run.plan.pairing:
            why += f" To answer: `{answer_command(run.id, name)}`"
        return f"| {name} | {status} | {_cell(task.goal)} | {why} |"

    def _write(self) -> None:
        run = self._run
        lines = [
            f"# Run {run.id}: {_cell(run.plan.title)}\n",
            "| Task | Status | Goal | Why not |\n|---|---|---|---|",
            *self._rows.values(),
            "\nEach task's brief, answer, patch and log are in tasks/ID/.",
            f"If the run was cut short, go on with `{command(f'runs resume {run.id}')}`.\n",
        ]
        write_file(run.folder / "TASK_STATUS.md", "\n".join(lines))


def _pair_report(run: Run) -> PairReport:
    rounds = pair.rounds(run)
    last = rounds[-1] if rounds else None
    return PairReport(
        approved=bool(last and last.approved),
        rounds=len(rounds),
        reason=last.summary if last else "",
        findings=last.verdict.findings if last and last.verdict else (),
        review=run.files(last.review).read_answer() if last else "",
        patch=_if_present(run.files(last.code).patch) if last else None,
        report=_if_present(run.folder / pair.REPORT),
    )


def _if_present(path: Path) -> Path | None:
    return path if path.exists() else None


def _as_text(paths: Mapping[str, Path | None]) -> dict[str, str | None]:
    return {key: str(path) if path else None for key, path in paths.items()}


def _cell(text: str) -> str:
    """Return text as one short cell of a Markdown table, with its markup escaped."""
    line = "".join(filter(str.isprintable, " ".join(text[:400].split())))[:120]
    return "".join(f"\\{mark}" if mark in "\\|<[`" else mark for mark in line)
