"""Restores a snapshot. The profile is touched only once the snapshot is unpacked and checked."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace

from orchestrator import units
from orchestrator.errors import Conflict, HermesError, command
from orchestrator.gateways.agent_data import arrival_notes, would_refuse
from orchestrator.gateways.lifecycle import stopped, up
from orchestrator.machine import Machine
from orchestrator.profiles import trash
from orchestrator.profiles.claims import PORT_VARIABLE
from orchestrator.profiles.create import inherited_config, register, with_new_identity
from orchestrator.profiles.edit import Changes
from orchestrator.profiles.grants import grants_after_return
from orchestrator.profiles.replay import prevent_replay
from orchestrator.snapshots.archive import Manifest
from orchestrator.snapshots.catalog import find_snapshot
from orchestrator.snapshots.encryption import NO_KEYS, Keys
from orchestrator.snapshots.snapshot import Snapshot
from orchestrator.snapshots.take import take_snapshot
from orchestrator.snapshots.verify import stage_snapshot
from orchestrator.store.identity import ProfileIndex, id_of, save_id
from orchestrator.store.profile import Profile
from orchestrator.store.store import Store
from orchestrator.transfer.access import named_grants, named_lack
from orchestrator.transfer.register import drop_bots, drop_logins, pause_imported_jobs
from orchestrator.transfer.restore import (
    fit_to_machine,
    mount_note,
    require_free_bots,
    settle_access,
    swap_folders,
)

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class RestoreRequest:
    reference: str
    """A snapshot's id or file, or a profile's name for its latest."""
    sibling: str | None = None
    """The name of a new profile to restore into, which gets its own port and no bot."""
    despite_corruption: bool = False
    keys: Keys = NO_KEYS


@dataclass(frozen=True)
class Restored:
    snapshot: Snapshot
    profile: Profile
    notes: tuple[str, ...]
    """What was left behind, and what will not work yet."""
    safety: Snapshot | None = None
    """A snapshot of what the profile held before."""
    restarted: bool = False


def restore_snapshot(machine: Machine, request: RestoreRequest, confirm: Callable[[str], None]) -> Restored:
    """Restore a snapshot over its own profile, in place of that profile if it is gone, or as a sibling.

    `confirm` is asked before a profile's data is replaced, and raises to refuse. That profile is stopped,
    saved in a snapshot of its own, and started again if it ran.
    """
    snapshot = find_snapshot(machine, request.reference, request.keys.or_configured(machine))
    if request.sibling is not None:
        machine.store.require_free_name(request.sibling)
    elif snapshot.owner:
        taken = units.local_time(snapshot.created)
        confirm(f"Replace all that '{snapshot.owner}' holds with its snapshot of {taken}?")
    name = request.sibling or snapshot.owner or _last_name(machine.store, snapshot)
    with machine.store.staging() as staging, machine.store.profile_locked(name):
        try:
            if not request.sibling:
                _require_own_profile(machine.store, snapshot, name)
            folder, manifest = stage_snapshot(
                machine, snapshot, staging, request.keys, despite_corruption=request.despite_corruption
            )
            snapshot = replace(snapshot, profile_id=snapshot.profile_id or manifest.profile_id)
            staged = Profile(name, folder)
            if request.sibling:
                restored = _create_sibling(machine, snapshot, staged, manifest)
            elif machine.store.exists(name):
                restored = _replace_existing(machine, snapshot, staged, manifest)
            else:
                restored = _recreate(machine, snapshot, staged, manifest)
        except HermesError as error:
            raise error.within(f"{snapshot.id} was not restored") from None
        store, profile = machine.store, restored.profile
        granted = [] if restored.safety else named_grants(store, profile)
        notes = (*restored.notes, *granted, *named_lack(store, profile), *arrival_notes(machine, profile))
        return replace(restored, notes=notes, restarted=_restart(machine, restored))


def _replace_existing(machine: Machine, snapshot: Snapshot, staged: Profile, manifest: Manifest) -> Restored:
    """Stop the profile, take a snapshot of its present data, and swap the staged data in."""
    profile = machine.store.profile(staged.name)
    require_free_bots(machine.store, snapshot, staged)
    try:
        with stopped(machine, profile) as ran:
            safety = take_snapshot(machine, profile.name, "before-restore", as_file=True).snapshot
            with machine.store.locked():
                notes = fit_to_machine(machine, snapshot, staged, manifest)
                swap_folders(machine.store, staged)
    except KeyboardInterrupt:
        outcome = "is as it was" if staged.data_dir.exists() else "had been restored by then"
        log.info("Interrupted. '%s' %s.", profile.name, outcome)
        raise
    return Restored(snapshot, machine.store.profile(profile.name), tuple(notes), safety, restarted=ran)


def _recreate(machine: Machine, snapshot: Snapshot, staged: Profile, manifest: Manifest) -> Restored:
    """Bring back a profile that is not in the store, with the id that it had."""
    save_id(staged.folder, snapshot.profile_id)
    prevent_replay(staged.data_dir)
    with machine.store.locked():
        _require_own_profile(machine.store, snapshot, staged.name)
        notes = fit_to_machine(machine, snapshot, staged, manifest)
        granted = grants_after_return(trash.all_profiles(machine.store), staged.name, id_of(staged))
        machine.store.write(
            granted if snapshot.own else {}, [(staged.folder, machine.store.require_free_name(staged.name))]
        )
    return Restored(snapshot, machine.store.profile(staged.name), tuple(notes))


def _create_sibling(machine: Machine, snapshot: Snapshot, staged: Profile, manifest: Manifest) -> Restored:
    """Make a new profile of the staged data, with its own port, paused jobs, and no bot, login or mount."""
    name, original = staged.name, machine.store.profile(snapshot.owner) if snapshot.owner else None
    notes = settle_access(machine.store, snapshot, staged, manifest, original)
    notes += [mount_note(name, mount, "a sibling gets no mounts") for mount in staged.config.mounts]
    agent_config = drop_bots(staged.agent_config, name, notes).edited({PORT_VARIABLE: None})
    drop_logins(agent_config, name, notes)
    pause_imported_jobs(agent_config, name, f"copied from '{snapshot.profile}'", notes)
    agent_config = with_new_identity(agent_config, name)
    profile = register(machine, name, staged.folder, agent_config, inherited_config(staged.config), Changes())
    return Restored(snapshot, profile, tuple(notes))


def _last_name(store: Store, snapshot: Snapshot) -> str:
    """Return the name that a snapshot's profile was deleted under, or else the one in the snapshot."""
    deleted = ProfileIndex(item.profile for item in trash.trashed(store))
    return deleted.name_of(snapshot.profile_id or "") or snapshot.profile


def _require_own_profile(store: Store, snapshot: Snapshot, name: str) -> None:
    """Refuse unless `name` is the snapshot's own profile, or that profile is gone and the name is free."""
    owner = ProfileIndex(store.profiles()).find(snapshot.profile_id, snapshot.profile, snapshot.created)
    if owner and owner.name != name:
        raise Conflict(f"its profile has just become '{owner.name}'", fix="Run the command again.")
    if owner is None and store.exists(name):
        raise Conflict(
            f"it was taken of another profile than the one that is now called '{name}'",
            "A snapshot only ever replaces its own profile.",
            f"Restore it beside that one: {command(f'snapshot restore {snapshot.reference} --as NEW')}\n"
            f"Or, to get its bot back too, first free the name: {command(f'profile rename {name} NEW')}",
        )


def _restart(machine: Machine, restored: Restored) -> bool:
    """Start a profile that ran before, unless its data is now too new for its agent. Tell if it runs."""
    if not (restored.restarted and restored.safety):
        return False
    if would_refuse(machine, restored.profile):
        restored.profile.wanted_marker.unlink(missing_ok=True)
        return False
    try:
        up(machine, restored.profile.name)
    except HermesError as error:
        undo = f"Or undo the restore: {command(f'snapshot restore {restored.safety.id}')}"
        what = f"{restored.snapshot.id} was restored, but {error.what}"
        raise HermesError(what, error.detail, f"{error.fix}\n{undo}") from None
    return True
