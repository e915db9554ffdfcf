"""Adopts a native Hermes Agent profile. Nothing is written to the native one."""

import logging
import shlex
from collections.abc import Iterator
from pathlib import Path

from orchestrator import units
from orchestrator.agent import layout
from orchestrator.agent.config import AgentConfig
from orchestrator.agent.native import gateway_pid, native_profiles, native_root
from orchestrator.agent.roads import Road
from orchestrator.errors import Conflict, HermesError, NotFound, command, did_you_mean
from orchestrator.files.atomic import make_private_folder
from orchestrator.files.places import Place
from orchestrator.files.text import escaped, expand_user
from orchestrator.profiles.capture import copy_native
from orchestrator.profiles.claims import bot_fingerprints, check_bots
from orchestrator.profiles.clone import drop_logins, pause_copied_jobs
from orchestrator.profiles.create import blank_config
from orchestrator.runtime import Runtime
from orchestrator.snapshots.limits import check_room, measure
from orchestrator.store.profile import DATA, Profile
from orchestrator.store.selection import for_each_profile
from orchestrator.store.store import Store
from orchestrator.transfer.arrival import Imported, add_moved_profile, left_behind

log = logging.getLogger(__name__)
_NAMES_SHOWN = 5
_HONCHO_HOST = "HERMES_HONCHO_HOST"


def adopt_profiles(
    store: Store,
    runtime: Runtime,
    source: str | None,
    name: str | None,
    image: str | None,
    *,
    everyone: bool = False,
) -> Iterator[tuple[str, Imported | HermesError]]:
    """Copy a native profile into the store, or `everyone` that is not here yet, and yield each outcome.

    `source` is its folder or name, by default the main one. `name` is its name here, by default its own.
    """
    if everyone:
        sources = _not_yet_adopted(store)
    else:
        native_name, folder = _find_native(source)
        sources = {name or native_name: folder}
    return for_each_profile(
        sources, lambda name: _adopt(store, runtime, sources[name].resolve(), name, image)
    )


def _adopt(store: Store, runtime: Runtime, source: Path, name: str, image: str | None) -> Imported:
    try:
        with_another_name = command(f"profile adopt {shlex.quote(str(source))} --name NAME")
        store.require_free_name(name, f"Choose another: {with_another_name}")
        _check_source(store, source)
        native_pid = gateway_pid(source)
        with store.staging() as staging:
            staged = Profile(name, make_private_folder(staging / name))
            notes = _copy_native_data(store, source, staged.data_dir, name)
            agent_config = with_native_memory_identity(staged.agent_config, source)
            drop_logins(agent_config, name, notes)
            # A profile with a bot cannot start while the native gateway runs, so its jobs may stay on.
            if native_pid and not bot_fingerprints(agent_config):
                pause_copied_jobs(agent_config, name, "the native gateway runs them too", notes)
            blank = blank_config()
            config = blank.model_copy(update={"adopted_from": str(source), "image": image or blank.image})
            adopted = add_moved_profile(store, runtime, staged, config, agent_config, notes)
    except HermesError as error:
        raise error.within(f"{source} was not adopted") from None
    return _with_start_warnings(store, adopted, source, native_pid)


def _find_native(reference: str | None) -> tuple[str, Path]:
    """Return a native profile's name and folder, given either one. The default is the main profile."""
    known = native_profiles()
    if reference in known:
        return reference, known[reference]
    folder = expand_user(reference) if reference else native_root()
    if not any((folder / file).is_file() for file in (layout.ENV, layout.CONFIG, layout.SOUL)):
        raise NotFound(
            f"{folder} is not a Hermes Agent profile",
            f"It has no {layout.CONFIG}, {layout.ENV} or {layout.SOUL}."
            if folder.exists()
            else f"There is no such folder, and no such profile in {native_root()}.",
            f"{did_you_mean(reference or '', known)}Name its folder. "
            f"For an archive: {command('profile import FILE')}",
        )
    names = {path.resolve(): name for name, path in known.items()}
    return names.get(folder.resolve(), folder.resolve().name.lstrip(".").lower()), folder


def _not_yet_adopted(store: Store) -> dict[str, Path]:
    """Return the folder of each native profile that none of ours was adopted from, by its name."""
    if not (natives := native_profiles()):
        raise NotFound(
            f"there is no Hermes Agent profile in {native_root()}", fix="Name a folder, or set HERMES_HOME."
        )
    origins, remaining = store.survey(lambda profile: profile.config.adopted_from), {}
    for name, folder in natives.items():
        if ours := [one for one, origin in origins.items() if origin == str(folder.resolve())]:
            log.info("%s is already here, as '%s'.", folder, ours[0])
        else:
            remaining[name] = folder
    return remaining


def _check_source(store: Store, source: Path) -> None:
    """Refuse a native profile whose settings do not parse, or whose folder overlaps the store."""
    native = AgentConfig.load(source, follow_links=True).checked()
    if Place.of(native.folder).overlaps(Place.of(store.root)):
        raise Conflict(
            f"it overlaps the store, {store.root}",
            fix=f"To copy a profile of ours: {command('profile create NAME --clone-all')}",
        )


def _copy_native_data(store: Store, source: Path, data: Path, name: str) -> list[str]:
    """Copy a native profile's files to `data`, and return notes on what was left behind."""
    road = Road("adopt")
    size = measure(source, road.carries, store.settings.snapshots.max_size).size
    check_room(store.root, size)
    log.info("Copying %s: %s ...", source, units.size(size))
    special = copy_native(source, data, road.carries).skipped
    notes = [f"Left behind: sockets and pipes ({', '.join(special[:_NAMES_SHOWN])})"] if special else []
    here = store.profiles_dir / name / DATA
    copy = f"cp -RH {shlex.quote(str(source))}/NAME {shlex.quote(str(here))}/"
    return [*map(escaped, notes), *left_behind(road, source, f"To give it one that holds no login: {copy}")]


def with_native_memory_identity(agent_config: AgentConfig, source: Path) -> AgentConfig:
    """Return the settings with the Honcho identity that the native profile had.

    Honcho knows a native profile by its name, and inside a container every profile is `default`.
    """
    named = source.parent.name == "profiles" and agent_config.setting("memory", "provider") == "honcho"
    if not named or _HONCHO_HOST in agent_config.env:
        return agent_config
    return agent_config.edited({_HONCHO_HOST: f"hermes_{source.name}"})


def _with_start_warnings(store: Store, adopted: Imported, source: Path, native_pid: int | None) -> Imported:
    """Add notes on a bot that the native side still uses, and on a native gateway that still runs."""
    notes, can_start = list(adopted.notes), adopted.can_start
    try:
        check_bots(store, adopted.profile.name, adopted.profile.agent_config, adopted_from=str(source))
    except HermesError as error:
        notes.append(str(error.within("It will not start yet")).replace("\n", "\n  "))
        can_start = False
    if native_pid:
        notes.append(
            f"The native gateway (pid {native_pid}) still runs. "
            "What it learns from now on is not in this copy."
        )
    return Imported(adopted.profile, tuple(notes), can_start)
