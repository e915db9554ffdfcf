"""Gathers what each page shows. Every value is redacted and then escaped on its way into the HTML."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from orchestrator import units
from orchestrator.agent.cron import scheduled
from orchestrator.agent.platforms import bots
from orchestrator.agent.providers import model_name
from orchestrator.errors import HermesError
from orchestrator.health.meter import Meter
from orchestrator.health.overview import overview
from orchestrator.health.redaction import store_redactor
from orchestrator.profiles.profile import Profile
from orchestrator.profiles.store import Store
from orchestrator.relay.usage import usage_by_day
from orchestrator.snapshots.catalog import list_snapshots
from orchestrator.subagents.journal import Run, runs
from orchestrator.subagents.report import summary
from orchestrator.subagents.result import Result

_RUNS = 10
_SNAPSHOTS = 20
_METER = Meter()


@dataclass(frozen=True)
class Bar:
    """A task's place on its run's timeline, in percent."""

    task: str
    result: Result
    left: float = 0
    width: float = 0


def render(store: Store, path: str) -> str | None:
    if path == "":
        return _template(store, "overview.html").render(
            profiles=[(*row, _about(row[0])) for row in overview(store, store.profiles(), _METER)],
            runs=list(filter(None, map(_readable, reversed(runs(store)[-_RUNS:])))),
            days=usage_by_day(store),
            snapshots=list_snapshots(store, partial=True)[::-1][:_SNAPSHOTS],
        )
    for run in runs(store):
        if path == f"run-{run.id}":
            answers = {name: run.files(name).read_answer() for name in run.results()}
            return _template(store, "run.html").render(run=_run(run), answers=answers)
    return None


def timeline(results: dict[str, Result], now: datetime) -> list[Bar]:
    spans = {
        name: (one.started, one.ended or (now if one.status == "running" else one.started))
        for name, one in results.items()
        if one.started
    }
    bars = {name: Bar(name, result) for name, result in results.items()}
    if spans:
        first = min(start for start, _ in spans.values())
        whole = max((end - first).total_seconds() for _, end in spans.values()) or 1
        for name, (start, end) in spans.items():
            left, width = ((span.total_seconds() / whole * 100) for span in (start - first, end - start))
            bars[name] = Bar(name, results[name], round(left, 1), round(width, 1))
    return list(bars.values())


def _template(store: Store, name: str) -> Template:
    redact = store_redactor(store)
    environment = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: redact(value) if isinstance(value, str) else value,
    )
    environment.globals |= {"units": units, "now": datetime.now().astimezone()}
    return environment.get_template(name)


def _about(profile: Profile) -> dict[str, Any]:
    about: dict[str, Any] = {"port": "-", "description": "", "model": "", "bots": [], "overdue": []}
    with suppress(HermesError):
        about |= {"port": profile.record.port, "description": profile.record.description}
        about |= {"model": model_name(profile.home), "bots": [bot.label for bot in bots(profile.home)]}
        about["overdue"] = [job.name for job in scheduled(profile.home) if job.is_overdue(datetime.now(UTC))]
    return about


def _run(run: Run) -> dict[str, Any]:
    results = run.results()
    return summary(run, results) | {"created": run.created, "bars": timeline(results, datetime.now(UTC))}


def _readable(run: Run) -> dict[str, Any] | None:
    with suppress(HermesError):
        return _run(run)
    return None
