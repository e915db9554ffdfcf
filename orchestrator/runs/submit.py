"""Hand tasks to subagents, and show, resume and remove the runs that result.

Every new run takes the steps of `fan_out`, whether its plan comes from a goal, a file, a pair or an agent.
"""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from orchestrator import units
from orchestrator.errors import HermesError, NotFound, command
from orchestrator.files.schema import validate
from orchestrator.machine import Machine
from orchestrator.profiles.create import create_for_role
from orchestrator.runs import running, versions
from orchestrator.runs.attempt import Watcher
from orchestrator.runs.commit_message import message_section, recent_subjects
from orchestrator.runs.folder import Run, find_run, list_runs, log_lines, remove_run, run_locked
from orchestrator.runs.goal import goal_plan, problems_as_flags, project_folder, with_attempts
from orchestrator.runs.inputs.inherit import inherited_configs
from orchestrator.runs.inputs.named import list_inputs
from orchestrator.runs.inputs.workspace import check_workspace_size
from orchestrator.runs.pair import pair_plan
from orchestrator.runs.plan import Options, Pairing, RunPlan, Task, answers_section, write_brief
from orchestrator.runs.report import (
    RunReport,
    RunSummary,
    read_report,
    summarize,
)
from orchestrator.runs.taskfile import read_plan
from orchestrator.store.store import Store, active_name, save_active_name

log = logging.getLogger(__name__)

Observer = Callable[[Run], AbstractContextManager[Watcher | None]]
"""Follows a run: entered once the run is live, it may yield a callback for each task's new result."""


@dataclass(frozen=True, kw_only=True)
class FanoutRequest:
    tasks: Path | RunPlan
    """A task file, or a plan that is already made."""
    profile: str | None = None
    """For the tasks that name none. By default the active profile."""
    concurrency: int | None = None
    budget: int | str | None = None
    """For all tasks together: tokens, or dollars such as "$2"."""


@dataclass(frozen=True, kw_only=True)
class GoalRequest:
    task: Mapping[str, Any]
    """The keys of a task, as in a task file. Only `goal` is required."""
    repo: Path | None = None
    """By default the current folder."""
    attempts: int = 1
    profile: str | None = None
    budget: int | str | None = None
    """For all attempts together."""


@dataclass(frozen=True, kw_only=True)
class PairRequest:
    goal: str
    repo: Path | None = None
    """By default the current folder."""
    coder: str = "coder"
    reviewer: str = "reviewer"
    rounds: int = 3
    check: str | None = None
    context: str = ""
    setup: str | None = None
    image: str | None = None
    timeout: str | None = None
    max_turns: int | None = None
    network: str | tuple[str, ...] | None = None
    budget: int | str | None = None


@dataclass(frozen=True, kw_only=True)
class ResumeRequest:
    run: str
    retry_failed: bool = False
    budget: int | str | None = None
    """A new budget for the run. What it has spent so far counts against it."""


@dataclass(frozen=True, kw_only=True)
class PruneRequest:
    keep: int = 20
    days: int = 0
    dry_run: bool = False


@dataclass(frozen=True)
class Preview:
    """What a fan-out would send."""

    plan: RunPlan
    subjects: list[str] | None = None
    """Those of the workspace's last commits, if it is in a checkout."""

    def briefs(self) -> Iterator[tuple[Task, str, list[str]]]:
        """Yield each task with its brief and its other inputs, one at a time, since briefs can be large."""
        for task in self.plan.tasks:
            answers = answers_section(dict.fromkeys(task.needs, "(Its answer comes here.)"))
            brief = write_brief(self.plan, task, answers | message_section(self.subjects))
            yield task, brief, list_inputs(self.plan, task)


def fan_out(machine: Machine, request: FanoutRequest, observe: Observer | None = None) -> RunReport:
    """Run each task in a subagent, and return once all have ended. The user's folder does not change."""
    return _start(machine, _resolved_plan(machine, request), observe)


def preview_fan_out(machine: Machine, request: FanoutRequest) -> Preview:
    """Check a fan-out, and warn if it would be refused. This needs no engine and writes nothing."""
    return _preview(machine, _resolved_plan(machine, request))


def run_goal(machine: Machine, request: GoalRequest, observe: Observer | None = None) -> RunReport:
    """Hand one task to a subagent, or to several that each try it alone."""
    return _start(machine, _goal_plan(machine, request), observe)


def preview_goal(machine: Machine, request: GoalRequest) -> Preview:
    """Check one task as `preview_fan_out` checks a file of them."""
    return _preview(machine, _goal_plan(machine, request))


def run_pair(
    machine: Machine, request: PairRequest, confirm: Callable[[str], None], observe: Observer | None = None
) -> RunReport:
    """Let one profile write and another review, until the work is approved or the rounds run out.

    `confirm` is asked before a missing `coder` or `reviewer` is created.
    """
    plan = _pair_plan(request, request.repo or project_folder(machine.store, None))
    _offer_missing_profiles(machine, request, confirm)
    return fan_out(machine, FanoutRequest(tasks=plan, budget=request.budget), observe)


def resume_run(machine: Machine, request: ResumeRequest, observe: Observer | None = None) -> RunReport:
    """Run the unfinished, cancelled and skipped tasks, on the run's own copy of the folder."""
    run = find_run(machine.store, request.run)
    if request.budget:
        run = running.with_budget(machine, run, request.budget)
    return _execute(machine, run, observe, retry_failed=request.retry_failed)


def summarize_runs(store: Store) -> list[RunSummary]:
    """Return a summary of each run, newest first. A damaged run is left out with a warning."""
    summaries = []
    for run in reversed(list_runs(store)):
        try:
            summaries.append(summarize(run, run.results()))
        except HermesError as error:
            log.warning("%s", error.what)
    return summaries


def run_ids(store: Store) -> list[str]:
    """Return the id of each run, oldest first."""
    return [run.id for run in list_runs(store)]


def show_run(store: Store, name: str | None = None) -> RunReport:
    """Return the results of a run, by default of the last one."""
    return read_report(store, find_run(store, name))


def read_logs(
    store: Store, name: str | None = None, tasks: Sequence[str] = (), *, follow: bool = False
) -> Iterator[tuple[str, str]]:
    """Return each line of a run's logs with its task's id. With `follow`, go on until the run ends."""
    return log_lines(find_run(store, name), tasks, follow=follow)


def prune_runs(store: Store, request: PruneRequest, confirm: Callable[[str], None]) -> list[str]:
    """Remove old runs and return their ids. One that is live, or half-way through an apply, stays."""
    runs, cutoff = list_runs(store), datetime.now(UTC) - timedelta(request.days)
    old = [
        run
        for run in runs[: max(0, len(runs) - request.keep)]
        if run.created <= cutoff and not run.is_live and not run.apply_journal.exists()
    ]
    if old and not request.dry_run:
        confirm(f"Remove {units.counted(len(old), 'run')}, with every answer and patch?")
        for run in old:
            remove_run(store, run)
    return [run.id for run in old]


def _resolved_plan(machine: Machine, request: FanoutRequest) -> RunPlan:
    plan = request.tasks if isinstance(request.tasks, RunPlan) else read_plan(request.tasks)
    if request.budget is not None:
        plan = plan.model_copy(update={"budget": request.budget})
    return running.resolve_plan(machine, plan, profile=request.profile, concurrency=request.concurrency)


def _goal_plan(machine: Machine, request: GoalRequest) -> RunPlan:
    """Resolve the task before it is repeated, so that each problem and warning comes once."""
    folder = project_folder(machine.store, request.repo)
    with problems_as_flags():
        plan = goal_plan(folder, request.task, request.attempts)
        one = FanoutRequest(tasks=plan, profile=request.profile, budget=request.budget)
        return with_attempts(_resolved_plan(machine, one), request.attempts)


def _preview(machine: Machine, plan: RunPlan) -> Preview:
    check_workspace_size(machine.store, plan)
    try:
        inherited_configs(machine, plan, dry_run=True)
    except HermesError as error:
        log.warning("%s", error.within("the run would be refused"))
    return Preview(plan, recent_subjects(machine.store, plan.workspace))


def _start(machine: Machine, plan: RunPlan, observe: Observer | None) -> RunReport:
    """Make a run and execute it. One that is refused before any task has begun is not kept."""
    run = running.prepare(machine, plan)
    try:
        return _execute(machine, run, observe)
    except HermesError:
        if not any(run.files(task).brief.exists() for task in plan.tasks):
            remove_run(machine.store, run)
        raise


def _execute(
    machine: Machine, run: Run, observe: Observer | None, *, retry_failed: bool = False
) -> RunReport:
    with run_locked(machine.store, run), observe(run) if observe else nullcontext() as watch:
        todo = running.unfinished(run, retry_failed=retry_failed)
        versions.keep_used_tries(machine.store, run, todo)
        running.run_tasks(machine, run, todo, watch)
    return read_report(machine.store, run)


def _pair_plan(request: PairRequest, repo: Path) -> RunPlan:
    pairing = Pairing(coder=request.coder, reviewer=request.reviewer, rounds=request.rounds)
    given = {key: getattr(request, key) for key in ("setup", "image", "timeout", "max_turns", "network")}
    options = validate(Options, given, "the request")
    return pair_plan(request.goal, repo, pairing, options, request.context, request.check)


def _offer_missing_profiles(machine: Machine, request: PairRequest, confirm: Callable[[str], None]) -> None:
    """Create `coder` or `reviewer` from its template, if the request uses that name and the user agrees."""
    sides = (("coder", request.coder, request.reviewer), ("reviewer", request.reviewer, request.coder))
    for role, name, partner in sides:
        if name != role or machine.store.exists(name):
            continue
        try:
            confirm(f"There is no profile '{role}'. Make it from the {role} template?")
        except HermesError:
            raise NotFound(
                f"there is no profile named '{role}'",
                fix=f"Add --yes, name another with --{role}, or: {command(f'profile create {role}')}",
            ) from None
        alone = machine.store.names()
        log.info("Created '%s' from %s.", role, create_for_role(machine, role, partner).source)
        with machine.store.locked():
            if len(alone) == 1 and active_name(machine.store) is None:
                save_active_name(machine.store, alone[0])  # it was the chosen one, by being the only one
