"""A duty that may take its time."""

import logging
import threading
import time
from collections.abc import Callable

from orchestrator.errors import HermesError
from orchestrator.profiles.store import Store

log = logging.getLogger(__name__)


class Complaints:
    """Logs a failure once, however often it comes again in a row."""

    def __init__(self) -> None:
        self._last = ""

    def attempt(self, work: Callable[[Store], object], store: Store) -> None:
        try:
            work(store)
            self._last = ""
        except Exception as error:
            if self._last != str(error):
                log.warning("%s", error, exc_info=not isinstance(error, HermesError))
            self._last = str(error)


class Periodic:
    """Runs `work` in a thread, with `pause` seconds between one end and the next start.

    `work` may return another pause for once.
    """

    def __init__(self, work: Callable[[Store], float | None], pause: float, *, first: float = 0) -> None:
        self._work = work
        self._pause = pause
        self._due = time.monotonic() + first
        self._complaints = Complaints()

    def take_turn(self, store: Store) -> None:
        if time.monotonic() >= self._due:
            own = Store(store.root, store.engine if store.has_engine else None)
            self._due = float("inf")
            threading.Thread(target=self._complaints.attempt, args=(self._run, own)).start()

    def _run(self, store: Store) -> None:
        pause = None
        try:
            pause = self._work(store)
        finally:
            self._due = time.monotonic() + (pause or self._pause)
