"""Unpacks a snapshot and checks it. `verify` and `restore` share this, so a good one restores."""

import hashlib
import logging
import os
import re
import shlex
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from orchestrator import units
from orchestrator.errors import HermesError, NotFound, command
from orchestrator.files import databases, untrusted
from orchestrator.files.atomic import make_private_folder
from orchestrator.files.text import escaped
from orchestrator.progress import thread_pool
from orchestrator.runtime import Runtime
from orchestrator.snapshots import archive, catalog
from orchestrator.snapshots.archive import (
    MANIFEST,
    MAX_MANIFEST_BYTES,
    SUMS,
    Contents,
    Manifest,
    StoreManifest,
    parse_manifest,
    sum_line,
)
from orchestrator.snapshots.encryption import NO_KEYS, KeyMissing, Keys
from orchestrator.snapshots.limits import check_room, check_totals
from orchestrator.snapshots.restic import Repository
from orchestrator.snapshots.snapshot import Damaged, Snapshot, damaged
from orchestrator.snapshots.sweeper import sweep_if_killed
from orchestrator.snapshots.take import PROFILES, RELAY, STORE_FILES
from orchestrator.store import identity
from orchestrator.store.profile import CONFIG_FILE, DATA, WORKSPACE, parse_config_file
from orchestrator.store.store import Store

log = logging.getLogger(__name__)
_IN_WORKSPACE = re.compile(rf"({PROFILES}/[^/]+/)?{WORKSPACE}/")


class Unpacked(NamedTuple):
    """A checked snapshot, laid out as a profile's folder."""

    folder: Path
    manifest: Manifest


class Verified(NamedTuple):
    snapshot: Snapshot
    problem: HermesError | None
    """None if the snapshot is good."""
    opened: bool = False
    """Whether it was unpacked and passed. An encrypted file with no key at hand gets only a checksum test."""


def verify_snapshots(
    store: Store,
    runtime: Runtime,
    references: Sequence[str] = (),
    profile: str | None = None,
    keys: Keys = NO_KEYS,
) -> Iterator[Verified]:
    """Check that snapshots would restore: those given, or else one profile's, or else all."""
    keys = keys.or_configured(store)
    if references:
        chosen = [catalog.find_snapshot(store, runtime, reference, keys) for reference in references]
    else:
        chosen = catalog.list_snapshots(store, runtime, profile)
    if not chosen:
        raise NotFound("there is no snapshot to verify", fix=f"Take one: {command('snapshot create NAME')}")
    for snapshot in chosen:
        try:
            yield Verified(snapshot, None, verify_snapshot(store, runtime, snapshot, keys))
        except HermesError as error:
            yield Verified(snapshot, error)


def verify_snapshot(
    store: Store, runtime: Runtime, snapshot: Snapshot, keys: Keys = NO_KEYS, *, dry_run: bool = False
) -> bool:
    """Unpack a snapshot to check that it would restore. Raise Damaged only if the archive itself is bad.

    Return False if its key is not at hand, so that it could only be compared with the sum in its summary.
    A dry run unpacks in the system's temporary folder, but nothing is decrypted outside the store.
    """
    outside = dry_run and snapshot.path and not snapshot.encrypted
    try:
        with tempfile.TemporaryDirectory(prefix="hermesctl-") if outside else store.staging() as staging:
            stage_snapshot(store, runtime, snapshot, Path(staging), keys)
    except KeyMissing:
        if not snapshot.path or not (summary := archive.read_summary(snapshot.path)):
            raise
        if archive.file_sum(snapshot.path) != summary.sha256:
            raise damaged("it is damaged or cut short: its checksum has changed") from None
        return False
    return True


def stage_snapshot(
    store: Store,
    runtime: Runtime,
    snapshot: Snapshot,
    staging: Path,
    keys: Keys = NO_KEYS,
    *,
    despite_corruption: bool = False,
) -> Unpacked:
    """Unpack a snapshot as a profile folder inside `staging`, and check it."""
    max_size, folder = store.settings.snapshots.max_size, staging / "unpacked"
    sweep_if_killed(store.root, staging)
    check_totals(snapshot.size, 0, max_size)
    check_room(staging, snapshot.size)
    log.info("Checking %s (%s) ...", snapshot.id, units.size(snapshot.size))
    if snapshot.path:
        keys = keys.or_configured(store)
        check_totals(0, archive.read_manifest(Manifest, snapshot.path, keys).entries, max_size)
        archive.unpack_archive(snapshot.path, folder, max_size, keys)
    else:
        Repository(store, runtime).unpack(snapshot, folder, max_size)
    _check_layout(folder, (MANIFEST, SUMS, CONFIG_FILE), (DATA, WORKSPACE))
    manifest = parse_manifest(Manifest, untrusted.read_bytes(folder, MANIFEST, MAX_MANIFEST_BYTES) or b"")
    _check(folder, manifest, f"snapshot restore {snapshot.reference}", despite_corruption)
    parse_config_file(untrusted.read_text(folder, CONFIG_FILE) or "", Path(f"its {CONFIG_FILE}"))
    _make_missing_parts(folder)
    return Unpacked(folder, manifest)


def stage_store(
    store: Store, path: Path, manifest: StoreManifest, staging: Path, keys: Keys, *, despite_corruption: bool
) -> Path:
    """Unpack a store's snapshot inside `staging`, check it, and return its folder."""
    max_size, folder = store.settings.snapshots.max_size, staging / "unpacked"
    sweep_if_killed(store.root, staging)
    check_totals(manifest.size, manifest.entries, max_size)
    check_room(staging, manifest.size)
    log.info("Checking %s (%s) ...", escaped(path.name), units.size(manifest.size))
    archive.unpack_archive(path, folder, max_size, keys)
    _check_layout(folder, (MANIFEST, SUMS, *STORE_FILES), (PROFILES, RELAY))
    if any(entry.is_link for entry in untrusted.walk(folder, lambda entry: entry.path.startswith(RELAY))):
        raise damaged("it holds a link among the relay's files, which belongs in no snapshot")
    profiles = [folder / PROFILES / name for name in manifest.profiles]
    if sorted(profiles) != sorted(folder.glob(f"{PROFILES}/*")):
        raise damaged("its profiles are not those that its manifest lists")
    _check_layout(make_private_folder(folder / PROFILES), (), manifest.profiles)
    for profile in profiles:
        _check_layout(profile, (CONFIG_FILE, identity.FILE), (DATA, WORKSPACE))
    _check(folder, manifest, f"store restore {shlex.quote(str(path))}", despite_corruption)
    for profile in profiles:
        _make_missing_parts(profile)
    return folder


def _check(folder: Path, manifest: Contents, restore: str, despite_corruption: bool) -> None:
    """Check the sums and the databases, then remove the manifest and the sums.

    `restore` is the command that the error for a corrupt database suggests.
    """
    for name, fault in _check_contents(folder, manifest, folder.parent).items():
        # A workspace may well hold a broken database on purpose, as a project's test data.
        if despite_corruption or _IN_WORKSPACE.match(name):
            log.warning("%s was already corrupt when the snapshot was taken: %s", name, fault)
        else:
            raise Damaged(
                f"its database {name} was already corrupt when it was taken",
                fault,
                "Use an earlier snapshot, or take this one as it is: "
                + command(f"{restore} --despite-corruption"),
            )
    for name in (MANIFEST, SUMS):
        (folder / name).unlink()


def _make_missing_parts(profile: Path) -> None:
    for name in (DATA, WORKSPACE):
        (profile / name).mkdir(mode=0o700, exist_ok=True)


def _check_layout(folder: Path, files: Sequence[str], folders: Sequence[str]) -> None:
    for entry in untrusted.walk(folder, lambda entry: "/" not in entry.path):
        if entry.is_link or entry.path not in (folders if entry.is_dir else files):
            raise damaged(f"it holds {entry.path[:200]!r}, which belongs in no snapshot")


def _check_contents(folder: Path, manifest: Contents, scratch: Path) -> dict[str, str]:
    """Check every checksum, and return what is wrong with each corrupt database, by its path."""
    sums, entries, checks = set(), 0, {}
    with thread_pool(2) as pool:
        for entry in untrusted.walk(folder, lambda entry: entry.path != MANIFEST):
            entries += 1
            if databases.is_database(entry):
                checks[entry.path] = pool.submit(databases.find_damage, folder, entry.path, scratch)
            if entry.is_file and entry.path != SUMS:
                sums.add(sum_line(entry))
        _compare_sums(folder, manifest, sums)
    if entries != manifest.entries:
        raise damaged(f"it has {entries} entries, where its manifest counts {manifest.entries}")
    return {name: fault for name, check in checks.items() if (fault := check.result())}


def _compare_sums(folder: Path, manifest: Contents, found: set[bytes]) -> None:
    try:
        listed = untrusted.read_bytes(folder, SUMS, sum(map(len, found)) + MAX_MANIFEST_BYTES) or b""
    except HermesError:
        raise damaged(f"its {SUMS} lists files that it does not hold") from None
    if hashlib.sha256(listed).hexdigest() != manifest.checksums:
        raise damaged(f"its {SUMS} does not match its manifest")
    if differing := found.symmetric_difference(listed.splitlines(keepends=True)):
        names = sorted({os.fsdecode(line.partition(b"  ")[2][:-1]) for line in differing})
        more = f" and {len(names) - 1} more" if names[1:] else ""
        raise damaged(f"the checksums do not match, for {names[0][:200]}{more}")
