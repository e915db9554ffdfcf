"""Renames, deletes and purges profiles. A profile is stopped before its folder moves."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from orchestrator.engines.spec import is_live_gateway
from orchestrator.errors import Conflict, HermesError
from orchestrator.gateways.lifecycle import down, require_no_one_off, up
from orchestrator.host.incidents import save_incident
from orchestrator.profiles.create import template_after_rename
from orchestrator.relay.own_keys import drop_unused_keys
from orchestrator.runs.folder import require_no_live_run
from orchestrator.runtime import Runtime
from orchestrator.store import identity, trash
from orchestrator.store.grants import grants_after_rename
from orchestrator.store.profile import Profile
from orchestrator.store.store import Store, active_after_rename
from orchestrator.store.trash import Trashed


def rename_profile(store: Store, runtime: Runtime, name: str, new_name: str) -> Profile:
    """Rename a profile and every reference to it as one change. A running one is started again."""
    profile = store.profile(name)
    store.require_free_name(new_name)
    with store.profile_locked(name):
        require_no_one_off(profile, runtime.container(profile))
        with _stopped_and_unused(store, runtime, profile) as was_running:
            files = {profile.folder / identity.FILE: identity.identity_of(profile).renamed_from(name).text()}
            files |= grants_after_rename(trash.all_profiles(store), name, new_name)
            files |= template_after_rename(profile, new_name)
            files |= active_after_rename(store, name, new_name)
            incidents = trash.incident_moves(store.incidents_dir, name, store.incidents_dir, new_name)
            store.write(files, [*incidents, (profile.folder, store.require_free_name(new_name))])
    if was_running:
        up(store, runtime, new_name)
    return store.profile(new_name)


def delete_profile(store: Store, runtime: Runtime, name: str, confirm: Callable[[str], None]) -> Path:
    """Stop a profile, move it to the trash, and return its folder there. `confirm` raises to refuse."""
    profile = store.profile(name)
    confirmed_id = identity.id_of(profile)
    require_no_live_run(store, name)  # so as not to ask in vain; it is checked again under the lock
    confirm(f"Stop '{name}' and move it to the trash?")
    with store.profile_locked(name):
        profile = store.profile(name)
        if identity.id_of(profile) != confirmed_id:
            raise Conflict(f"'{name}' has become another profile meanwhile", fix="Run the command again.")
        with _stopped_and_unused(store, runtime, profile):
            return trash.move_in(store, profile)


def purge_trash(store: Store, name: str | None, confirm: Callable[[str], None]) -> list[Trashed]:
    """Erase the deleted profiles of this name, or all, and return them. `confirm` raises to refuse."""
    items = trash.trashed(store, name)
    if items:
        confirm(f"Erase {', '.join(item.name for item in items)} for good?")
    for item in items:
        with store.staging() as doomed:  # one rename, so that no half-erased profile stays in the trash
            item.folder.rename(doomed / item.name)
    drop_unused_keys(store)
    return items


@contextmanager
def _stopped_and_unused(store: Store, runtime: Runtime, profile: Profile) -> Iterator[bool]:
    """Stop a profile, delete its remote volume, and yield whether it ran, holding the store's lock.

    A profile that a live run uses is refused. After a refusal, one that was running is started again.
    A run starts under the same lock, so none can begin between the second check and the move.
    """
    require_no_live_run(store, profile.name)
    was_running = is_live_gateway(runtime.container(profile))
    _remove_from_engine(store, runtime, profile.name)
    try:
        with store.locked():
            require_no_live_run(store, profile.name)
            save_incident(store, profile.name, None)  # stopping a gateway ends its own incident
            yield was_running
    except HermesError:
        if was_running:
            up(store, runtime, profile.name)
        raise


def _remove_from_engine(store: Store, runtime: Runtime, name: str) -> None:
    """Stop a profile and delete its remote volume, which would otherwise keep a copy of its keys."""
    down(store, runtime, name)
    if runtime.has_engine:
        runtime.engine.discard(runtime.container_name(name))
