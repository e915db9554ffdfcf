"""Checks each watched profile, the engine and the relay, and restarts what hangs or has gone."""

import logging
import threading
import time
from dataclasses import replace

from orchestrator.agent import has_heartbeat, was_asked_to_restart
from orchestrator.app import App
from orchestrator.engines import EngineUnavailable
from orchestrator.errors import HermesError
from orchestrator.gateways import HostWatch, Status, status_of, statuses, up
from orchestrator.relay import ensure_relay, relay_name, route_of, store_redactor
from orchestrator.store import Profile, Store
from orchestrator.supervisor.alarm import RESTART_AFTER, Alarm, describe

log = logging.getLogger(__name__)
_ENGINE, _RELAY = "_engine", "_relay"  # no profile's names
_HUNG_GRACE_SECONDS = 3
_FRESH_SECONDS = 60


class Heartbeat:
    """The job that watches profiles. Each restart runs in a thread, so that it delays no other check."""

    def __init__(self, alarm: Alarm) -> None:
        self._alarm = alarm
        self._host_watch = HostWatch()
        self._crashes: dict[str, int] = {}
        self._restarting: set[str] = set()
        self._last_round: float | None = None

    @property
    def all_is_well(self) -> bool:
        """Whether this process has lately checked every profile, and no alerted incident is open."""
        fresh = self._last_round is not None and time.monotonic() - self._last_round < _FRESH_SECONDS
        return fresh and not any(incident.alerted for incident in list(self._alarm.open.values()))

    def check(self, app: App) -> None:
        """Check the engine, the watched profiles and the relay once, and alert or restart if due."""
        watched = list(filter(_is_watched, app.store.wanted_profiles()))
        self._alarm.keep_only(
            app, [_ENGINE, _RELAY, *(profile.name for profile in watched)] if watched else ()
        )
        if watched and self._engine_answers(app):
            idle = [profile for profile in watched if not self._is_changing(app, profile)]
            for profile, status in zip(idle, statuses(app.store, app.runtime, idle), strict=True):
                if profile.wanted_marker.exists() and not self._is_changing(app, profile):
                    self._check_profile(app, profile, status)
            self._check_relay(app, watched)
            self._host_watch.check(app.runtime)
        self._last_round = time.monotonic()

    def _engine_answers(self, app: App) -> bool:
        """Check the engine. Its loss is one incident, and not one for each profile."""
        try:
            app.runtime.engine.containers(app.runtime.labels())
            status = Status("healthy")
        except EngineUnavailable as error:
            status = Status("stopped", error.what, "engine")
        self._alarm.observe(app, _ENGINE, "The container engine", status)
        return status.fault is None

    def _is_changing(self, app: App, profile: Profile) -> bool:
        """Return whether a command such as `restart` or `snapshot restore` is working on the profile."""
        return profile.name in self._restarting or app.store.is_busy(profile.name)

    def _check_profile(self, app: App, profile: Profile, status: Status) -> None:
        name, crashes = profile.name, status.container_state.restarts if status.container_state else 0
        has_exited = crashes > self._crashes.get(name, crashes)
        if has_exited and status.fault is None and not was_asked_to_restart(profile.data_dir, time.time()):
            status = Status("degraded", "its gateway exited, and the engine started it again", "crashed")
        self._crashes[name] = crashes
        if self._alarm.observe(app, name, f"'{name}'", status):
            self._restarting.add(name)
            threading.Thread(target=self._restart, args=(app.reopened(), name)).start()

    def _check_relay(self, app: App, watched: list[Profile]) -> None:
        """Restart a stopped relay that a profile uses. Such a profile looks healthy, but reaches no model."""
        status = Status("healthy")
        if any(_is_relayed(app.store, profile) for profile in watched):
            container_state = app.runtime.engine.inspect(relay_name(app.runtime))
            if container_state is None or container_state.state != "running":
                status = Status("stopped", "its profiles reach no model", "gone")
        if self._alarm.observe(app, _RELAY, "The key relay", status):
            ensure_relay(app.store, app.runtime)

    def _restart(self, app: App, name: str) -> None:
        try:
            with app.store.profile_locked(name):
                _restart_if_still_faulty(app, app.store.profile(name))
        except Exception as error:
            failure = store_redactor(app.store)(
                error.what if isinstance(error, HermesError) else describe(error)
            )
            log.warning("%s", failure)
            if incident := self._alarm.open.get(name):
                self._alarm.remember(app, name, replace(incident, failure=failure))
        finally:
            self._restarting.discard(name)


def _restart_if_still_faulty(app: App, profile: Profile) -> None:
    """Restart a profile, unless the user has stopped or fixed it meanwhile. Call under its lock."""
    fault = status_of(app.store, app.runtime, profile).fault
    if not profile.wanted_marker.exists() or fault not in RESTART_AFTER:
        return
    if fault == "hung":
        app.runtime.engine.remove(app.runtime.container_name(profile.name), _HUNG_GRACE_SECONDS)
    up(app.store, app.runtime, profile.name, restart=fault != "cut-off")


def _is_relayed(store: Store, profile: Profile) -> bool:
    try:
        return route_of(store, profile) is not None
    except HermesError:
        return False


def _is_watched(profile: Profile) -> bool:
    try:
        return has_heartbeat(profile.agent_config.env)
    except HermesError:
        return True
