"""Changes an existing profile. Claims are checked first, and the user's comments stay."""

import os
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path, PurePosixPath

from orchestrator.agent.home import Home
from orchestrator.agent.memory_identity import first_files
from orchestrator.engines.protocol import EngineUnavailable
from orchestrator.engines.spec import Container
from orchestrator.errors import HermesError, command
from orchestrator.files.text import as_typed, read_text
from orchestrator.files.tomlfile import edit_toml
from orchestrator.profiles import bots, external_memory, mounts, own_values, ports
from orchestrator.profiles.changes import Changes
from orchestrator.profiles.inside import make_way, undisturbed
from orchestrator.profiles.profile import RECORD, Profile
from orchestrator.profiles.record import ExtraMount, parse_record
from orchestrator.profiles.store import Store


def set_profile(store: Store, name: str, changes: Changes) -> Profile:
    store.with_fresh_settings(name)
    new_identity = changes.own_memory or changes.share_memory_with
    with undisturbed(store, store.profile(name)) if new_identity else nullcontext(), store.locked():
        profile = store.profile(name)
        try:
            home, files = _with_memory_identity(store, name, changes.applied_to(profile.home), changes)
            if changes.bot_token:
                bots.check(store, name, home, adopted_from=profile.record.adopted_from)
            if changes.port not in (None, profile.record.port):
                parse_record(_edited_record(profile, changes.for_record()), Path("the request"))
                ports.check(store, name, changes.port or 0)
            return save(store, profile, home, changes.for_record(), files)
        except HermesError as error:
            raise error.within(f"'{name}' was not changed") from None


def save(
    store: Store,
    profile: Profile,
    home: Home | None = None,
    record: Mapping[str, object] | None = None,
    more: Mapping[str, str] | None = None,
) -> Profile:
    """Write the agent's settings and dotted keys of profile.toml as one change. The caller holds the lock.

    `more` holds further files of the data directory, by path. One in a subfolder needs `undisturbed`.
    """
    files = {make_way(profile.data_dir, name): text for name, text in (more or {}).items()}
    if home is not None:
        before = profile.home.files()
        files |= {
            profile.data_dir / name: text for name, text in home.files().items() if text != before[name]
        }
    if record:
        files[profile.folder / RECORD] = _edited_record(profile, record)
        parse_record(files[profile.folder / RECORD], Path("the request"))
    store.write(files)
    if home is not None:
        own_values.note_edit(profile, home)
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
    source = Path(os.path.realpath(folder))
    target = PurePosixPath(at or f"/mnt/{source.name}")
    mount = ExtraMount(source=str(source), at=str(target), writable=writable, shared=shared)
    with store.locked():
        profile = store.profile(name)
        wanted = [*(one for one in profile.record.mounts if one.source != mount.source), mount]
        check_mounts(store, name, wanted)
        save_mounts(store, profile, wanted)
    return mount


def find_mount(profile: Profile, path: str) -> ExtraMount:
    """`path` is the folder on the host, or where the agent sees it."""
    spellings = (path.rstrip("/"), os.path.realpath(as_typed(path)))
    for mount in profile.record.mounts:
        if mount.at in spellings or mount.source in spellings:
            return mount
    name = profile.name
    raise HermesError(
        f"'{name}' does not mount {path}", fix=f"See its folders: {command(f'mount list {name}')}"
    )


def remove_mount(store: Store, name: str, mount: ExtraMount) -> None:
    with store.locked():
        profile = store.profile(name)
        save_mounts(store, profile, [one for one in profile.record.mounts if one != mount])


def check_mounts(store: Store, name: str, wanted: Sequence[ExtraMount]) -> None:
    try:
        mounts.check(store, name, wanted, _neighbours(store, name))
    except HermesError as error:
        raise error.within(f"'{name}' was not changed") from None


def save_mounts(
    store: Store, profile: Profile, wanted: Sequence[ExtraMount], home: Home | None = None
) -> None:
    save(store, profile, home, {"mounts": [one.model_dump(exclude_defaults=True) for one in wanted] or None})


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


def _with_memory_identity(
    store: Store, name: str, home: Home, changes: Changes
) -> tuple[Home, external_memory.Files]:
    if changes.share_memory_with:
        return external_memory.shared_with(store.profile(changes.share_memory_with), name, home)
    if changes.own_memory:
        return external_memory.kept_apart(store, name, home)
    return home, first_files(home) if changes.memory_provider else {}


def _edited_record(profile: Profile, changes: Mapping[str, object]) -> str:
    _ = profile.record  # a broken file is refused with its line, not by the editor
    return edit_toml(read_text(profile.folder / RECORD), changes)
