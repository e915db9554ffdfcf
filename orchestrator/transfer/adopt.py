"""The steps of adopting a native Hermes Agent profile. Nothing is written to the native one."""

import logging
import shlex
from pathlib import Path

from orchestrator import units
from orchestrator.agent import layout
from orchestrator.agent.config import AgentConfig
from orchestrator.agent.native import native_profiles, native_root
from orchestrator.agent.roads import Road
from orchestrator.errors import Conflict, HermesError, NotFound, command, did_you_mean
from orchestrator.files.places import Place
from orchestrator.files.text import escaped, expand_user
from orchestrator.machine import Machine
from orchestrator.profiles.capture import copy_native
from orchestrator.profiles.claims import check_bots
from orchestrator.snapshots.limits import check_room, measure
from orchestrator.store.profile import DATA
from orchestrator.store.store import Store
from orchestrator.transfer.register import Imported, left_behind

log = logging.getLogger(__name__)
_NAMES_SHOWN = 5
_HONCHO_HOST = "HERMES_HONCHO_HOST"


def find_native(reference: str | None) -> tuple[str, Path]:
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


def not_yet_adopted(store: Store) -> dict[str, Path]:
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


def check_source(store: Store, source: Path) -> None:
    """Refuse a native profile whose settings do not parse, or whose folder overlaps the store."""
    native = AgentConfig.load(source, follow_links=True).checked()
    if Place.of(native.folder).overlaps(Place.of(store.root)):
        raise Conflict(
            f"it overlaps the store, {store.root}",
            fix=f"To copy a profile of ours: {command('profile create NAME --clone-all')}",
        )


def copy_native_data(machine: Machine, source: Path, data: Path, name: str) -> list[str]:
    """Copy a native profile's files to `data`, and return notes on what was left behind."""
    road = Road("adopt")
    size = measure(source, road.carries, machine.settings.snapshots.max_size).size
    check_room(machine.store.root, size)
    log.info("Copying %s: %s ...", source, units.size(size))
    special = copy_native(source, data, road.carries).skipped
    notes = [f"Left behind: sockets and pipes ({', '.join(special[:_NAMES_SHOWN])})"] if special else []
    here = machine.store.profiles_dir / name / DATA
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


def with_start_warnings(store: Store, adopted: Imported, source: Path, native_pid: int | None) -> Imported:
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
