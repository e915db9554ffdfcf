"""The trash keeps deleted profiles whole until they are purged. They claim no port, bot or folder."""

from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from orchestrator.errors import NotFound, command
from orchestrator.files.atomic import make_private_folder
from orchestrator.store import identity
from orchestrator.store.grants import grants_after_delete
from orchestrator.store.profile import Profile
from orchestrator.store.store import Store, active_after_delete

_INCIDENTS = "incidents"
_STAMP = "%Y%m%dT%H%M%S%fZ"


@dataclass(frozen=True)
class Trashed:
    """A deleted profile, and its folder in the trash."""

    name: str
    deleted: datetime
    folder: Path

    @property
    def profile(self) -> Profile:
        return Profile(self.name, self.folder)


def trashed(store: Store, name: str | None = None) -> list[Trashed]:
    """List the deleted profiles, oldest first. With a name, list only those, and fail if there is none."""
    found = [
        Trashed(folder.stem, datetime.strptime(folder.suffix[1:], _STAMP).replace(tzinfo=UTC), folder)
        for folder in store.trash_dir.glob(f"*.{'[0-9]' * 8}T{'[0-9]' * 12}Z")
        if name in (None, folder.stem)
    ]
    if name is not None and not found:
        raise NotFound(f"the trash holds no {name!r}", fix=f"See what is there: {command('profile trash')}")
    return sorted(found, key=lambda item: item.deleted)


def all_profiles(store: Store) -> list[Profile]:
    """List the store's profiles, and then those in the trash."""
    return [*store.profiles(), *(item.profile for item in trashed(store))]


def move_in(store: Store, profile: Profile) -> Path:
    """Move a stopped profile to the trash and suspend the grants to it. Return its new folder."""
    folder = make_private_folder(store.trash_dir) / f"{profile.name}.{datetime.now(UTC):{_STAMP}}"
    with store.locked():
        files = grants_after_delete(all_profiles(store), profile.name, identity.id_of(profile))
        files |= active_after_delete(store, profile.name)
        incidents = incident_moves(
            store.incidents_dir, profile.name, profile.folder / _INCIDENTS, profile.name
        )
        store.write(files, [*incidents, (profile.folder, folder)])
    return folder


def incidents_back(store: Store, deleted: Profile) -> list[tuple[Path, Path]]:
    """List the moves that open a deleted profile's incidents again."""
    return incident_moves(deleted.folder / _INCIDENTS, deleted.name, store.incidents_dir, deleted.name)


def incident_moves(source: Path, name: str, target: Path, new_name: str) -> list[tuple[Path, Path]]:
    """List the moves that take a profile's open incidents to another folder or name."""
    return [
        (path, make_private_folder(target) / f"{new_name}{path.name.removeprefix(name)}")
        for path in source.glob(f"{name}.*")
    ]
