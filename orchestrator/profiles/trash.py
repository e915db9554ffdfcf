"""Deleted profiles, kept whole until they are purged. They hold no claim."""

from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from orchestrator.errors import HermesError, command
from orchestrator.files.atomic import make_private_folder, write_file
from orchestrator.files.text import read_text
from orchestrator.files.tomlfile import edit_toml
from orchestrator.profiles import ports
from orchestrator.profiles.profile import RECORD, Profile
from orchestrator.profiles.store import Store

_STAMP = "%Y%m%dT%H%M%S%fZ"


@dataclass(frozen=True)
class Trashed:
    name: str
    deleted: datetime
    folder: Path


def discard(store: Store, profile: Profile) -> Path:
    folder = make_private_folder(store.root / "trash") / f"{profile.name}.{datetime.now(UTC):{_STAMP}}"
    with store.locked():
        return profile.folder.rename(folder)


def trashed(store: Store, name: str | None = None) -> list[Trashed]:
    """Oldest first."""
    found = [
        Trashed(folder.stem, datetime.strptime(folder.suffix[1:], _STAMP).replace(tzinfo=UTC), folder)
        for folder in (store.root / "trash").glob(f"*.{'[0-9]' * 8}T{'[0-9]' * 12}Z")
        if name in (None, folder.stem)
    ]
    if name is not None and not found:
        raise HermesError(
            f"the trash holds no {name!r}", fix=f"See what is there: {command('profile trash')}"
        )
    return sorted(found, key=lambda item: item.deleted)


def recover(store: Store, name: str) -> Profile:
    """Bring back the latest deleted profile of this name, on its old port if that is still free."""
    with store.locked():
        folder, place = trashed(store, name)[-1].folder, store.vacancy(name)
        port = ports.allocate(store, Profile(name, folder).record.port)
        write_file(folder / RECORD, edit_toml(read_text(folder / RECORD), {"port": port}))
        folder.rename(place)
    return store.profile(name)


def purge(store: Store, item: Trashed) -> None:
    with store.staging() as doomed:
        item.folder.rename(doomed / item.name)
