"""Turns a subject's states into one alert when an incident begins and one when it ends.

`next_step` decides, from the time and the state alone. `Alarm` keeps the incidents and sends the alerts.
"""

import logging
import socket
import time
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal

from orchestrator.app import App
from orchestrator.errors import HermesError, command
from orchestrator.gateways import Status
from orchestrator.host import (
    Fault,
    Incident,
    incident_subjects,
    load_incident,
    post_alert,
    save_incident,
    send_alert_now,
)
from orchestrator.relay import store_redactor
from orchestrator.store import Store
from orchestrator.units import duration

log = logging.getLogger(__name__)
MAX_BACK_OFF_SECONDS = 1800
_RELAPSE_SECONDS = 3600
# How long a fault lasts before an alert. A crash is over by the time it is seen, and at boot the
# engine may come up after us.
_ALERT_AFTER: dict[Fault, int] = {
    "crashed": 0, "gone": 10, "cut-off": 10, "offline": 10, "manual": 10, "hung": 20, "engine": 45,
}  # fmt: skip
# How long a fault lasts before a restart. The gateway retries a platform by itself for some minutes.
RESTART_AFTER: dict[Fault, int] = {"gone": 10, "cut-off": 10, "hung": 30, "offline": 300}


@dataclass(frozen=True)
class Step:
    """What to do about a subject now, and its incident from now on."""

    incident: Incident | None
    alert: Literal["trouble", "recovery"] | None = None
    restart: bool = False


def next_step(incident: Incident | None, status: Status, now: float, relapses: int = 0) -> Step:
    """Decide whether a subject's status calls for an alert or a restart.

    `relapses` counts the subject's incidents that have ended in the last hour.
    """
    if status.fault is None:
        if incident is None or not incident.alerted:
            return Step(None)
        if status.state != "healthy":
            return Step(replace(incident, well_since=None))
        well_since = now if incident.well_since is None else incident.well_since
        if now - well_since >= _recovery_seconds(incident, relapses):
            return Step(None, "recovery")
        return Step(replace(incident, well_since=well_since))

    incident = incident or Incident(now, status.fault, now)
    if incident.fault != status.fault or incident.well_since is not None:
        incident = replace(incident, fault=status.fault, fault_since=now, well_since=None)
    restart = _is_restart_due(incident, now)
    if restart:
        incident = replace(incident, restarts=incident.restarts + 1, last_restart=now, failure="")
    if not incident.alerted and (restart or now - incident.began >= _ALERT_AFTER[status.fault]):
        return Step(replace(incident, alerted=True), "trouble", restart)
    return Step(incident, None, restart)


class Alarm:
    """Keeps the open incidents, and alerts as they begin and end.

    They are kept in memory and only copied to disk, so that a full disk stops neither alerts nor restarts.
    """

    def __init__(self, app: App) -> None:
        loaded = {
            subject: load_incident(app.store, subject)
            for subject in incident_subjects(app.store)
            if "." not in subject
        }
        self.open = {subject: incident for subject, incident in loaded.items() if incident}
        self._endings: defaultdict[str, list[float]] = defaultdict(list)

    def observe(self, app: App, subject: str, title: str, status: Status) -> bool:
        """Note a subject's status, and alert if that is due. Return whether to restart the subject now."""
        now, before = time.time(), self.open.get(subject)
        endings = self._endings[subject] = [
            at for at in self._endings[subject] if now - at < _RELAPSE_SECONDS
        ]
        step = next_step(before, status, now, len(endings))
        if step.alert == "trouble":
            advice = _restart_advice(status.fault) or f"To learn more: {command('doctor')}"
            send_alert(
                app, f"{title} is {status.state}", f"{status.reason.rstrip('.')}. {advice}", good=False
            )
        elif step.alert == "recovery" and before:
            endings.append(now)
            lasted = duration((before.well_since or now) - before.began)
            send_alert(app, f"{title} has recovered", f"The trouble lasted {lasted}.", good=True)
        self.remember(app, subject, step.incident)
        return step.restart

    def remember(self, app: App, subject: str, incident: Incident | None) -> None:
        """Keep a subject's incident, or with None close it."""
        if incident == self.open.get(subject):
            return
        if incident:
            self.open[subject] = incident
        else:
            del self.open[subject]
        try:
            save_incident(app.store, subject, incident)
        except OSError as error:
            log.warning("an incident could not be saved: %s", error)

    def keep_only(self, app: App, wanted: Collection[str]) -> None:
        """Close the incidents of all other subjects, without an alert."""
        for subject in [subject for subject in self.open if subject not in wanted]:
            self.remember(app, subject, None)


def send_alert(app: App, title: str, body: str, *, good: bool, direct: bool = False) -> bool:
    """Put an alert in the outbox, or send it at once if `direct` or if the outbox cannot be written.

    Returns whether it is on its way. It never raises, since it is what reports failures.
    """
    title, body = f"{title} on {socket.gethostname()}", _redacted(app.store, body)
    log.log(logging.INFO if good else logging.WARNING, "%s: %s", title, body)
    try:
        if not direct:
            with suppress(OSError):
                post_alert(app.store, title, body, good=good)
                return True
        sent = [send_alert_now(url, title, body, good=good) for url in app.store.settings.supervisor.alerts]
    except Exception as error:
        log.warning("no alert was sent: %s", describe(error))
        return False
    return any(sent) or not sent


def describe(error: BaseException) -> str:
    """Return an error as text. One that is not ours is shown with its type."""
    return str(error) if isinstance(error, HermesError) else f"{type(error).__name__}: {error}"


def _restart_advice(fault: Fault | None) -> str:
    return "It will be restarted." if fault in ("gone", "cut-off", "hung") else ""


def _is_restart_due(incident: Incident, now: float) -> bool:
    delay = RESTART_AFTER.get(incident.fault)
    if delay is None or now - incident.fault_since < delay:
        return False
    back_off = min(delay << max(incident.restarts - 1, 0), MAX_BACK_OFF_SECONDS)
    return incident.restarts == 0 or now - incident.last_restart >= back_off


def _recovery_seconds(incident: Incident, relapses: int) -> int:
    """Return how long a subject must stay well. It grows, so that relapses make one incident."""
    # After a restart, a second poller takes up to a minute to show again.
    base = 120 if incident.fault == "offline" and incident.restarts else 10
    return min(base << 2 * max(relapses - 1, 0), MAX_BACK_OFF_SECONDS)


def _redacted(store: Store, body: str) -> str:
    """Return the body without secrets. Whatever broke a job may break the search for them too."""
    try:
        return store_redactor(store)(body)
    except Exception:
        return f"The details could not be checked for secrets. To learn more: {command('doctor')}"
