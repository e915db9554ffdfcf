"""Limits how many subagents work at once: on the whole engine, and in one run.

A subagent works only while its container is named hermesctl-slot-N, with N below the cap. Names are unique
and end with their container, so no process and no crash can count wrongly. A container warms up under the
name hermesctl-waiting-N, which bounds those too.
"""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import TypeVar

from orchestrator.clock import Clock
from orchestrator.engines.protocol import Engine, NameTaken
from orchestrator.engines.spec import ROLE_LABEL, SUBAGENT
from orchestrator.errors import HermesError

log = logging.getLogger(__name__)

_INITIAL_LIMIT = 2
T = TypeVar("T")
BORN_LABEL = "hermesctl.born"
_POLL_SECONDS = 0.25
_NEVER_STARTED_SECONDS = 60
# A start-up takes a whole core, so it waits for an agent that has just begun to send its first request.
_HEAD_START_SECONDS = 0.5


@dataclass(frozen=True)
class AdaptiveLimit:
    """How many subagents a run may have at work. Unless pinned, success raises it and a 429 halves it."""

    limit: int
    ceiling: int
    pinned: bool = False
    clean_results: int = 0

    @classmethod
    def starting(cls, cap: int, pinned_at: int | None) -> "AdaptiveLimit":
        if pinned_at is None:
            return cls(min(_INITIAL_LIMIT, cap), cap)
        if not 1 <= pinned_at <= cap:
            raise HermesError(
                f"a concurrency of {pinned_at} is outside this machine's cap of 1 to {cap}",
                fix="Ask for less, or raise [subagents] max_concurrency in settings.toml.",
            )
        return cls(pinned_at, pinned_at, pinned=True)

    def after_success(self) -> "AdaptiveLimit":
        """Count a success. After `limit` of them the limit goes up by one, as far as the ceiling."""
        if self.clean_results + 1 < self.limit:
            return replace(self, clean_results=self.clean_results + 1)
        return replace(self, limit=min(self.limit + 1, self.ceiling), clean_results=0)

    def after_throttling(self) -> "AdaptiveLimit":
        return self if self.pinned else replace(self, limit=max(1, self.limit // 2), clean_results=0)


class Stopped(Exception):
    """The task was cancelled before it began to work."""


class Slots:
    """Makes a run's subagents wait for a free slot, within the engine's cap and the run's own limit."""

    def __init__(
        self, engine: Engine, clock: Clock, cap: int, concurrency: AdaptiveLimit, stop: threading.Event
    ) -> None:
        """`stop` is the whole run's. Each wait also ends with the `stop` of its own task."""
        self.concurrency = concurrency
        self._engine = engine
        self._clock = clock
        self._cap = cap
        self._stop = stop
        self._working = 0
        self._freed: list[str] = []
        self._last_began = 0.0
        self._changed = threading.Condition()

    def start_waiting(self, start: Callable[[str], T], stop: threading.Event) -> T:
        """Wait for a free waiting name, and call `start` to make a container with it."""

        def start_in_turn(name: str) -> T:
            self._clock.wait(stop, self._last_began + _HEAD_START_SECONDS - self._clock.monotonic())
            return start(name)

        return self._claim("waiting", start_in_turn, stop)

    @contextmanager
    def working(self, rename: Callable[[str], None], stop: threading.Event) -> Iterator[None]:
        """Wait for a free slot and call `rename` with its name.

        The caller renames the container again, or removes it, before the block ends.
        """
        with self._changed:
            while self._working >= self.concurrency.limit:
                self._wait(stop)
            self._working += 1
            freed = self._freed.pop() if self._freed else None
        try:
            self._last_began = self._clock.monotonic()
            name = self._claim_slot(rename, freed, stop)
            yield
            self._freed.append(name)
        finally:
            with self._changed:
                self._working -= 1
                self._changed.notify_all()

    def adjust(self, change: Callable[[AdaptiveLimit], AdaptiveLimit]) -> None:
        with self._changed:
            before, self.concurrency = self.concurrency.limit, change(self.concurrency)
            self._changed.notify_all()
            if self.concurrency.limit < before:
                log.warning(
                    "the model's provider answered 429; slowing down to %d at once", self.concurrency.limit
                )

    def _claim_slot(self, rename: Callable[[str], None], freed: str | None, stop: threading.Event) -> str:
        """Return the slot taken. One that this run has just freed is tried first, which saves a listing."""

        def take(name: str) -> str:
            rename(name)
            return name

        if freed and not self._is_stopped(stop):
            with suppress(NameTaken):
                return take(freed)
        return self._claim("slot", take, stop)

    def _claim(self, kind: str, take: Callable[[str], T], stop: threading.Event) -> T:
        while not self._is_stopped(stop):
            taken = self._names_in_use()
            for name in (f"hermesctl-{kind}-{number}" for number in range(self._cap)):
                if name not in taken:
                    with suppress(NameTaken):
                        claimed = take(name)
                        with self._changed:
                            self._changed.notify_all()  # a waiting name may have come free
                        return claimed
            with self._changed:
                self._wait(stop)
        raise Stopped

    def _names_in_use(self) -> set[str]:
        """Return the subagents' names, and remove the containers that would never end.

        Those are the ones that a killed command made and did not start, or whose node is lost.
        """
        containers = self._engine.containers({ROLE_LABEL: SUBAGENT})
        for container in containers:
            age = self._clock.time() - float(container.labels.get(BORN_LABEL, 0))
            if container.state == "unknown" or (not container.is_live and age > _NEVER_STARTED_SECONDS):
                self._engine.remove(container.id)
        return {container.name for container in containers}

    def _is_stopped(self, stop: threading.Event) -> bool:
        return stop.is_set() or self._stop.is_set()

    def _wait(self, stop: threading.Event) -> None:
        if self._is_stopped(stop):
            raise Stopped
        self._clock.wait(self._changed, _POLL_SECONDS)
