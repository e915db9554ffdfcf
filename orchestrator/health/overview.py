"""The figures that `ps --watch` and the status page show beside each profile's state."""

import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from orchestrator.errors import HermesError
from orchestrator.fleet.status import Status, statuses
from orchestrator.health.meter import Meter
from orchestrator.profiles.profile import Profile
from orchestrator.profiles.store import Store
from orchestrator.snapshots.snapshot import latest_snapshot_time
from orchestrator.subagents.journal import runs


@dataclass(frozen=True)
class Figures:
    cpu_percent: float | None
    memory_bytes: int | None
    uptime_seconds: int | None
    last_snapshot: datetime | None
    subagents: int


def overview(
    store: Store, profiles: Sequence[Profile], meter: Meter
) -> list[tuple[Profile, Status, Figures]]:
    working = _working_subagents(store)

    def row(profile: Profile, status: Status) -> tuple[Profile, Status, Figures]:
        cpu, memory, uptime = None, None, None
        if status.vitals and status.vitals.state == "running":
            cpu, memory = meter.read(store.engine, store.container_name(profile.name))
            uptime = int(time.time() - status.vitals.started)
        latest = latest_snapshot_time(store, profile.name)
        return profile, status, Figures(cpu, memory, uptime, latest, working[profile.name])

    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(row, profiles, statuses(store, profiles)))


def _working_subagents(store: Store) -> Counter[str | None]:
    """By the profile that they work as."""
    working: Counter[str | None] = Counter()
    for run in runs(store):
        with suppress(HermesError):
            if run.is_live:
                working.update(
                    task.profile for task in run.plan.tasks if run.result(task).status == "running"
                )
    return working
