"""Adds up the model calls that the relay's ledger, the runs and the agents themselves have recorded."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from typing import get_args
from zoneinfo import ZoneInfo

from orchestrator.errors import HermesError
from orchestrator.relay.budgets import Standing
from orchestrator.relay.keyring import prices_file
from orchestrator.relay.ledger import Entry, Spender, Tokens
from orchestrator.relay.own_records import agent_entries
from orchestrator.relay.price_list import load_prices, price_of_calls, priced_at
from orchestrator.relay.standings import entries_since, ledger_timezone, standings_of, today
from orchestrator.relay.usage import Grouping, Row, grouped, total
from orchestrator.runs.activity import heading_of
from orchestrator.runs.folder import Run, list_runs
from orchestrator.runs.results import Result, TaskFiles
from orchestrator.runs.spec import Task
from orchestrator.store.identity import ProfileIndex, id_of, identity_of
from orchestrator.store.profile import Profile
from orchestrator.store.store import Store

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class UsageReport:
    since: date
    total: Row
    tables: Mapping[Grouping, list[Row]]
    standings: tuple[Standing, ...]


class RunEntry(Entry):
    source = "runs"


def report_usage(store: Store, name: str | None, by: Grouping | None, days: int) -> UsageReport:
    """Sum up the calls of one profile or all, by one grouping or each, and say how far budgets are spent."""
    since = today() - timedelta(days=days - 1)
    entries = _entries(store, since, store.profile(name) if name else None)
    groupings = [by] if by else get_args(Grouping)
    budgets = store.survey(lambda profile: standings_of(store, profile))
    return UsageReport(
        since=since,
        total=total("total", entries),
        tables={one: grouped(store, entries, one) for one in groupings},
        standings=tuple(one for owner in budgets if name in (None, owner) for one in budgets[owner]),
    )


def spend_by_day_and_model(store: Store, name: str, days: int = 30) -> dict[date, list[Row]]:
    """Return a profile's row for each model on each day up to today. An idle day has none."""
    since = today() - timedelta(days=days - 1)
    by_day: dict[date, list[Entry]] = {since + timedelta(days=offset): [] for offset in range(days)}
    for entry in _entries(store, since, store.profile(name)):
        by_day.get(date.fromisoformat(entry.day), []).append(entry)
    return {day: grouped(store, entries, "model") for day, entries in by_day.items()}


def dollars_by_task(store: Store, run: Run) -> dict[str, float]:
    """Return what each task of a run has cost. One whose model has no price is left out."""
    day_before = run.created.date() - timedelta(days=1)  # the ledger has a time zone of its own
    relayed = [one for one in entries_since(store, day_before) if one.spender.run == run.id]
    names = {task.profile for task in run.spec.tasks_and_reviews if task.profile}
    own = store.limited_to(*names) if all(map(store.exists, names)) else store  # one may have a new name
    spent = defaultdict[str, float](float)
    for entry in (*relayed, *_RunRecords(own, relayed).of_run(run)):
        if entry.spender.task and entry.dollars is not None:
            spent[entry.spender.task] += entry.dollars
    return dict(spent)


def _entries(store: Store, since: date, profile: Profile | None) -> list[Entry]:
    """Return the calls from a day on: the relay's, and those that only a run or an agent has recorded."""
    relayed, owner = entries_since(store, date.min), id_of(profile) if profile else None
    runs = _runs_of(store, profile) if profile else list_runs(store)
    of_runs = _RunRecords(store.limited_to(profile.name) if profile else store, relayed).entries(runs)
    entries = [*relayed, *of_runs, *agent_entries(store, since, relayed, profile)]
    return [one for one in entries if one.day >= str(since) and owner in (None, one.spender.owner)]


def _runs_of(store: Store, profile: Profile) -> list[Run]:
    """Return the runs that name a profile, by its id or any name that it has had, or that cannot be read."""
    known = {id_of(profile), profile.name, *(former.name for former in identity_of(profile).former_names)}
    return [run for run in list_runs(store) if not (heading := heading_of(run)) or known & heading.profiles]


class _RunRecords:
    """Reads what tasks have used from their results, less what the relay has counted for them."""

    def __init__(self, store: Store, relayed: Sequence[Entry]) -> None:
        self._store, self._index = store, ProfileIndex(store.profiles())
        self._zone, self._prices = ZoneInfo(ledger_timezone()), load_prices(prices_file(store))
        self._addresses = store.survey(lambda profile: priced_at(store, profile))
        self._relayed = defaultdict(list)
        for entry in relayed:
            self._relayed[entry.spender.run, entry.spender.task].append(entry)

    def entries(self, runs: Sequence[Run]) -> Iterator[Entry]:
        for run in runs:
            try:
                yield from self.of_run(run)
            except HermesError as error:
                log.warning("run %s is not counted in full: %s", run.id, error.what)

    def of_run(self, run: Run) -> Iterator[Entry]:
        for task in run.spec.tasks:
            yield from self._of_task(run, task)

    def _of_task(self, run: Run, task: Task) -> Iterator[Entry]:
        """Yield what each try and each review added. A result holds the running total of all up to it."""
        counted, counted_calls = Tokens(), 0
        for entry in self._relayed[run.id, task.id]:
            counted, counted_calls = counted.plus(entry.tokens), counted_calls + entry.calls
        for planned_name, result in _tries(task, run.files(task)):
            usage, model = result.usage, result.model or "unknown"
            if (calls := usage.api_calls - counted_calls) > 0:
                used = Tokens(*(getattr(usage, f"{kind}_tokens") for kind in Tokens._fields))
                added = used.minus(counted)
                day = (result.ended or result.started or run.created).astimezone(self._zone).date()
                name = run.spec.current_name(self._index, planned_name)
                owner = (
                    id_of(self._store.profile(name))
                    if name
                    else (run.spec.profile_ids or {}).get(planned_name)
                )
                spender = Spender(owner or f"{planned_name} in {run.id}", planned_name, run.id, task.id)
                provider, url = self._addresses.get(name or "", ("", ""))
                dollars = price_of_calls(provider, url, model, added, calls, self._prices)
                yield RunEntry(task.id, str(day), spender, model, added, dollars, False, calls)
                counted, counted_calls = counted.plus(added), usage.api_calls


def _tries(task: Task, files: TaskFiles) -> Iterator[tuple[str, Result]]:
    """Yield the result of each try at a task or its review, with the profile that made it."""
    for version in (*files.versions(), files.earlier, files):
        yield task.profile or "", version.read_result()
        if task.reviewer:
            yield task.reviewer, version.review.read_result()
