"""Gives each duty its turn, for as long as any profile is meant to be up."""

import logging
import time
from pathlib import Path
from typing import Protocol

from orchestrator.engines.protocol import Engine
from orchestrator.errors import HermesError
from orchestrator.fleet.supervision import lock_file
from orchestrator.profiles.store import Store
from orchestrator.supervisor.channels import Channels

log = logging.getLogger(__name__)
_TURN_SECONDS = 1


class Duty(Protocol):
    def take_turn(self, store: Store) -> None:
        """Must return quickly. Slow work goes to a thread, which the process waits for before it ends."""


def supervise(root: Path) -> None:
    duties: list[Duty] = [Channels()]
    engine: Engine | None = None
    complaints: dict[Duty, str] = {}
    # A new Store for each turn, so that changed settings count.
    while _is_needed(store := Store(root, engine)):
        for duty in duties:
            try:
                duty.take_turn(store)
                complaints.pop(duty, None)
            except Exception as error:
                if complaints.get(duty) != str(error):
                    log.warning("%s", error, exc_info=not isinstance(error, HermesError))
                complaints[duty] = str(error)
        engine = store.engine if store.has_engine else None
        time.sleep(_TURN_SECONDS)


def _is_needed(store: Store) -> bool:
    """Decided under the store's lock, so that an `up` either is seen here or starts a new supervisor."""
    if not lock_file(store).exists():
        return False
    if any(profile.wanted_marker.exists() for profile in store.profiles()):
        return True
    with store.locked():
        if not (needed := any(profile.wanted_marker.exists() for profile in store.profiles())):
            lock_file(store).unlink()
    return needed
