"""How a profile is doing, from what the engine and the gateway say."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Literal

from orchestrator.agent.health import Health, ask_health
from orchestrator.agent.platforms import API_KEY
from orchestrator.agent.secrets import Redactor, secrets_of
from orchestrator.engines.protocol import EngineUnavailable
from orchestrator.engines.spec import Container, Vitals
from orchestrator.errors import HermesError
from orchestrator.fleet.roles import GATEWAY, role_of
from orchestrator.profiles.profile import Profile
from orchestrator.profiles.store import Store

START_SECONDS = 180
CRASH_LOOP_RESTARTS = 3
State = Literal["healthy", "starting", "degraded", "crash-looping", "stopped", "unknown"]


@dataclass(frozen=True)
class Status:
    state: State
    reason: str = ""

    @property
    def is_running(self) -> bool:
        return self.state not in ("stopped", "unknown")


def judge(vitals: Vitals | None, health: Health | None, *, wanted: bool, now: float) -> Status:
    if vitals is None or vitals.state in ("created", "exited", "dead", "removing"):
        return Status("stopped", "its container stopped without a `down`" if wanted else "")
    if vitals.state == "paused":
        return Status("degraded", "its container is paused")
    young = now - vitals.started < START_SECONDS
    if health is None or not health.started:
        if vitals.restarts >= CRASH_LOOP_RESTARTS and (young or vitals.state == "restarting"):
            return Status("crash-looping", f"{vitals.restarts} restarts; {exit_cause(vitals)}")
        return Status("starting") if young else Status("degraded", "its gateway does not answer")
    if not health.key_accepted:
        return Status("degraded", f"its {API_KEY} changed since the start; restart it")
    troubles = [
        f"{one.name} is {one.state}{f': {one.error}' if one.error else ''}" for one in health.troubled
    ]
    return Status("degraded", "; ".join(troubles)) if troubles else Status("healthy")


def exit_cause(vitals: Vitals) -> str:
    return "it ran out of memory" if vitals.out_of_memory else f"its last exit code was {vitals.exit_code}"


def health_of(profile: Profile) -> Health | None:
    return ask_health(profile.record.port, profile.home.env.get(API_KEY, ""))


def redactor_for(profile: Profile) -> Redactor:
    return Redactor(secrets_of(profile.home))


def statuses(store: Store, profiles: Sequence[Profile]) -> list[Status]:
    """The engine is asked only when one of them has ever been started."""
    try:
        started = any(profile.managed_dir.exists() for profile in profiles)
        found = {one.name: one for one in store.engine.containers(store.labels())} if started else {}
    except EngineUnavailable as error:
        return [
            Status("unknown", error.what) if one.wanted_marker.exists() else Status("stopped")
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
    try:
        vitals = store.engine.vitals(container.name) if container and role_of(container) == GATEWAY else None
        health = health_of(profile) if vitals and vitals.state == "running" else None
        status = judge(vitals, health, wanted=profile.wanted_marker.exists(), now=time.time())
        return (
            Status(status.state, redactor_for(profile)(status.reason))
            if health and health.troubled
            else status
        )
    except HermesError as error:
        return Status("unknown", error.what)
