"""How a profile is doing, from what the engine and the gateway say."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Literal, NamedTuple

from orchestrator.agent import layout
from orchestrator.agent.health import Health, PlatformHealth, ask_health, came_up_since, was_asked_to_restart
from orchestrator.agent.platforms import API_KEY
from orchestrator.agent.secrets import Redactor, secrets_of
from orchestrator.agent.telegram_log import read_trouble
from orchestrator.engines.protocol import EngineUnavailable
from orchestrator.engines.spec import Container, Port, Vitals
from orchestrator.errors import HermesError
from orchestrator.fleet.incidents import Fault, load_incident
from orchestrator.fleet.roles import GATEWAY, role_of
from orchestrator.profiles.profile import Profile
from orchestrator.profiles.store import Store

START_SECONDS = 180
CRASH_LOOP_RESTARTS = 3
_ANSWER_SECONDS = 5
_CLEAN_EXITS = (0, 1, 143)  # the gateway answers SIGTERM with 1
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
    vitals: Vitals | None, health: Health | None, *, wanted: bool, now: float, came_up: bool = False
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


def health_of(store: Store, profile: Profile) -> Health | None:
    name, port = store.container_name(profile.name), Port(profile.record.port, layout.API_PORT)
    return ask_health(
        lambda: store.engine.dial(name, port, _ANSWER_SECONDS), profile.home.env.get(API_KEY, "")
    )


def address_of(store: Store, profile: Profile) -> str:
    """Where its API is, for whoever can reach it."""
    if store.cluster:
        return f"http://{store.cluster.host_name(store.container_name(profile.name))}:{layout.API_PORT}"
    return f"http://127.0.0.1:{profile.record.port}"


def redactor_for(profile: Profile) -> Redactor:
    return Redactor(secrets_of(profile.home))


def statuses(store: Store, profiles: Sequence[Profile]) -> list[Status]:
    """The engine is asked only when one of them has ever been started."""
    try:
        started = any(profile.managed_dir.exists() for profile in profiles)
        found = {one.name: one for one in store.engine.containers(store.labels())} if started else {}
    except EngineUnavailable as error:
        return [
            Status("unknown", error.what, "engine") if one.wanted_marker.exists() else Status("stopped")
            for one in profiles
        ]
    containers = [found.get(store.container_name(profile.name)) for profile in profiles]
    if not found:
        return [_status(store, profile, None) for profile in profiles]
    with ThreadPoolExecutor(16) as pool:
        return list(pool.map(_status, [store] * len(profiles), profiles, containers))


def status_of(store: Store, profile: Profile) -> Status:
    return statuses(store, [profile])[0]


def _status(store: Store, profile: Profile, container: Container | None) -> Status:
    if container is None and not profile.managed_dir.exists():
        return Status("stopped")
    try:
        store.check_place(profile)
        now = time.time()
        vitals = store.engine.vitals(container.name) if container and role_of(container) == GATEWAY else None
        health = health_of(store, profile) if vitals and vitals.state == "running" else None
        health = health and _with_the_log(health, profile, now)
        came_up = vitals is not None and health is None and came_up_since(profile.data_dir, vitals.started)
        status = judge(vitals, health, wanted=profile.wanted_marker.exists(), now=now, came_up=came_up)
        if status.fault == "crashed" and was_asked_to_restart(profile.data_dir, now):
            status = Status("starting")
        if health and health.started:
            status = _trouble_at_the_gates(store, profile) or status
        if health and health.troubled:
            status = status._replace(reason=redactor_for(profile)(status.reason))
        if status.fault == "gone" and (incident := load_incident(store, profile.name)) and incident.failure:
            state: State = "crash-looping" if incident.restarts >= CRASH_LOOP_RESTARTS else "stopped"
            status = Status(state, f"restart {incident.restarts} failed: {incident.failure}", "gone")
        return status._replace(vitals=vitals)
    except HermesError as error:
        return Status("unknown", error.what, "manual")


def _trouble_at_the_gates(store: Store, profile: Profile) -> Status | None:
    from orchestrator.fleet import gates  # a list of stopped profiles does without

    if gates.has_lost_its_proxy(store, profile):
        return Status("degraded", "the proxy of its allow-list is not running", "cut-off")
    if gates.has_lost_its_key(store, profile):
        return Status("degraded", "the relay no longer has a key for it", "manual")
    return None


def _with_the_log(health: Health, profile: Profile, now: float) -> Health:
    connected = PlatformHealth("telegram", "connected", "")
    if connected not in health.platforms or not (trouble := read_trouble(profile.data_dir, now)):
        return health
    return health._replace(platforms=tuple(trouble if one == connected else one for one in health.platforms))
