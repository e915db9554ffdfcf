"""Read and write a profile's files safely while its agent may be changing them.

A copy must show the files as they were at one moment. A write must not follow a link, since the agent can
turn any of its folders into one.
"""

import filecmp
import logging
import shutil
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from functools import partial
from pathlib import Path

from orchestrator.agent import layout
from orchestrator.errors import Busy, HermesError, command
from orchestrator.files.mirror import Mirror
from orchestrator.files.untrusted import walk
from orchestrator.runtime import Runtime
from orchestrator.store.profile import Profile
from orchestrator.store.store import Store

log = logging.getLogger(__name__)
_DATABASES = (".db", ".sqlite", ".sqlite3")
_LOG_SUFFIXES = ("-wal", "-journal")
# Users keep these with their dotfiles and link to them. In a container such a link would lead nowhere.
_LINKED_BY_USERS = (
    layout.ENV, layout.CONFIG, layout.SOUL, layout.AUTH, "memories", "skills", "cron", "sessions",
    "hooks", "agent-hooks", "scripts", "plugins", "skins", "plans",
)  # fmt: skip


@contextmanager
def paused_and_locked(store: Store, runtime: Runtime, profile: Profile) -> Iterator[None]:
    """Pause the profile's container, and hold its lock and the store's. Keep the block short."""
    with store.profile_locked(profile.name), store.locked():
        container = runtime.container(profile)
        running = container if container and container.state == "running" else None
        with runtime.engine.pause(running.name) if running else nullcontext():
            yield


def copy_profile(store: Store, runtime: Runtime, profile: Profile, mirrors: Sequence[Mirror]) -> float:
    """Copy a profile's files as of one moment, and return the seconds that its agent was paused.

    Everything is copied first, and the agent is paused only for what changed meanwhile. No database is
    opened: a paused writer's database and log are what a crash would leave, and SQLite recovers from that.
    This is also safe across an engine's VM boundary.
    """
    with store.profile_locked(profile.name):
        paused_for = runtime.sync(profile)
        shares_folders = runtime.container(profile) is not None and not runtime.is_remote
        _sync(mirrors)
        if shares_folders:
            paused_for = _catch_up(runtime, profile, mirrors)
    for mirror in mirrors:
        mirror.finish()
    return paused_for


def copy_native(folder: Path, target: Path, wanted: Callable[[str], bool]) -> Mirror:
    """Copy the wanted files of a native agent, which is not ours to pause.

    A database that changes during the copy is copied again by SQLite itself. No other is opened, since even a
    reader writes to a database's -shm file. Links at the usual names, such as .env and skills, are followed.
    """
    mirror = _copy_native(folder, target, wanted)
    for name in (name for name in _LINKED_BY_USERS if (target / name).is_symlink()):
        (target / name).unlink()
        if (folder / name).is_dir():
            inner = _copy_native(folder / name, target / name, partial(_is_wanted_below, name, wanted))
            mirror.skipped += [f"{name}/{path}" for path in inner.skipped]
        elif (folder / name).is_file():
            shutil.copy(folder / name, target / name)
    return mirror


def _is_wanted_below(parent: str, wanted: Callable[[str], bool], path: str) -> bool:
    return wanted(f"{parent}/{path}")


def _copy_native(folder: Path, target: Path, wanted: Callable[[str], bool]) -> Mirror:
    mirror = Mirror(folder, target, wanted)
    mirror.sync()
    for name in [entry.path for entry in walk(target) if entry.is_file and entry.path.endswith(_DATABASES)]:
        files = [name + suffix for suffix in ("", *_LOG_SUFFIXES)]
        if not all(_is_unchanged(folder / file, target / file) for file in files):
            for file in files:
                (target / file).unlink(missing_ok=True)
            _copy_live_database(folder / name, target / name)
    mirror.finish()
    return mirror


def _catch_up(runtime: Runtime, profile: Profile, mirrors: Sequence[Mirror]) -> float:
    """Copy what changed during the first pass, with the agent paused if it runs by now."""
    if runtime.engine.info().in_vm:
        log.warning(
            "the engine runs in a VM, so live databases are copied as files and never opened from this side"
        )
    container = runtime.container(profile)
    if container and container.state == "running":
        with runtime.engine.pause(container.name):
            began = time.monotonic()
            _sync(mirrors)
            return time.monotonic() - began
    before = container and runtime.engine.inspect(container.name)
    _sync(mirrors)
    after = container and runtime.engine.inspect(container.name)
    if after != before or (after and after.state in ("running", "restarting")):
        raise Busy(
            f"'{profile.name}' is restarting, so it cannot be paused",
            fix=f"Try again, or stop it first: {command(f'down {profile.name}')}",
        )
    return 0.0


def _is_unchanged(source: Path, copy: Path) -> bool:
    try:
        return filecmp.cmp(source, copy, shallow=False)
    except FileNotFoundError:
        return not source.exists() and not copy.exists()


def _sync(mirrors: Sequence[Mirror]) -> None:
    for mirror in mirrors:
        mirror.sync()


def _copy_live_database(source: Path, target: Path) -> None:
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
