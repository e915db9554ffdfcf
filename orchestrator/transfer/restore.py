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
from orchestrator.files.text import escaped, read_text
from orchestrator.files.toml_edit import edit_toml
from orchestrator.machine import Machine
from orchestrator.profiles import mounts
from orchestrator.profiles.claims import PORT_VARIABLE, allocate_port, check_bots
from orchestrator.profiles.grants import Lists, changed_keys
from orchestrator.profiles.replay import prevent_replay
from orchestrator.snapshots.archive import Manifest
from orchestrator.snapshots.snapshot import Snapshot
from orchestrator.snapshots.take import PARTS
from orchestrator.store.identity import ProfileIndex, id_of
from orchestrator.store.profile import CONFIG_FILE, DATA, ExtraMount, NetworkOverride, Profile, ProfileConfig
from orchestrator.store.store import Store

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


def fit_to_machine(
    machine: Machine, snapshot: Snapshot, staged: Profile, manifest: Manifest, current: ProfileConfig | None
) -> list[str]:
    """Edit the staged settings to fit this machine as it is now, and return notes on what changed.

    It refuses if another profile now has one of the snapshot's bots.
    `current` is the config of the profile that is being replaced. The caller holds the store's lock.
    """
    require_free_bots(machine.store, snapshot, staged)
    notes: list[str] = []
    profile_config, changes = staged.config, dict[str, object]()
    port = current.port if current else allocate_port(machine, profile_config.port)
    if port != profile_config.port:
        changes["port"] = port
        _update_port_variable(staged, port)
    if (kept := _allowed_mounts(machine, snapshot, staged, current, notes)) != profile_config.mounts:
        changes["mounts"] = [mount.model_dump(exclude_defaults=True) for mount in kept] or None
    if (network := allowed_network(snapshot, profile_config, current, notes)) != profile_config.network:
        changes["network"] = network.model_dump(exclude_defaults=True) or None
    if current and current.budget != profile_config.budget:
        changes["budget"] = current.budget.model_dump(exclude_defaults=True) or None
        notes.append(f"It keeps its present budget, not the snapshot's: {command(f'budget {staged.name}')}")
    names, suspended = _allowed_delegation(machine.store, snapshot, manifest, profile_config, current)
    changes |= changed_keys(profile_config.delegation, names, suspended)
    if not snapshot.own and profile_config.delegation.profiles not in ((), tuple(names)):
        notes.append(
            "Left behind: the other profiles that its subagents may work as, and so use the keys of."
        )
    if changes:
        write_file(staged.folder / CONFIG_FILE, edit_toml(read_text(staged.folder / CONFIG_FILE), changes))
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


def allowed_network(
    snapshot: Snapshot, profile_config: ProfileConfig, current: ProfileConfig | None, notes: list[str]
) -> NetworkOverride:
    """Return the network settings to restore.

    A snapshot from elsewhere may not open the network or join this machine's containers. So the profile that
    it replaces keeps its settings, and a new one gets the machine's, or no egress if the snapshot limited it.
    """
    closed = NetworkOverride(egress=None if profile_config.network.egress in (None, "open") else "none")
    allowed = profile_config.network if snapshot.own else current.network if current else closed
    if allowed != profile_config.network:
        notes.append(f"Left behind: its [network] settings. See: {command('profile set --help')}")
    return allowed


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


def _allowed_mounts(
    machine: Machine, snapshot: Snapshot, staged: Profile, current: ProfileConfig | None, notes: list[str]
) -> tuple[ExtraMount, ...]:
    """Return the snapshot's mounts that are still allowed, and add a note for each other one."""
    kept: list[ExtraMount] = []
    for mount in staged.config.mounts:
        try:
            if not snapshot.own and not (current and mount in current.mounts):
                raise HermesError("a snapshot from elsewhere opens no folder of this machine")
            mounts.check(machine, staged.name, [*kept, mount])
            kept.append(mount)
        except HermesError as error:
            notes.append(mount_note(staged.name, mount, error.what))
    return tuple(kept)


def _allowed_delegation(
    store: Store,
    snapshot: Snapshot,
    manifest: Manifest,
    profile_config: ProfileConfig,
    current: ProfileConfig | None,
) -> Lists:
    """Return the `delegation.profiles` and `suspended` lists to restore, with the profiles' present names.

    A snapshot from elsewhere grants nothing, so the profile that it replaces keeps its own lists.
    """
    ids, index = manifest.delegation_ids, ProfileIndex(store.profiles())
    if current and (ids is None or not snapshot.own):
        return current.delegation.profiles, current.delegation.suspended
    if not snapshot.own:
        return (), ()
    if ids is None:
        found = {
            name: index.find(None, name, snapshot.created) for name in profile_config.delegation.profiles
        }
        ids = {name: id_of(profile) for name, profile in found.items() if profile}
    names = {one: index.name_of(one) for one in (*ids.values(), *profile_config.delegation.suspended)}
    return [name for name in names.values() if name], [one for one, name in names.items() if not name]
