"""Add, list and remove the extra folders that profiles mount."""

import os
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from orchestrator.agent import layout
from orchestrator.errors import NotFound, command
from orchestrator.files.text import expand_user
from orchestrator.knowledge import vaults
from orchestrator.profiles.change import change_profile
from orchestrator.profiles.draft import Draft
from orchestrator.runtime import Runtime
from orchestrator.store.profile import ExtraMount, Profile
from orchestrator.store.store import Store


@dataclass(frozen=True)
class ProfileMount:
    """A mount, with the profile that it belongs to."""

    profile: Profile
    mount: ExtraMount


def add_mount(
    store: Store, runtime: Runtime, name: str, folder: Path, at: str | None, *, writable: bool, shared: bool
) -> ProfileMount:
    """Give a profile a folder, by default in /mnt. If it has it already, change how it is mounted."""
    source = Path(os.path.realpath(folder))
    target = PurePosixPath(at or f"/mnt/{source.name}")
    mount = ExtraMount(source=str(source), at=str(target), writable=writable, shared=shared)

    def edit(draft: Draft) -> Draft:
        return draft.with_mounts([*(one for one in draft.config.mounts if one.source != mount.source), mount])

    return ProfileMount(change_profile(store, runtime, name, edit), mount)


def list_mounts(store: Store, name: str | None = None) -> list[ProfileMount]:
    """Return the mounts of the named profile, or else of every profile whose settings can be read."""
    if name:
        return _mounts_of(store.profile(name))
    return [mount for mounts in store.survey(_mounts_of).values() for mount in mounts]


def remove_mount(store: Store, runtime: Runtime, name: str, path: str) -> ProfileMount:
    """Take a folder away from a profile. `path` is the folder on the host, or where the agent sees it."""
    with store.locked():
        profile = store.profile(name)
        mount = _find_mount(profile, path)
        if mount.at == layout.VAULT:
            vaults.detach(store, runtime, name)
        else:
            others = [one for one in profile.config.mounts if one != mount]
            change_profile(store, runtime, name, lambda draft: draft.with_mounts(others))
        return ProfileMount(store.profile(name), mount)


def _mounts_of(profile: Profile) -> list[ProfileMount]:
    return [ProfileMount(profile, mount) for mount in profile.config.mounts]


def _find_mount(profile: Profile, path: str) -> ExtraMount:
    spellings = (path.rstrip("/"), os.path.realpath(expand_user(path)))
    for mount in profile.config.mounts:
        if mount.at in spellings or mount.source in spellings:
            return mount
    name = profile.name
    raise NotFound(f"'{name}' does not mount {path}", fix=f"See its folders: {command(f'mount list {name}')}")
