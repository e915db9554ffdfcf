"""The use cases of spend: what was used, by any source that knows of it, and what models cost."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Literal, get_args
from zoneinfo import ZoneInfo

from orchestrator.agent.account import endpoint_of
from orchestrator.agent.providers import model_name
from orchestrator.errors import HermesError, NotFound, UsageError, command, did_you_mean
from orchestrator.machine import Machine
from orchestrator.relay.budgets import Standing
from orchestrator.relay.keyring import prices_file, route_of
from orchestrator.relay.ledger import MAX_MODEL_LENGTH, Entry, Spender, Tokens
from orchestrator.relay.own_records import agent_entries
from orchestrator.relay.price_list import Price, load_prices, price_of_calls, save_price
from orchestrator.relay.prices import HandPrices, hand_price, price
from orchestrator.relay.standings import entries_since, ledger_timezone, standings, today
from orchestrator.relay.usage import Grouping, Row, grouped, total
from orchestrator.runs.activity import heading_of
from orchestrator.runs.folder import Result, Run, TaskFiles, list_runs
from orchestrator.store.identity import ProfileIndex, id_of, identity_of
from orchestrator.store.profile import Profile
from orchestrator.store.store import Store

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class UsageRequest:
    profile: str | None = None
    """None for every profile."""
    by: Grouping | None = None
    """None for every grouping."""
    days: int = 30


@dataclass(frozen=True, kw_only=True)
class UsageReport:
    since: date
    total: Row
    tables: Mapping[Grouping, list[Row]]
    standings: tuple[Standing, ...]


@dataclass(frozen=True, kw_only=True)
class ModelPrice:
    model: str
    price: Price | None
    source: Literal["hand", "list"] | None


class RunEntry(Entry):
    source = "runs"


def report_usage(machine: Machine, request: UsageRequest) -> UsageReport:
    """Sum up the model calls, and say how far the budgets are spent."""
    store, since = machine.store, today() - timedelta(days=request.days - 1)
    entries = _entries(store, since, store.profile(request.profile) if request.profile else None)
    groupings = [request.by] if request.by else get_args(Grouping)
    budgets = store.survey(lambda profile: standings(store, profile))
    return UsageReport(
        since=since,
        total=total("total", entries),
        tables={by: grouped(store, entries, by) for by in groupings},
        standings=tuple(one for name in budgets if request.profile in (None, name) for one in budgets[name]),
    )


def spend_by_day_and_model(machine: Machine, name: str, days: int = 30) -> dict[date, list[Row]]:
    """Return a profile's row for each model on each day up to today. An idle day has none."""
    store, since = machine.store, today() - timedelta(days=days - 1)
    by_day: dict[date, list[Entry]] = {since + timedelta(days=offset): [] for offset in range(days)}
    for entry in _entries(store, since, store.profile(name)):
        by_day.get(date.fromisoformat(entry.day), []).append(entry)
    return {day: grouped(store, entries, "model") for day, entries in by_day.items()}


def dollars_by_task(store: Store, run: Run) -> dict[str, float]:
    """Return what each task of a run has cost. One whose model has no price is left out."""
    day_before = run.created.date() - timedelta(days=1)  # the ledger has a time zone of its own
    relayed = [one for one in entries_since(store, day_before) if one.spender.run == run.id]
    names = {task.profile for task in run.plan.tasks if task.profile}
    own = store.limited_to(*names) if all(map(store.exists, names)) else store  # one may have a new name
    spent = defaultdict[str, float](float)
    for entry in (*relayed, *_RunRecords(own, relayed).of_run(run)):
        if entry.spender.task and entry.dollars is not None:
            spent[entry.spender.task] += entry.dollars
    return dict(spent)


def list_prices(machine: Machine, model: str | None = None) -> list[ModelPrice]:
    """Return one model's price, or those of the profiles' models and all that were set by hand."""
    store, by_hand = machine.store, load_prices(prices_file(machine.store))
    used = dict(store.survey(lambda one: (model_name(one.agent_config), _address(store, one))).values())
    return [
        _model_price(name, *used.get(name, ("openrouter" if "/" in name else "", "")), by_hand)
        for name in ([model] if model else sorted({*used, *by_hand} - {""}))
    ]


def set_price(machine: Machine, model: str, new: Price) -> None:
    """Set a model's price, from the next call on. It wins over the list price."""
    if model != model.strip() or not model.isprintable() or not 0 < len(model) <= MAX_MODEL_LENGTH:
        raise UsageError("that is not a model's name", fix=f"Write it as it is in: {command('price')}")
    save_price(machine.store, model, new)


def remove_price(machine: Machine, model: str) -> None:
    """Remove a price that was set by hand."""
    if model not in (by_hand := load_prices(prices_file(machine.store))):
        fix = f"{did_you_mean(model, by_hand)}See the prices: {command('price')}"
        raise NotFound(f"no price was set by hand for {model!r}", fix=fix)
    save_price(machine.store, model, None)


def _model_price(model: str, provider: str, url: str, by_hand: HandPrices) -> ModelPrice:
    if rates := hand_price(model, by_hand):
        return ModelPrice(model=model, price=Price(**rates), source="hand")
    # A thousand tokens, since a call with a million would be in a dearer tier.
    costs = {kind: price(provider, url, model, Tokens(**{kind: 1000})) for kind in Tokens._fields}
    known = {kind: round(cost * 1000, 6) for kind, cost in costs.items() if cost is not None}
    return ModelPrice(model=model, price=Price(**known) if known else None, source="list" if known else None)


def _address(store: Store, profile: Profile) -> tuple[str, str]:
    """Return the provider and base URL by which a profile's calls are priced."""
    if route := route_of(store, profile):
        return route.account.provider, route.account.base_url
    endpoint = endpoint_of(profile.agent_config)
    return (endpoint.provider, endpoint.url) if endpoint else ("", "")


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
        self._addresses = store.survey(lambda profile: _address(store, profile))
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
        for task in run.plan.tasks:
            yield from self._of_task(run, task.id, task.profile or "")

    def _of_task(self, run: Run, task: str, planned_name: str) -> Iterator[Entry]:
        """Yield what each try added. A result holds the running total of all tries up to it."""
        name = run.plan.current_name(self._index, planned_name)
        owner = id_of(self._store.profile(name)) if name else (run.plan.profile_ids or {}).get(planned_name)
        spender = Spender(owner or f"{planned_name} in {run.id}", planned_name, run.id, task)
        provider, url = self._addresses.get(name or "", ("", ""))
        counted, counted_calls = Tokens(), 0
        for entry in self._relayed[run.id, task]:
            counted, counted_calls = counted.plus(entry.tokens), counted_calls + entry.calls
        for result in _tries(run.files(task)):
            usage, model = result.usage, result.model or "unknown"
            if (calls := usage.api_calls - counted_calls) > 0:
                used = Tokens(*(getattr(usage, f"{kind}_tokens") for kind in Tokens._fields))
                added = used.minus(counted)
                day = (result.ended or result.started or run.created).astimezone(self._zone).date()
                dollars = price_of_calls(provider, url, model, added, calls, self._prices)
                yield RunEntry(task, str(day), spender, model, added, dollars, False, calls)
                counted, counted_calls = counted.plus(added), usage.api_calls


def _tries(files: TaskFiles) -> list[Result]:
    return [one.read_result() for one in (*files.versions(), files.earlier, files)]
