"""Changes an existing profile. Claims are checked first, and the user's comments stay."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath

from orchestrator.agent.home import Home
from orchestrator.engines.protocol import EngineUnavailable
from orchestrator.engines.spec import Container
from orchestrator.errors import HermesError, command
from orchestrator.files.text import read_text
from orchestrator.files.tomlfile import edit_toml
from orchestrator.profiles import bots, mounts, ports
from orchestrator.profiles.changes import Changes
from orchestrator.profiles.profile import RECORD, Profile
from orchestrator.profiles.record import ExtraMount, parse_record
from orchestrator.profiles.store import Store


def set_profile(store: Store, name: str, changes: Changes) -> Profile:
    with store.locked():
        profile = store.profile(name)
        try:
            home = changes.applied_to(profile.home)
            if changes.bot_token:
                bots.check(store, name, home, adopted_from=profile.record.adopted_from)
            if changes.port not in (None, profile.record.port):
                parse_record(_edited_record(profile, changes.for_record()), Path("the new settings"))
                ports.check(store, name, changes.port or 0)
            return save(store, profile, home, changes.for_record())
        except HermesError as error:
            raise error.within(f"'{name}' was not changed") from None


def save(
    store: Store, profile: Profile, home: Home | None = None, record: Mapping[str, object] | None = None
) -> Profile:
    """Write the agent's settings and dotted keys of profile.toml as one change. The caller holds the lock."""
    files = {}
    if home is not None:
        before = profile.home.files()
        files = {profile.data_dir / name: text for name, text in home.files().items() if text != before[name]}
    if record:
        files[profile.folder / RECORD] = _edited_record(profile, record)
        parse_record(files[profile.folder / RECORD], Path("the new settings"))
    store.write(files)
    return store.profile(profile.name)


def add_mount(
    store: Store,
    name: str,
    folder: Path,
    *,
    at: str | None = None,
    writable: bool = False,
    shared: bool = False,
) -> ExtraMount:
    """Mounting a folder that the profile already has changes how it is mounted."""
    source = Path(os.path.realpath(folder.expanduser()))
    target = PurePosixPath(at or f"/mnt/{source.name}")
    mount = ExtraMount(source=str(source), at=str(target), writable=writable, shared=shared)
    with store.locked():
        profile = store.profile(name)
        wanted = [*(one for one in profile.record.mounts if one.source != mount.source), mount]
        try:
            mounts.check(store, name, wanted, _neighbours(store, name))
        except HermesError as error:
            raise error.within(f"'{name}' was not changed") from None
        _save_mounts(store, profile, wanted)
    return mount


def remove_mount(store: Store, name: str, path: str) -> ExtraMount:
    """`path` is the folder on the host, or where the agent sees it."""
    spellings = (path.rstrip("/"), os.path.realpath(Path(path).expanduser()))
    with store.locked():
        profile = store.profile(name)
        for mount in profile.record.mounts:
            if mount.at in spellings or mount.source in spellings:
                _save_mounts(store, profile, [one for one in profile.record.mounts if one != mount])
                return mount
    raise HermesError(
        f"'{name}' does not mount {path}", fix=f"See what it does: {command(f'mount list {name}')}"
    )


def running_besides(store: Store, name: str) -> list[Container]:
    """Every live container on the engine but this profile's own."""
    own = store.container_name(name)
    return [
        container for container in store.engine.containers() if container.is_live and container.name != own
    ]


def _neighbours(store: Store, name: str) -> list[Container]:
    try:
        return running_besides(store, name)
    except EngineUnavailable:
        return []  # they are checked again at every start


def _save_mounts(store: Store, profile: Profile, wanted: Sequence[ExtraMount]) -> None:
    save(store, profile, record={"mounts": [one.model_dump(exclude_defaults=True) for one in wanted] or None})


def _edited_record(profile: Profile, changes: Mapping[str, object]) -> str:
    _ = profile.record  # a broken file is refused with its line, not by the editor
    return edit_toml(read_text(profile.folder / RECORD), changes)
