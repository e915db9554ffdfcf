"""Copies a profile's files as they were at one moment, while its agent may be writing."""

import logging
import sqlite3
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path

from orchestrator.errors import HermesError
from orchestrator.files.mirror import Mirror
from orchestrator.files.untrusted import walk
from orchestrator.profiles.profile import Profile
from orchestrator.profiles.store import Store

log = logging.getLogger(__name__)


def capture(store: Store, profile: Profile, mirrors: Sequence[Mirror]) -> float:
    """Copy first, then hold the agent for what changed meanwhile. Returns the seconds it was held.

    No database is opened. A frozen writer's database and its log are what a crash would leave,
    and SQLite recovers from that; it is also safe across an engine's VM boundary.
    """
    held = 0.0
    with store.profile_locked(profile.name):
        container = store.container(profile)
        _sync(mirrors)
        if container and container.state == "running":
            with store.engine.hold(container.name):
                began = time.monotonic()
                _sync(mirrors)
                held = time.monotonic() - began
        elif container and container.state == "restarting":
            raise HermesError(
                f"'{profile.name}' keeps restarting, so it cannot be held still",
                fix="Stop it first with `down`.",
            )
    for mirror in mirrors:
        mirror.finish()
    return held


def capture_native(folder: Path, target: Path, wanted: Callable[[str], bool]) -> Mirror:
    """A native agent is not ours to pause, so a database that it has open is copied by SQLite itself."""
    mirror = Mirror(folder, target, wanted)
    mirror.sync()
    for log_file in [
        entry.path for entry in walk(target) if entry.is_file and entry.path.endswith(".db-wal")
    ]:
        name = log_file.removesuffix("-wal")
        if (folder / f"{name}-shm").is_file() and not (folder / name).is_symlink():
            for copied in (log_file, name):
                (target / copied).unlink(missing_ok=True)
            _back_up(folder / name, target / name)
    mirror.finish()
    return mirror


def _sync(mirrors: Sequence[Mirror]) -> None:
    for mirror in mirrors:
        mirror.sync()


def _back_up(source: Path, target: Path) -> None:
    try:
        with (
            closing(sqlite3.connect(f"{source.absolute().as_uri()}?mode=ro", uri=True)) as live,
            closing(sqlite3.connect(target)) as copy,
        ):
            live.backup(copy)
    except sqlite3.Error as error:
        raise HermesError(
            f"cannot copy {source}: {error}", fix="Stop the native agent and try again."
        ) from None
