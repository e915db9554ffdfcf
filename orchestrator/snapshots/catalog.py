"""Finds snapshots: the files in the store, those in restic, and a file anywhere."""

import logging
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from platformdirs import user_cache_path

from orchestrator.digest import short_digest
from orchestrator.errors import HermesError, NotFound, command
from orchestrator.files.atomic import make_private_folder, write_file
from orchestrator.files.text import expand_user
from orchestrator.runtime import Runtime
from orchestrator.snapshots import archive
from orchestrator.snapshots.archive import Manifest
from orchestrator.snapshots.encryption import NO_KEYS, Keys, is_encrypted
from orchestrator.snapshots.restic import Repository, repository_of
from orchestrator.snapshots.snapshot import ENCRYPTED_SUFFIX, RECEIPT, SUFFIX, Snapshot, make_id, parse_id
from orchestrator.store.identity import ProfileIndex, creation_time, id_for
from orchestrator.store.store import Store
from orchestrator.store.trash import trashed

log = logging.getLogger(__name__)


def list_snapshots(
    store: Store, runtime: Runtime, name: str | None = None, *, partial: bool = False
) -> list[Snapshot]:
    """List snapshots, oldest first. With `partial`, a repository that fails is a warning.

    `name` means the profile that has it now, or if none does, the deleted ones that last had it.
    """
    found = _stored_snapshots(store)
    if repository := repository_of(store, runtime):
        try:
            found += repository.snapshots()
        except HermesError as error:
            if not partial:
                raise
            log.warning("only files are listed: %s", error)
    found = _with_owners(store, runtime, sorted(found, key=lambda snapshot: snapshot.created))
    return found if name is None else by_profile(store, found).get(name, [])


def by_profile(store: Store, oldest_first: list[Snapshot]) -> dict[str, list[Snapshot]]:
    """Group snapshots by their profile's present name, or by its last name if it was deleted.

    Those of a deleted profile are left out if another profile has that name now.
    """
    deleted = ProfileIndex(item.profile for item in trashed(store))
    last_names = {one.profile_id: one.profile for one in oldest_first if one.profile_id}
    groups: dict[str, list[Snapshot]] = {}
    for one in oldest_first:
        profile_id = one.profile_id or ""
        name = one.owner or deleted.name_of(profile_id) or last_names.get(profile_id, one.profile)
        if one.owner or not store.exists(name):
            groups.setdefault(name, []).append(one)
    return groups


def find_snapshot(store: Store, runtime: Runtime, reference: str, keys: Keys = NO_KEYS) -> Snapshot:
    """Find a snapshot by its id or its file's path, or a profile's latest by the profile's name.

    The latest is never one that a restore took of the data that it replaced.
    """
    named = parse_id(reference)
    if named and (file := stored_files(store).get(reference)):
        return _with_owners(store, runtime, [_stored_file(file, reference, keys)])[0]
    if (path := expand_user(reference)).is_file():
        return _with_owners(store, runtime, [_file_at(store, path, keys)])[0]
    found = [] if "/" in reference else list_snapshots(store, runtime, None if named else reference)
    for snapshot in reversed(found):
        # Restoring by name twice must not bring back what the first restore replaced.
        if reference == snapshot.id or not (named or snapshot.was_replaced):
            return snapshot
    if found and not named:
        what = f"'{reference}' has only snapshots of what a restore replaced"
        raise NotFound(what, fix=f"If you mean one, give its id, such as {found[-1].id}")
    raise NotFound(
        f"{reference[:200]!r} is not a snapshot's id or file, nor a profile that has one",
        who_has_snapshots(store, runtime),
        f"See them all: {command('snapshot list')}",
    )


def who_has_snapshots(store: Store, runtime: Runtime) -> str:
    """Return a sentence that names the profiles with snapshots, or nothing if there are no snapshots."""
    found = list_snapshots(store, runtime, partial=True)
    if names := sorted(by_profile(store, found)):
        return f"There are snapshots of {', '.join(names[:20])}{' and more' * bool(names[20:])}."
    return "There are only snapshots of deleted profiles." if found else ""


def latest_snapshot_times(store: Store, runtime: Runtime) -> dict[str, datetime]:
    """Map each profile's name to when this store last took a snapshot of it. This needs no network."""
    found = sorted(
        [*_with_owners(store, runtime, _stored_snapshots(store)), *receipts(store, runtime)],
        key=lambda one: one.created,
    )
    return {snapshot.owner: snapshot.created for snapshot in found if snapshot.owner}


def receipts(store: Store, runtime: Runtime) -> list[Snapshot]:
    """List each profile's last snapshot in restic from the local RECEIPT files, without reason or size."""
    found = []
    for path in store.snapshots_dir.glob(f"*{RECEIPT}"):
        with suppress(FileNotFoundError):
            if named := parse_id(path.stem):
                found.append(Snapshot(path.stem, *named, "", 0, profile_id=path.read_text() or None))
    return _with_owners(store, runtime, found)


def stored_files(store: Store) -> dict[str, Path]:
    """Return the snapshot files in the store, by id."""
    found = {
        path.name.removesuffix(suffix): path
        for suffix in (ENCRYPTED_SUFFIX, SUFFIX)
        for path in store.snapshots_dir.glob(f"*{suffix}")
    }
    return {id_: path for id_, path in found.items() if path.is_file() and parse_id(id_)}


def _with_owners(store: Store, runtime: Runtime, snapshots: list[Snapshot]) -> list[Snapshot]:
    """Fill in each snapshot's profile id, and the name that its profile has now."""
    index, owned = ProfileIndex(store.profiles() if snapshots else ()), []
    for snapshot in snapshots:
        profile_id = snapshot.profile_id or _id_from_profile_config(store, runtime, snapshot)
        owner = index.find(profile_id, snapshot.profile, snapshot.created)
        owned.append(replace(snapshot, profile_id=profile_id, owner=owner.name if owner else None))
    return owned


def _id_from_profile_config(store: Store, runtime: Runtime, snapshot: Snapshot) -> str | None:
    """Work out the profile's id from the profile.toml in an older snapshot. That is slow, so it is cached."""
    path = snapshot.path
    try:
        key = f"{path} {path.stat().st_size} {path.stat().st_mtime_ns}" if path else snapshot.restic_id
        if not key or snapshot.encrypted:
            return None
        cached = user_cache_path("hermesctl") / "snapshot-profile-ids" / short_digest(ascii(key), 32)
        with suppress(OSError):
            return cached.read_text() or None
        raw_config = (
            archive.read_profile_config(path)
            if path
            else Repository(store, runtime).read_profile_config(snapshot)
        )
    except (HermesError, OSError):
        return None  # `verify` says what is wrong with it
    profile_id = id_for(creation_time(raw_config.decode("utf-8-sig", errors="replace")))
    with suppress(OSError):
        make_private_folder(cached.parent)
        write_file(cached, profile_id or "")
    return profile_id


def _stored_snapshots(store: Store) -> list[Snapshot]:
    return [_stored_file(path, id_, NO_KEYS) for id_, path in stored_files(store).items()]


def _stored_file(path: Path, id_: str, keys: Keys) -> Snapshot:
    """Describe a file in the store. An unreadable one is listed too, so that `verify` can say why."""
    named, encrypted = parse_id(id_), path.name.endswith(ENCRYPTED_SUFFIX)
    assert named is not None
    try:
        about = (archive.read_summary(path) if encrypted else None) or archive.read_manifest(
            Manifest, path, keys
        )
    except (HermesError, OSError):
        return Snapshot(id_, *named, "unknown" if encrypted else "unreadable", 0, path, encrypted=encrypted)
    return Snapshot(
        id_, *named, about.reason, about.size, path, profile_id=about.profile_id, encrypted=encrypted
    )


def _file_at(store: Store, path: Path, keys: Keys) -> Snapshot:
    """Describe a file that the user named, which may lie outside the store."""
    try:
        manifest = archive.read_manifest(Manifest, path, keys)
    except HermesError as error:
        raise error.within(f"{path} cannot be used") from None
    return Snapshot(
        make_id(manifest.profile, manifest.created),
        manifest.profile,
        manifest.created,
        manifest.reason,
        manifest.size,
        path,
        own=path.resolve().parent == store.snapshots_dir.resolve(),
        profile_id=manifest.profile_id,
        encrypted=is_encrypted(path),
    )
