"""Starts and stops several profiles at once, and the relay with the last of them."""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from orchestrator.engines.protocol import EngineUnavailable
from orchestrator.errors import HermesError, command
from orchestrator.gateways import lifecycle
from orchestrator.gateways.status import (
    ProfileRow,
    Status,
    address_of,
    describe_profile,
    status_of,
)
from orchestrator.relay.container import remove_relay
from orchestrator.relay.keyring import config_dir
from orchestrator.relay.outbound import publish_outbound
from orchestrator.runs.context import sweep
from orchestrator.runs.folder import list_runs
from orchestrator.runtime import Runtime
from orchestrator.store.selection import Selection, for_all_at_once
from orchestrator.store.store import Store

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """How one profile stands after a start or a stop."""

    profile: ProfileRow
    address: str | None
    """The address of the profile's API. None if it does not run, or if there is an error."""
    error: HermesError | None


def start_profiles(
    store: Store,
    runtime: Runtime,
    selection: Selection,
    *,
    restart: bool = False,
    allow_downgrade: bool = False,
) -> list[Outcome]:
    """Start the profiles side by side, and return once each answers or has failed."""

    def start(name: str) -> Status:
        return lifecycle.up(store, runtime, name, restart=restart, allow_downgrade=allow_downgrade)

    publish_outbound(store)
    return _outcomes(store, runtime, selection, start)


def stop_profiles(store: Store, runtime: Runtime, selection: Selection) -> list[Outcome]:
    """Stop the profiles side by side. With all of them, the relay stops too."""
    outcomes = _outcomes(store, runtime, selection, lambda name: lifecycle.down(store, runtime, name))
    if selection.everyone and config_dir(store).exists() and not store.is_any_wanted():
        with suppress(EngineUnavailable):  # then nothing runs
            stop_relay_if_no_run(store, runtime)
    return outcomes


def stop_relay_if_no_run(store: Store, runtime: Runtime) -> None:
    """Remove the relay, with what killed runs have left. It stays while a run is going."""
    sweep(store, runtime)
    with store.locked():  # so that no run starts meanwhile
        if going := [run.id for run in list_runs(store) if run.is_live]:
            log.info(
                "The relay stays for run %s. To stop that: %s", going[0], command(f"runs cancel {going[0]}")
            )
        elif not runtime.is_remote:
            remove_relay(runtime)


def _outcomes(
    store: Store, runtime: Runtime, selection: Selection, action: Callable[[str], Status]
) -> list[Outcome]:
    try:
        results = for_all_at_once(selection.resolve(store), action)
    except KeyboardInterrupt:
        log.info("Interrupted. What had begun was finished first; see the result with: %s", command("ps"))
        raise
    return [_outcome(store, runtime, name, result) for name, result in results]


def _outcome(store: Store, runtime: Runtime, name: str, result: Status | HermesError) -> Outcome:
    profile = store.profile(name)
    if isinstance(result, HermesError):
        row = describe_profile(store, runtime, profile, status_of(store, runtime, profile))
        return Outcome(profile=row, address=None, error=result)
    address = address_of(runtime, profile) if result.is_running else None
    return Outcome(profile=describe_profile(store, runtime, profile, result), address=address, error=None)
