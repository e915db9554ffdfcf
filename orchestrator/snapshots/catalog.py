"""Finds snapshots: the files in the store, those in restic, and a file anywhere."""

import logging
from pathlib import Path

from orchestrator.errors import HermesError, command
from orchestrator.files.text import as_typed
from orchestrator.profiles.store import Store
from orchestrator.snapshots import archive
from orchestrator.snapshots.restic import repository_of
from orchestrator.snapshots.snapshot import SUFFIX, Snapshot, make_id, parse_id

log = logging.getLogger(__name__)


def list_snapshots(store: Store, name: str | None = None, *, partial: bool = False) -> list[Snapshot]:
    """Oldest first. With `partial`, a repository that fails is a warning."""
    found = _files(store, name)
    if repository := repository_of(store):
        try:
            found += [one for one in repository.snapshots() if name in (None, one.profile)]
        except HermesError as error:
            if not partial:
                raise
            log.warning("only files are listed: %s", error)
    return sorted(found, key=lambda snapshot: snapshot.created)


def find_snapshot(store: Store, reference: str) -> Snapshot:
    """By its id, by its file's path, or by a profile's name for that profile's latest."""
    named = parse_id(reference)
    if named and (file := store.snapshots_dir / f"{reference}{SUFFIX}").is_file():
        return _stored(file, reference)
    if (path := as_typed(reference)).is_file():
        return _given(store, path)
    found = [] if "/" in reference else list_snapshots(store, named[0] if named else reference)
    for snapshot in reversed(found):
        # Restoring by name twice must not bring back what the first restore replaced.
        if reference == snapshot.id or (reference == snapshot.profile and not snapshot.was_replaced):
            return snapshot
    if found and not named:
        what = f"'{reference}' has only snapshots of what a restore replaced"
        raise HermesError(what, fix=f"If you mean one, give its id, such as {found[-1].id}")
    raise HermesError(
        f"{reference[:200]!r} is not a snapshot's id or file, nor a profile that has one",
        who_has_snapshots(store),
        f"See them all: {command('snapshot list')}",
    )


def who_has_snapshots(store: Store) -> str:
    """A sentence for one who found none under a name. Empty if the store has none at all."""
    names = sorted({snapshot.profile for snapshot in list_snapshots(store, partial=True)})
    return f"There are snapshots of {', '.join(names[:20])}{' and more' * bool(names[20:])}." if names else ""


def _files(store: Store, name: str | None) -> list[Snapshot]:
    ids = {path: path.name.removesuffix(SUFFIX) for path in store.snapshots_dir.glob(f"*{SUFFIX}")}
    return [
        _stored(path, id_)
        for path, id_ in ids.items()
        if path.is_file() and (named := parse_id(id_)) and name in (None, named[0])
    ]


def _stored(path: Path, id_: str) -> Snapshot:
    """A file that cannot be read is still listed, so that `verify` can say why."""
    named = parse_id(id_)
    assert named is not None
    try:
        manifest = archive.read_manifest(path)
    except (HermesError, OSError):
        return Snapshot(id_, *named, "unreadable", 0, path)
    return Snapshot(id_, *named, manifest.reason, manifest.size, path)


def _given(store: Store, path: Path) -> Snapshot:
    try:
        manifest = archive.read_manifest(path)
    except HermesError as error:
        raise error.within(f"{path} cannot be used") from None
    id_, own = (
        make_id(manifest.profile, manifest.created),
        path.resolve().parent == store.snapshots_dir.resolve(),
    )
    return Snapshot(id_, manifest.profile, manifest.created, manifest.reason, manifest.size, path, own=own)
