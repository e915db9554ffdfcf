"""When each task of a run worked, for the terminal and the status page."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import NamedTuple

from orchestrator.subagents.result import Result


class Timeline(NamedTuple):
    seconds: float
    spans: dict[str, tuple[float, float]]
    """The start and the end of each task that has begun, from 0 to 1."""


def timeline_of(results: Mapping[str, Result]) -> Timeline:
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
