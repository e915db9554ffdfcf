"""Gives each duty its turn, for as long as this process is the store's supervisor and is needed."""

import logging
import time
from functools import partial
from logging.handlers import RotatingFileHandler
from pathlib import Path
from typing import Protocol

from orchestrator.engines.protocol import Engine
from orchestrator.fleet.supervision import MAX_LOG_BYTES, holds_the_post, lock_file, log_file, taking_over
from orchestrator.health.page.address import has_visitors
from orchestrator.health.page.server import Page
from orchestrator.profiles.store import Store
from orchestrator.supervisor import chores
from orchestrator.supervisor.alarm import Alarm
from orchestrator.supervisor.budget_alerts import watch_budgets
from orchestrator.supervisor.channels import Channels
from orchestrator.supervisor.clock_changes import ClockChanges
from orchestrator.supervisor.heartbeat import Heartbeat
from orchestrator.supervisor.periodic import Complaints, Periodic
from orchestrator.supervisor.settings_watch import SettingsWatch

_TURN_SECONDS = 1


class Duty(Protocol):
    def take_turn(self, store: Store) -> None:
        """Must return quickly. Slow work goes to a thread, which the process waits for before it ends."""


def supervise(root: Path, *, for_ever: bool = False) -> None:
    _log_to_file(Store(root))
    heartbeat, page = Heartbeat(Alarm(Store(root))), Page()
    duties: list[Duty] = [
        Channels(),
        page,
        Periodic(heartbeat.beat, 4),
        Periodic(chores.send_alerts, 1),
        Periodic(partial(chores.ping, heartbeat), 10, first=5),
        Periodic(chores.take_snapshots, 30, first=10),
        Periodic(chores.keep_own_values, 5),
        Periodic(SettingsWatch().look, 10),
        Periodic(watch_budgets, 30, first=15),
        Periodic(ClockChanges().retime, 600, first=20),
        Periodic(chores.collect, 300, first=60),
    ]
    complaints = {duty: Complaints() for duty in duties}
    engine: Engine | None = None
    # A new Store for each turn, so that changed settings count.
    while _goes_on(store := Store(root, engine), for_ever):
        for duty in duties:
            complaints[duty].attempt(duty.take_turn, store)
        engine = store.engine if store.has_engine else None
        time.sleep(_TURN_SECONDS)
    page.close()


def serve(store: Store) -> None:
    """In the foreground, for a service."""
    with taking_over(store):
        supervise(store.root, for_ever=True)


def _goes_on(store: Store, for_ever: bool) -> bool:
    """An end is decided under the store's lock, so that an `up` is either seen or starts a new supervisor."""
    if not lock_file(store).exists():
        return False
    if holds_the_post(store) and (for_ever or _is_needed(store)):
        return True
    with store.locked():
        if not holds_the_post(store):
            return False
        if not (needed := _is_needed(store)):
            lock_file(store).unlink()
    return needed


def _is_needed(store: Store) -> bool:
    return has_visitors(store) or store.is_any_wanted()


def _log_to_file(store: Store) -> None:
    handler = RotatingFileHandler(log_file(store), maxBytes=MAX_LOG_BYTES, backupCount=1, encoding="utf-8")
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    logger = logging.getLogger("orchestrator")
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
