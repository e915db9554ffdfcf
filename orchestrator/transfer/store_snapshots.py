"""Takes a snapshot of the whole store, and restores one into an empty store.

Such a snapshot is the user's own machine, so its grants are restored and named, unlike those in a
profile's snapshot from elsewhere. Nothing is started: the old machine may still be polling the bots.
"""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from orchestrator.errors import Conflict, HermesError, NotFound, UsageError, command
from orchestrator.files.atomic import make_private_folder, remove_tree, write_file
from orchestrator.files.schema import read_toml
from orchestrator.files.text import STDIN, escaped, expand_user, listed, read_text
from orchestrator.files.toml_edit import edit_toml
from orchestrator.gateways.agent_data import arrival_notes
from orchestrator.images.recipe import recipe_named
from orchestrator.profiles.change import change
from orchestrator.profiles.claims import check_bots, check_port
from orchestrator.profiles.draft import Draft, OnClash
from orchestrator.relay.keyring import ledger_dir, load_keyring, prices_file
from orchestrator.relay.ledger import day_files
from orchestrator.runtime import Runtime
from orchestrator.snapshots.archive import StoreManifest, read_manifest
from orchestrator.snapshots.encryption import Keys, choose_recipients, is_encrypted
from orchestrator.snapshots.snapshot import ENCRYPTED_SUFFIX, SUFFIX, make_id
from orchestrator.snapshots.take import PROFILES, RELAY, SETTINGS, STORE_FILES, take_store_snapshot
from orchestrator.snapshots.verify import stage_store
from orchestrator.store.identity import id_of
from orchestrator.store.profile import Profile
from orchestrator.store.settings import load_settings
from orchestrator.store.store import ProfileSet, Store
from orchestrator.transfer import access

_LEFT_BEHIND = "Left behind: runs, earlier snapshots, the trash, images and the supervisor's service."
_UNREPORTED = "restoring.json"
"""Moves in with the rest, and goes once the restore is reported. So a killed one ends well when run again."""


@dataclass(frozen=True)
class StoreSnapshot:
    path: Path
    manifest: StoreManifest
    encrypted: bool


def snapshot_store(
    store: Store,
    runtime: Runtime,
    output: Path | None,
    recipients: Sequence[str],
    confirm: Callable[[str], None],
) -> StoreSnapshot:
    """Write a snapshot of the store, secrets included. `confirm` is asked before a file is replaced.

    `output` is a file, or a folder for a new file. The default is a folder in the store.
    """
    recipients = choose_recipients(store, recipients)
    if not store.names() and not _has_relay_data(store):
        raise NotFound(f"the store {store.root} is empty", fix="If yours is elsewhere, set HERMESCTL_HOME.")
    path = expand_user(output) if output else make_private_folder(store.snapshots_dir / "store")
    if path.is_dir():
        path /= make_id("store", datetime.now(UTC)) + (ENCRYPTED_SUFFIX if recipients else SUFFIX)
    _check_output(store, path, bool(recipients))
    if path.exists():
        confirm(f"Replace {escaped(path)}?")
    return StoreSnapshot(
        path.absolute(), take_store_snapshot(store, runtime, path, recipients), bool(recipients)
    )


def restore_store(
    store: Store,
    runtime: Runtime,
    path: Path,
    keys: Keys,
    *,
    despite_corruption: bool = False,
    dry_run: bool = False,
) -> tuple[StoreSnapshot, list[str]]:
    """Restore a snapshot into an empty store, as one change. Also return notes on what is missing here.

    A dry run only unpacks and checks the file, and the store need not be empty.
    """
    path, keys = expand_user(path), keys.or_configured(store)
    try:
        if not path.is_file():
            raise NotFound("there is no such file", fix="Check the path.")
        manifest = read_manifest(StoreManifest, path, keys)
        snapshot = StoreSnapshot(path.absolute(), manifest, is_encrypted(path))
        if dry_run or (notes := _unreported_notes(store, manifest)) is None:
            if not dry_run:
                _require_empty(store)
            with store.staging() as staging:
                folder = stage_store(
                    store, snapshot.path, manifest, staging, keys, despite_corruption=despite_corruption
                )
                if dry_run:
                    return snapshot, []
                notes = _move_in(store, runtime, folder, manifest)
    except HermesError as error:
        raise error.within(f"{escaped(path)} was not restored") from None
    view = ProfileSet(store)
    notes += [note for profile in view.profiles() for note in access.named_grants(view, profile)]
    notes += _missing_here(Store(store.root).reading_once(), runtime.for_store(Store(store.root)))
    (store.root / _UNREPORTED).unlink()
    return snapshot, notes


def _unreported_notes(store: Store, manifest: StoreManifest) -> list[str] | None:
    """Return the notes of a restore of this snapshot that was killed once it had been decided, if one was."""
    store.finish_interrupted_change()
    saved = json.loads(file.read_bytes()) if (file := store.root / _UNREPORTED).exists() else {}
    return list(saved["notes"]) if saved.get("of") == str(manifest.created) else None


def _check_output(store: Store, path: Path, encrypted: bool) -> None:
    if path == STDIN or (path.exists() and not path.is_file()):
        raise UsageError("a snapshot is written to a plain file", fix="Name one: -o FILE")
    if not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise NotFound(f"{path.parent} is not a folder that you can write to", fix="Check the path.")
    if path.parent.resolve().is_relative_to(store.profiles_dir):
        raise UsageError("an agent could read every profile's keys there", fix="Choose another folder.")
    if path.suffix == ".age" and not encrypted:
        raise UsageError(
            f"{escaped(path)} would not be encrypted", fix="Add --recipient KEY, with a key of age."
        )


def _has_relay_data(store: Store) -> bool:
    """Tell whether the relay has keys, prices or spend. Its other files outlast its last key."""
    return bool(load_keyring(store).has_keys or prices_file(store).exists() or day_files(ledger_dir(store)))


def _require_empty(store: Store) -> None:
    if (names := store.names()) or _has_relay_data(store):
        raise Conflict(
            f"the store {store.root} is not empty",
            f"It has {listed(names) or 'keys, prices or spend at the relay'}. Two stores are never merged.",
            f"Set HERMESCTL_HOME to a new folder. Or run `{command('down --all')}` and move this one away.",
        )


def _merge_settings(store: Store, staged: Path) -> list[str]:
    """Put this machine's settings on top of the snapshot's. Note those that differ, and what they grant."""
    if not staged.exists():
        return []
    today = _dotted(read_toml(store.settings_file)) if store.settings_file.exists() else None
    own, theirs = access.settings_to_keep(load_settings(staged), today), _dotted(read_toml(staged))
    if changes := {key: value for key, value in own.items() if theirs.get(key) != value}:
        write_file(staged, edit_toml(read_text(staged), changes))
    kept = [f"Kept from this machine's {SETTINGS}: {', '.join(changes)}."] if changes else []
    return kept + access.named_settings(load_settings(staged))


def _dotted(table: dict[str, object], prefix: str = "") -> dict[str, object]:
    flat: dict[str, object] = {}
    for key, value in table.items():
        flat |= _dotted(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat


def _move_in(store: Store, runtime: Runtime, folder: Path, manifest: StoreManifest) -> list[str]:
    """Move a staged store's parts into the store, the profiles last. Return notes on what had to change.

    Ports and bots come along as they are, as does a broken profile.toml, and `_missing_here` names each
    clash. A profile that is in this store's trash keeps the access that it has there.
    """

    def edit(draft: Draft) -> Draft:
        if draft.is_readable and (today := access.last_word(store, id_of(draft))):
            draft = access.keep_access(draft, today, prefix=f"'{draft.name}': ")
        return replace(draft, on_clash=OnClash(port="keep", bots="keep", mounts="drop"))

    edits = {Profile(name, folder / PROFILES / name): edit for name in manifest.profiles}
    notes = [_LEFT_BEHIND, *_merge_settings(store, folder / SETTINGS)]
    with store.locked():
        _require_empty(store)
        notes += [note for draft in change(store, runtime, edits, dry_run=True) for note in draft.notes]
        write_file(
            folder / _UNREPORTED, json.dumps({"format": 1, "of": str(manifest.created), "notes": notes})
        )
        parts = [name for name in (_UNREPORTED, *STORE_FILES, RELAY) if (folder / name).exists()]
        remove_tree(store.root / RELAY)
        change(store, runtime, edits, moves=[(folder / name, store.root / name) for name in parts])
    return notes


def _missing_here(store: Store, runtime: Runtime) -> Iterator[str]:
    """Name what the restored settings and profiles need, and this machine may lack."""
    settings = store.settings
    for key in ("restic_password_file", "age_identity_file"):
        written = getattr(settings.snapshots, key)
        if written and not (store.root / expand_user(written)).exists():
            yield escaped(f"Missing: {written}, which {key} in {SETTINGS} names. Copy it here.")
    if settings.network.services:
        yield f"Start the containers that [network] services names: {listed(settings.network.services)}."
    for profile in store.profiles():
        name = profile.name
        try:
            if not recipe_named(image := profile.config.image):
                yield escaped(f"'{name}' runs the image {image}. If no registry has it, build it here.")
            yield from access.named_lack(store, profile)
            yield from (f"'{name}': {note}" for note in arrival_notes(store, runtime, profile))
            check_port(store, runtime, name, profile.config.port)
            check_bots(store, name, profile.agent_config, adopted_from=profile.config.adopted_from)
        except HermesError as error:
            yield str(error.within(f"'{name}' will not start yet")).replace("\n", "\n  ")
