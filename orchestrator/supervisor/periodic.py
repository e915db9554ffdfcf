"""Runs the supervisor's jobs, and alerts when one keeps failing."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from orchestrator.app import App
from orchestrator.engines import EngineUnavailable
from orchestrator.errors import HermesError
from orchestrator.host import is_alerted, log_file, set_alerted
from orchestrator.supervisor.alarm import describe, send_alert

log = logging.getLogger(__name__)
ALERT_AFTER_SECONDS = 30

Work = Callable[[App], float | None]
"""May return the seconds until its next run, in place of the usual pause. Only `Periodic` heeds that."""


class Job:
    """Work that runs in the main loop, and so must return quickly. With no `pause` it runs at every tick.

    No exception ends it. It alerts once when it has kept failing, and once when it works again.
    With `direct` those alerts bypass the outbox, for the job that empties the outbox.
    """

    def __init__(
        self,
        name: str,
        work: Work,
        pause: float = 0,
        *,
        direct: bool = False,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._name = name
        self._subject = f"_job.{name.replace(' ', '-')}"  # no profile's name
        self._work = work
        self._direct = direct
        self._clock = clock
        self._pause = pause
        self._due = float("-inf")
        self._failing_since: float | None = None
        self._last_failure = ""
        self._alerted: bool | None = None

    def tick(self, app: App) -> None:
        """Run the work if it is due. The main loop calls this every second."""
        if self._clock() >= self._due:
            self._attempt(app)
            self._due = self._clock() + self._pause

    def _attempt(self, app: App) -> float | None:
        try:
            pause = self._work(app)
        except (Exception, SystemExit) as error:
            self._note_failure(app, error)
            return None
        self._failing_since, self._last_failure = None, ""
        self._alert(app, "It works again.", failing=False)
        return pause

    def _note_failure(self, app: App, error: BaseException) -> None:
        if (failure := describe(error)) != self._last_failure:
            log.warning("%s: %s", self._name, failure, exc_info=not isinstance(error, HermesError))
        self._last_failure = failure
        if isinstance(error, EngineUnavailable) or not _settings_parse(app):
            self._failing_since = None  # each of these has one alert of its own, for all jobs
        elif self._failing_since is None:
            self._failing_since = self._clock()
        elif self._clock() - self._failing_since >= ALERT_AFTER_SECONDS:
            self._alert(app, f"{failure}\nThe log is {log_file(app.store)}", failing=True)

    def _alert(self, app: App, body: str, *, failing: bool) -> None:
        """Alert if the state changed. It is saved, so that a successor does not alert again."""
        if self._alerted is None:
            self._alerted = is_alerted(app.store, self._subject)
        if self._alerted == failing:
            return
        title = f"The supervisor's job '{self._name}' {'keeps failing' if failing else 'has recovered'}"
        if send_alert(app, title, body, good=not failing, direct=self._direct):
            self._alerted = failing
            with suppress(OSError):
                set_alerted(app.store, self._subject, failing)


class Periodic(Job):
    """A job that runs in a thread, with `pause` seconds between one end and the next start."""

    def __init__(
        self, name: str, work: Work, pause: float, *, first: float = 0, direct: bool = False
    ) -> None:
        super().__init__(name, work, pause, direct=direct)
        self._due = self._clock() + first

    def tick(self, app: App) -> None:
        """Start the work if it is due and is not still running."""
        if self._clock() >= self._due:
            own = app.reopened()
            self._due = float("inf")
            try:
                threading.Thread(target=self._run, args=(own,)).start()
            except RuntimeError as error:  # the system has no thread to give
                self._due = self._clock() + self._pause
                self._note_failure(app, error)

    def _run(self, app: App) -> None:
        pause = None
        try:
            pause = self._attempt(app)
        finally:
            self._due = self._clock() + (pause or self._pause)


def _settings_parse(app: App) -> bool:
    try:
        return bool(app.store.settings)
    except Exception:
        return False
