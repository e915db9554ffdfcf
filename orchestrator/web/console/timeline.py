"""Places a run's tasks on a timeline, with a line from each task to those that need it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

from orchestrator.runs import UNDER_WAY, Result, Task

_LONGEST_PAUSE = 10.0
"""A pause of more seconds is left out. A follow-up a day later would make the other bars too narrow."""


class Link(NamedTuple):
    """Where a needed task ends: in percent of the width, and in rows above the task that needs it."""

    x: float
    rows_above: int


@dataclass(frozen=True)
class Bar:
    """A task's row. One that has not begun has no width, and stands at the end."""

    task: Task
    result: Result
    x: float
    width: float
    links: list[Link]


class Timeline(NamedTuple):
    bars: list[Bar]
    seconds: float
    omits_pauses: bool


def draw_timeline(tasks: Sequence[Task], results: Mapping[str, Result]) -> Timeline:
    """Return a bar for each task. In `tasks`, each must come after the tasks that it needs."""
    spans, omitted = _spans(results)
    whole = max((end for _, end in spans.values()), default=0)
    scale = 100 / (whole or 1)
    places = {name: (scale * start, scale * end) for name, (start, end) in spans.items()}
    unbegun = (100, 100) if spans else (0, 0)
    rows, bars = {task.id: row for row, task in enumerate(tasks)}, []
    for row, task in enumerate(tasks):
        start, end = places.get(task.id, unbegun)
        needs = [need for need in task.needs if need in rows]
        links = [Link(round(places.get(need, unbegun)[1], 2), row - rows[need]) for need in needs]
        bars.append(Bar(task, results[task.id], round(start, 2), round(end - start, 2), links))
    return Timeline(bars, whole, omitted > 0)


def _spans(results: Mapping[str, Result]) -> tuple[dict[str, tuple[float, float]], float]:
    """Return each task's start and end in seconds, and how long the pauses were that are left out."""
    now = datetime.now(UTC)
    times = sorted(
        (one.started, one.ended or (now if one.status in UNDER_WAY else one.started), name)
        for name, one in results.items()
        if one.started
    )
    spans, omitted, busy_until = {}, 0.0, 0.0
    for started, ended, name in times:
        start, end = ((moment - times[0][0]).total_seconds() for moment in (started, ended))
        if start - busy_until > _LONGEST_PAUSE:
            omitted += start - busy_until
        spans[name] = start - omitted, max(start, end) - omitted
        busy_until = max(busy_until, end)
    return spans, omitted
