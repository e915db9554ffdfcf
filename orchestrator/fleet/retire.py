"""Deleting and renaming, which must take a profile's container along."""

from pathlib import Path

from orchestrator.fleet.lifecycle import down, up
from orchestrator.fleet.roles import is_live_gateway
from orchestrator.fleet.session import require_no_session
from orchestrator.profiles import active, trash
from orchestrator.profiles.profile import Profile
from orchestrator.profiles.store import Store


def delete_profile(store: Store, name: str) -> Path:
    """Returns its folder in the trash."""
    profile = store.profile(name)
    with store.profile_locked(name):
        _leave_engine(store, name)
        was_active = active.active_name(store) == name
        folder = trash.discard(store, profile)
        if was_active:
            active.forget(store)
    return folder


def rename_profile(store: Store, name: str, new_name: str) -> Profile:
    """A running profile is stopped, and started again under its new name."""
    profile = store.profile(name)
    store.vacancy(new_name)
    with store.profile_locked(name):
        container = store.container(profile)
        require_no_session(profile, container)
        _leave_engine(store, name)
        with store.locked():
            was_active = active.active_name(store) == name
            profile.folder.rename(store.vacancy(new_name))
            if was_active:
                active.use(store, new_name)
    if is_live_gateway(container):
        up(store, new_name)
    return store.profile(new_name)


def _leave_engine(store: Store, name: str) -> None:
    """After `down` its folder holds everything, and a volume under its old name would only keep its keys."""
    down(store, name)
    if store.has_engine:
        store.engine.discard(store.container_name(name))
