"""Decides, from time and state alone, when an incident is told, when it is over, and when to restart."""

from dataclasses import dataclass, replace
from typing import Literal

from orchestrator.fleet.incidents import Incident
from orchestrator.fleet.judging import Fault, Status

MAX_BACK_OFF_SECONDS = 1800
# How long a fault lasts before anyone is told. A crash is over by the time it is seen, and at boot the
# engine may come up after us.
_ALERT_AFTER: dict[Fault, int] = {
    "crashed": 0, "gone": 10, "cut-off": 10, "offline": 10, "manual": 10, "hung": 20, "engine": 45,
}  # fmt: skip
# The gateway retries a platform by itself for some minutes.
RESTART_AFTER: dict[Fault, int] = {"gone": 10, "cut-off": 10, "hung": 30, "offline": 300}


@dataclass(frozen=True)
class Step:
    incident: Incident | None
    tell: Literal["trouble", "recovery"] | None = None
    restart: bool = False


def next_step(incident: Incident | None, status: Status, now: float, relapses: int = 0) -> Step:
    """`relapses` counts the subject's incidents that have ended in the last hour."""
    if status.fault is None:
        if incident is None or not incident.alerted:
            return Step(None)
        if status.state != "healthy":
            return Step(replace(incident, well_since=None))
        well_since = now if incident.well_since is None else incident.well_since
        if now - well_since >= _settling_time(incident, relapses):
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


def advice(fault: Fault | None) -> str:
    return "It will be restarted." if fault in ("gone", "cut-off", "hung") else ""


def _is_restart_due(incident: Incident, now: float) -> bool:
    patience = RESTART_AFTER.get(incident.fault)
    if patience is None or now - incident.fault_since < patience:
        return False
    back_off = min(patience << max(incident.restarts - 1, 0), MAX_BACK_OFF_SECONDS)
    return incident.restarts == 0 or now - incident.last_restart >= back_off


def _settling_time(incident: Incident, relapses: int) -> int:
    """What keeps failing must stay well for longer each time, so that it makes one incident and not many."""
    # After a restart, a second poller takes up to a minute to show again.
    base = 120 if incident.fault == "offline" and incident.restarts else 10
    return min(base << 2 * max(relapses - 1, 0), MAX_BACK_OFF_SECONDS)
