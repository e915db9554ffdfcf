"""The steps of a restore: fitting an unpacked snapshot to this machine, and swapping it in.

Ports, bots and folders may have changed hands since the snapshot was taken. A snapshot from outside
the store is not trusted to grant access to anything here.
"""

import logging
import os
from contextlib import suppress

from orchestrator.agent import layout
from orchestrator.agent.config import AgentConfig
from orchestrator.errors import Conflict, HermesError, command
from orchestrator.files.atomic import write_file
from orchestrator.files.text import escaped
from orchestrator.machine import Machine
from orchestrator.profiles import mounts
from orchestrator.profiles.claims import PORT_VARIABLE, allocate_port, check_bots
from orchestrator.profiles.grants import Lists, changed_keys
from orchestrator.profiles.replay import prevent_replay
from orchestrator.relay.keyring import load_keyring
from orchestrator.snapshots.archive import Manifest
from orchestrator.snapshots.snapshot import Snapshot
from orchestrator.snapshots.take import PARTS
from orchestrator.store.identity import ProfileIndex, id_of
from orchestrator.store.profile import DATA, ExtraMount, NetworkOverride, Profile, ProfileConfig
from orchestrator.store.store import Store
from orchestrator.transfer.access import edit_config, is_readable, keep_access, last_word

log = logging.getLogger(__name__)


def swap_folders(store: Store, staged: Profile) -> None:
    """Replace a stopped profile's data, workspace and profile.toml with the staged ones, in one transaction.

    The folders are exchanged whole, so that no old -wal file meets a restored database. Pending turns in the
    restored data are marked as over.
    """
    folder, old = store.profile(staged.name).folder, staged.folder.with_name("replaced")
    old.mkdir()
    prevent_replay(staged.data_dir)
    store.profile(staged.name).own_values_file.unlink(missing_ok=True)  # they were the old settings'
    moves = [(folder / part, old / part) for part in PARTS if os.path.lexists(folder / part)]
    store.move([*moves, *((staged.folder / part, folder / part) for part in PARTS)])


def fit_to_machine(machine: Machine, snapshot: Snapshot, staged: Profile, manifest: Manifest) -> list[str]:
    """Edit the staged settings to fit this machine as it is now, and return notes on what changed.

    It refuses if another profile now has one of the snapshot's bots. The caller holds the store's lock.
    """
    store = machine.store
    require_free_bots(store, snapshot, staged)
    live = store.profile(staged.name) if store.exists(staged.name) else None
    is_in_place = bool(live and is_readable(live))
    notes = settle_access(store, snapshot, staged, manifest, live)
    if not is_in_place:
        notes += drop_unusable_mounts(machine, staged)
    port = live.config.port if live and is_in_place else allocate_port(machine, staged.config.port)
    if port != staged.config.port:
        edit_config(staged, {"port": port})
        _update_port_variable(staged, port)
    return notes


def settle_access(
    store: Store, snapshot: Snapshot, staged: Profile, manifest: Manifest, live: Profile | None
) -> list[str]:
    """Give a staged profile the access that its `live` or deleted self has, or else what the snapshot may.

    A snapshot from elsewhere may grant nothing here. Nor may one whose profile has an unreadable
    profile.toml, since what the user has taken away is then unknown.
    """
    today = live or last_word(store, snapshot.profile_id)
    notes = [] if snapshot.own else _drop_keys_of_others(store, staged, today)
    if today and is_readable(today):
        return notes + keep_access(staged, today)
    if snapshot.own and not today:
        names, suspended = _delegation_by_present_names(store, snapshot, manifest, staged.config)
        edit_config(staged, changed_keys(staged.config.delegation, names, suspended))
        return notes
    why = "a snapshot from elsewhere opens no folder of this machine"
    return notes + _drop_grants(staged, "the profile.toml that it replaced is broken" if today else why)


def drop_unusable_mounts(machine: Machine, staged: Profile) -> list[str]:
    """Drop the mounts that this machine lacks or forbids, and return a note for each."""
    kept: list[ExtraMount] = []
    notes = []
    for mount in staged.config.mounts:
        try:
            mounts.check(machine, staged.name, [*kept, mount])
            kept.append(mount)
        except HermesError as error:
            notes.append(mount_note(staged.name, mount, error.what))
    if notes:
        edit_config(staged, {"mounts": [mount.model_dump(exclude_defaults=True) for mount in kept] or None})
    return notes


def require_free_bots(store: Store, snapshot: Snapshot, staged: Profile) -> None:
    """Refuse if another profile now has one of the snapshot's bots."""
    try:
        agent_config = AgentConfig.load(staged.folder / DATA).checked()
    except HermesError as error:
        cause = error.what.replace(str(staged.folder), staged.name)
        log.warning("it will not start until this is corrected: %s", cause)
        return
    try:
        check_bots(store, staged.name, agent_config, adopted_from=staged.config.adopted_from)
    except HermesError as error:
        sibling = command(f"snapshot restore {snapshot.reference} --as NEW")
        fix = f"Take the bot from its holder first, or restore without it: {sibling}"
        raise Conflict(error.what, error.detail, fix) from None


def mount_note(name: str, mount: ExtraMount, why: str) -> str:
    """Return the note for a mount that was not restored."""
    add = command(f"mount add {name} PATH")
    return escaped(f"Left behind: the mount of {mount.source} ({why}). To add it: {add}")


def _update_port_variable(staged: Profile, port: int) -> None:
    """Update the port in .env if it is set there: a stale value would change it at the next start."""
    with suppress(HermesError):  # `up` reports a file that does not parse
        if PORT_VARIABLE in staged.agent_config.env:
            edited = staged.agent_config.edited({PORT_VARIABLE: str(port)})
            write_file(staged.data_dir / layout.ENV, edited.env_text)


def _drop_grants(staged: Profile, why: str) -> list[str]:
    """Drop the mounts, network and delegation. It gets the machine's egress, or none if it had limited it."""
    config = staged.config
    notes = [mount_note(staged.name, mount, why) for mount in config.mounts]
    changes = changed_keys(config.delegation, (), ()) | ({"mounts": None} if config.mounts else {})
    egress = config.network.egress
    is_limited = egress not in (None, "open", "internet") and "internet" not in (egress or ())
    if (closed := NetworkOverride(egress="none" if is_limited else None)) != config.network:
        changes["network"] = closed.model_dump(exclude_defaults=True) or None
        notes.append(f"Left behind: its [network] settings. See: {command('profile set --help')}")
    if config.delegation.profiles:
        notes.append(
            "Left behind: the other profiles that its subagents may work as, and so use the keys of."
        )
    edit_config(staged, changes)
    return notes


def _drop_keys_of_others(store: Store, staged: Profile, today: Profile | None) -> list[str]:
    """Drop the ids of keys that this relay keeps for other profiles. An id is no secret, and so no proof."""
    own = today.config.relay_keys if today and is_readable(today) else ()
    others = {key.id for account in load_keyring(store).kept for key in account.keys}.difference(own)
    if others.isdisjoint(listed := staged.config.relay_keys):
        return []
    edit_config(staged, {"relay_keys": [one for one in listed if one not in others] or None})
    give = command(f"profile set {staged.name} --api-key-stdin")
    return [f"Left behind: a model key that the relay keeps for another profile. To give it one: {give}"]


def _delegation_by_present_names(
    store: Store, snapshot: Snapshot, manifest: Manifest, profile_config: ProfileConfig
) -> Lists:
    """Return a snapshot's `delegation.profiles` and `suspended` lists, with the profiles' present names."""
    ids, index = manifest.delegation_ids, ProfileIndex(store.profiles())
    if ids is None:
        found = {
            name: index.find(None, name, snapshot.created) for name in profile_config.delegation.profiles
        }
        ids = {name: id_of(profile) for name, profile in found.items() if profile}
    names = {one: index.name_of(one) for one in (*ids.values(), *profile_config.delegation.suspended)}
    return [name for name in names.values() if name], [one for one, name in names.items() if not name]
