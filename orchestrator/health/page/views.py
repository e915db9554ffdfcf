"""Gathers what each page shows. Every value is redacted and then escaped on its way into the HTML."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from orchestrator import units
from orchestrator.errors import HermesError
from orchestrator.health.meter import Meter
from orchestrator.health.overview import overview
from orchestrator.health.redaction import store_redactor
from orchestrator.profiles.store import Store
from orchestrator.relay.usage import usage_by_day
from orchestrator.snapshots.catalog import list_snapshots
from orchestrator.subagents.journal import Run, runs
from orchestrator.subagents.report import summary
from orchestrator.subagents.result import Result
from orchestrator.subagents.timeline import timeline_of

_RUNS = 10
_SNAPSHOTS = 20
_METER = Meter()


@dataclass(frozen=True)
class Bar:
    """A task's place on its run's timeline, in percent."""

    task: str
    result: Result
    left: float
    width: float


def render(store: Store, path: str) -> str | None:
    if path == "":
        return _template(store, "overview.html").render(
            profiles=overview(store, store.profiles(), _METER),
            runs=list(filter(None, map(_readable, reversed(runs(store)[-_RUNS:])))),
            days=usage_by_day(store),
            snapshots=list_snapshots(store, partial=True)[::-1][:_SNAPSHOTS],
        )
    for run in runs(store):
        if path == f"run-{run.id}":
            answers = {name: run.files(name).read_answer() for name in run.results()}
            return _template(store, "run.html").render(run=_run(run), answers=answers)
    return None


def _bars(results: dict[str, Result]) -> Iterator[Bar]:
    spans = timeline_of(results).spans
    for name, result in results.items():
        start, end = spans.get(name, (0, 0))
        yield Bar(name, result, round(100 * start, 1), round(100 * (end - start), 1))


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


def _run(run: Run) -> dict[str, Any]:
    results = run.results()
    return summary(run, results) | {"created": run.created, "bars": list(_bars(results))}


def _readable(run: Run) -> dict[str, Any] | None:
    with suppress(HermesError):
        return _run(run)
    return None
