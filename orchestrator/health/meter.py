"""A container's CPU and memory, read from its own cgroup so that any engine will do."""

import re
import time
from contextlib import suppress
from dataclasses import dataclass

from orchestrator.engines.capture import capture
from orchestrator.engines.protocol import Engine
from orchestrator.errors import HermesError

_V2 = ("cpu.stat", "memory.current", "memory.stat")
_V1 = ("cpuacct/cpuacct.usage", "memory/memory.usage_in_bytes", "memory/memory.stat")
_READ = ("grep", "-sH", "", *(f"/sys/fs/cgroup/{name}" for name in (*_V2, *_V1)))


@dataclass(frozen=True)
class Reading:
    cpu_seconds: float
    memory: int
    """In bytes, less the page cache that the kernel can drop, as `docker stats` counts."""


def parse_reading(text: str) -> Reading | None:
    found = {name: int(number) for name, number in re.findall(r"([\w.]+:(?:\w+ )?)(\d+)$", text, re.M)}
    with suppress(KeyError):
        memory = found["memory.current:"] - found["memory.stat:inactive_file "]
        return Reading(found["cpu.stat:usage_usec "] / 1e6, memory)
    with suppress(KeyError):
        memory = found["memory.usage_in_bytes:"] - found["memory.stat:total_inactive_file "]
        return Reading(found["cpuacct.usage:"] / 1e9, memory)
    return None


class Meter:
    def __init__(self) -> None:
        self._earlier: dict[str, tuple[float, Reading]] = {}

    def read(self, engine: Engine, container: str) -> tuple[float | None, int | None]:
        """Percent of one core since the last call, and memory."""
        if not engine.facts().has_cgroups:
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
