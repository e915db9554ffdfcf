"""Decides how a profile is doing from what the engine and the gateway said. It asks nothing itself."""

from typing import TYPE_CHECKING, Literal, NamedTuple

from orchestrator.agent.platforms import API_KEY
from orchestrator.engines.spec import Vitals

if TYPE_CHECKING:
    from orchestrator.agent.health import Health

START_SECONDS = 180
CRASH_LOOP_RESTARTS = 3
_CLEAN_EXITS = (0, 1, 143)  # the gateway answers SIGTERM with 1
Fault = Literal["gone", "cut-off", "hung", "offline", "crashed", "engine", "manual"]
"""Only a person can mend a "manual" one. The engine itself restarts what "crashed"."""
State = Literal["healthy", "starting", "degraded", "crash-looping", "stopped", "unknown"]


class Status(NamedTuple):
    state: State
    reason: str = ""
    fault: Fault | None = None
    vitals: Vitals | None = None

    @property
    def is_running(self) -> bool:
        return self.state not in ("stopped", "unknown") and self.fault != "gone"


def judge(
    vitals: Vitals | None, health: "Health | None", *, wanted: bool, now: float, came_up: bool = False
) -> Status:
    if vitals is None or vitals.state in ("created", "exited", "dead", "removing"):
        if not wanted:
            return Status("stopped")
        # The engine restarts a gateway that exits by itself, so one that stays down after a clean exit was
        # stopped on purpose.
        if vitals and vitals.state == "exited" and vitals.exit_code in _CLEAN_EXITS:
            return Status("stopped", "its container was stopped without a `down`, and is left so", "manual")
        return Status("stopped", "its container stopped without a `down`", "gone")
    if vitals.state == "unknown":
        return Status("unknown", "its node does not answer, and no second copy is started", "manual")
    if vitals.state == "paused":
        return Status("degraded", "its container is paused", "hung")
    young = now - vitals.started < START_SECONDS and not came_up
    if health is None or not health.started:
        if vitals.restarts >= CRASH_LOOP_RESTARTS and (young or vitals.state == "restarting"):
            return Status("crash-looping", f"{vitals.restarts} restarts; {exit_cause(vitals)}", "crashed")
        if young or vitals.state == "restarting":
            return Status("starting")
        return Status("degraded", "its gateway does not answer", "hung")
    if not health.key_accepted:
        return Status("degraded", f"its {API_KEY} changed since the start; restart it", "manual")
    if not health.troubled:
        return Status("healthy")
    troubles = [
        f"{one.name} is {one.state}{f': {one.error}' if one.error else ''}" for one in health.troubled
    ]
    hopeless = all(one.is_rejected for one in health.troubled)
    return Status("degraded", "; ".join(troubles), "manual" if hopeless else "offline")


def exit_cause(vitals: Vitals) -> str:
    return "it ran out of memory" if vitals.out_of_memory else f"its last exit code was {vitals.exit_code}"
