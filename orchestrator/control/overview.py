"""Gathers the figures that `ps --watch` and the status page show beside each profile's state."""

import re
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from orchestrator.engines.process import capture
from orchestrator.engines.protocol import Engine
from orchestrator.errors import HermesError
from orchestrator.gateways.status import ProfileRow, Status, describe_profile, statuses
from orchestrator.progress import thread_pool
from orchestrator.runs.folder import list_runs
from orchestrator.runtime import Runtime
from orchestrator.snapshots.catalog import latest_snapshot_times
from orchestrator.store.identity import ProfileIndex
from orchestrator.store.profile import Profile
from orchestrator.store.store import Store

_V2 = ("cpu.stat", "memory.current", "memory.stat")
_V1 = ("cpuacct/cpuacct.usage", "memory/memory.usage_in_bytes", "memory/memory.stat")
_READ = ("grep", "-sH", "", *(f"/sys/fs/cgroup/{name}" for name in (*_V2, *_V1)))


class OverviewRow(ProfileRow):
    cpu_percent: float | None
    memory_bytes: int | None
    uptime_seconds: int | None
    last_snapshot: datetime | None
    subagents: int


@dataclass(frozen=True)
class CgroupReading:
    cpu_seconds: float
    memory: int
    """In bytes, less the page cache that the kernel can drop, as `docker stats` counts."""


class Meter:
    """Measures containers' CPU and memory. It reads each one's own cgroup, so that any engine will do."""

    def __init__(self) -> None:
        self._earlier: dict[str, tuple[float, CgroupReading]] = {}

    def read(self, engine: Engine, container: str) -> tuple[float | None, int | None]:
        """Return the percent of one core used since the last call, and the memory in bytes, if known."""
        if not engine.info().has_cgroups:
            return None, None  # the container would read the machine's figures
        try:
            reading = parse_reading(capture(engine, container, _READ, timeout=5).stdout)
        except HermesError:
            reading = None
        if reading is None:
            return None, None
        now, earlier = time.monotonic(), self._earlier.get(container)
        self._earlier[container] = now, reading
        if earlier is None or reading.cpu_seconds < earlier[1].cpu_seconds:
            return None, reading.memory
        share = (reading.cpu_seconds - earlier[1].cpu_seconds) / (now - earlier[0])
        return round(100 * share, 1), reading.memory


def overview_rows(
    store: Store, runtime: Runtime, profiles: Sequence[Profile], meter: Meter
) -> list[OverviewRow]:
    """Return a row for each profile: what `ps` shows, and its usage, last snapshot and running subagents."""
    working, latest = _working_subagents(store), latest_snapshot_times(store, runtime)

    def row(profile: Profile, status: Status) -> OverviewRow:
        cpu, memory, uptime = None, None, None
        if status.container_state and status.container_state.state == "running":
            cpu, memory = meter.read(runtime.engine, runtime.container_name(profile.name))
            uptime = int(time.time() - status.container_state.started)
        return {
            **describe_profile(store, runtime, profile, status),
            "cpu_percent": cpu,
            "memory_bytes": memory,
            "uptime_seconds": uptime,
            "last_snapshot": latest.get(profile.name),
            "subagents": working[profile.name],
        }

    with thread_pool(8) as pool:
        return list(pool.map(row, profiles, statuses(store, runtime, profiles)))


def parse_reading(text: str) -> CgroupReading | None:
    """Read grep's output from the files of cgroup v2 or v1. Return None if it holds neither."""
    found = {name: int(number) for name, number in re.findall(r"([\w.]+:(?:\w+ )?)(\d+)$", text, re.M)}
    with suppress(KeyError):
        memory = found["memory.current:"] - found["memory.stat:inactive_file "]
        return CgroupReading(found["cpu.stat:usage_usec "] / 1e6, memory)
    with suppress(KeyError):
        memory = found["memory.usage_in_bytes:"] - found["memory.stat:total_inactive_file "]
        return CgroupReading(found["cpuacct.usage:"] / 1e9, memory)
    return None


def _working_subagents(store: Store) -> Counter[str | None]:
    """Count the running subagents, by the name of the profile that they work as."""
    working: Counter[str | None] = Counter()
    for run in list_runs(store):
        with suppress(HermesError):
            if run.is_live:
                index = ProfileIndex(store.profiles())
                working.update(
                    run.spec.current_name(index, task.profile)
                    for task in run.spec.tasks
                    if run.result(task).status == "running"
                )
    return working
