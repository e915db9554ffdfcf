"""The repairs of `doctor --fix`. None of them loses data or interrupts an agent."""

import logging
import os
import re
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from orchestrator.agent.platforms import keys_in_config
from orchestrator.doctor.security import OTHER_USERS, is_movable, too_open
from orchestrator.engines.protocol import EngineUnavailable
from orchestrator.errors import HermesError
from orchestrator.host.supervision import ensure_supervisor, supervisor_pid
from orchestrator.profiles.change import change_profile
from orchestrator.runs.orphans import find_orphans, remove_orphans
from orchestrator.runtime import Runtime
from orchestrator.store.profile import Profile
from orchestrator.store.store import Store

log = logging.getLogger(__name__)


def repair(store: Store, runtime: Runtime, profiles: Sequence[Profile]) -> list[str]:
    """Make every repair, and return a line for each change. One that fails is logged as a warning."""
    steps: list[Callable[[], Iterator[str]]] = [
        partial(_close, store),
        *(partial(_close, profile) for profile in profiles),
        *(partial(_move_keys, store, runtime, profile.name) for profile in profiles),
        partial(_remove_orphans, store, runtime),
        partial(_start_supervisor, store, runtime),
    ]
    done: list[str] = []
    for step in steps:
        try:
            done.extend(step())
        except (HermesError, OSError) as error:
            log.warning("not fixed: %s", error.what if isinstance(error, HermesError) else error)
    return done


def _close(owner: Store | Profile) -> Iterator[str]:
    for path in too_open(owner):
        _make_private(path)
        yield f"closed {path} to other users"


def _make_private(path: Path) -> None:
    """Take other users' access away, without following a link that the agent may have put there."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        os.fchmod(descriptor, stat.S_IMODE(os.fstat(descriptor).st_mode) & ~OTHER_USERS)
    finally:
        os.close(descriptor)


def _move_keys(store: Store, runtime: Runtime, name: str) -> Iterator[str]:
    """Move secrets from config.yaml to .env, and leave ${NAME} in their place."""
    with store.locked():
        profile = store.profile(name)
        agent_config, moved = profile.agent_config, []
        for key, secret in keys_in_config(agent_config).items():
            if is_movable(key):
                variable = re.sub(r"[^A-Z0-9]+", "_", "_".join(key).upper())
                while agent_config.env.get(variable, secret) != secret:
                    variable = f"OTHER_{variable}"
                agent_config = agent_config.edited({variable: secret}, {key: f"${{{variable}}}"})
                moved.append(f"moved {'.'.join(key)} of '{name}' to {variable} in its .env")
        change_profile(store, runtime, name, lambda draft: draft.with_agent(agent_config))
    yield from moved


def _remove_orphans(store: Store, runtime: Runtime) -> Iterator[str]:
    with suppress(EngineUnavailable):
        orphans = find_orphans(store, runtime)
        remove_orphans(store, runtime)
        yield from (f"removed the container {name}" for name in orphans)


def _start_supervisor(store: Store, runtime: Runtime) -> Iterator[str]:
    if not supervisor_pid(store) and store.is_any_wanted():
        ensure_supervisor(store, runtime)
        yield "started the supervisor"
