"""What subagents are doing now, and the runs of the past a page at a time."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from orchestrator.engines.spec import ROLE_LABEL, RUN_LABEL, SUBAGENT
from orchestrator.errors import HermesError
from orchestrator.machine import Machine
from orchestrator.runs.folder import UNDER_WAY, Result, Run, list_runs
from orchestrator.runs.plan import Task
from orchestrator.runs.report import RunSummary, summarize
from orchestrator.store.store import Store


@dataclass(frozen=True)
class LiveTask:
    """A task that is under way."""

    run: Run
    task: Task
    result: Result
    waits_for: list[str]
    """The tasks that it needs and that have not ended."""


@dataclass(frozen=True, kw_only=True)
class Activity:
    """The machine's slots, and the tasks that want one."""

    cap: int
    working: list[LiveTask]
    elsewhere: int
    """The slots that the subagents of other stores hold."""
    finishing: list[LiveTask]
    waiting: list[LiveTask]

    @property
    def in_use(self) -> int:
        return len(self.working) + self.elsewhere


class Heading(NamedTuple):
    """The parts of a run's plan that never change."""

    title: str
    workspace: str | None
    caller: str | None
    profiles: frozenset[str]
    """The names that its profiles had then, and their ids."""


@dataclass(frozen=True)
class RunPage:
    runs: list[RunSummary]
    damaged: list[HermesError]
    total: int
    """How many runs match, on all pages."""


def show_activity(machine: Machine) -> Activity:
    """Return the tasks under way and the slots in use. Without an engine, other stores' slots count as 0."""
    runs, tasks = list_runs(machine.store), list[LiveTask]()
    for run in runs:
        with suppress(HermesError):
            tasks += _under_way(run) if run.is_live else ()
    return Activity(
        cap=machine.settings.subagents.max_concurrency,
        working=[one for one in tasks if one.result.status == "running"],
        elsewhere=_slots_of_others(machine, {run.id for run in runs}),
        finishing=[one for one in tasks if one.result.status == "finishing"],
        waiting=[one for one in tasks if one.result.status == "queued"],
    )


def search_runs(store: Store, query: str, start: int, count: int) -> RunPage:
    """Return some of the runs whose id, title, folder or caller holds each word, newest first."""
    words = query.casefold().split()
    found = [run for run in reversed(list_runs(store)) if not words or _matches(run, words)]
    page = RunPage([], [], len(found))
    for run in found[start : start + count]:
        try:
            page.runs.append(summarize(run, run.results()))
        except HermesError as error:
            page.damaged.append(error)
    return page


def heading_of(run: Run) -> Heading | None:
    """Return a run's heading, which is cached, or None if its plan is damaged."""
    with suppress(HermesError):
        return _read_heading(run.folder)
    return None


@lru_cache(maxsize=100_000)
def _read_heading(folder: Path) -> Heading:
    plan = Run(folder).plan
    profiles = frozenset((*plan.profile_names, *(plan.profile_ids or {}).values()))
    return Heading(plan.title, plan.workspace, plan.caller, profiles)


def _matches(run: Run, words: list[str]) -> bool:
    known = (heading.title, heading.workspace, heading.caller) if (heading := heading_of(run)) else ()
    text = " ".join(filter(None, (run.id, *known))).casefold()
    return all(word in text for word in words)


def _under_way(run: Run) -> Iterator[LiveTask]:
    results, follow_up = run.results(), run.in_progress().drafted
    unended = {name for name, one in results.items() if one.status in UNDER_WAY and follow_up in (None, name)}
    for task in run.plan.tasks:
        if task.id in unended:
            yield LiveTask(run, task, results[task.id], [need for need in task.needs if need in unended])


def _slots_of_others(machine: Machine, own_runs: set[str]) -> int:
    with suppress(HermesError):
        subagents = machine.runtime.engine.containers({ROLE_LABEL: SUBAGENT})
        others = [one for one in subagents if one.labels.get(RUN_LABEL) not in own_runs]
        return sum(one.name.startswith("hermesctl-slot-") for one in others)
    return 0
