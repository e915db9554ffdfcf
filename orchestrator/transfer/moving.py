"""Moves profiles in and out: adopts a native one, imports an archive, and exports one for sharing."""

import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.agent.config import AgentConfig
from orchestrator.agent.native import gateway_pid
from orchestrator.errors import HermesError, UsageError, command
from orchestrator.files.atomic import make_private_folder, write_file
from orchestrator.files.text import escaped, listed
from orchestrator.machine import Machine
from orchestrator.profiles.claims import bot_fingerprints
from orchestrator.profiles.create import blank_config
from orchestrator.store.profile import DATA
from orchestrator.store.selection import attempt_each
from orchestrator.store.store import choose_profile
from orchestrator.transfer import adopt, export, importing
from orchestrator.transfer.export import Contents
from orchestrator.transfer.register import Imported, drop_logins, pause_imported_jobs, register_imported


@dataclass(frozen=True, kw_only=True)
class AdoptRequest:
    source: str | None = None
    """A native profile's folder or name. The default is the main one."""
    name: str | None = None
    """Its name here. The default is its native name."""
    everyone: bool = False
    """Adopt every native profile that is not here yet, in place of `source`."""
    image: str | None = None


@dataclass(frozen=True, kw_only=True)
class ImportRequest:
    archive: Path
    name: str | None = None
    """The profile's name here. The default is its name in the archive."""
    only: str | None = None
    """The one profile to take from a backup that holds several."""


@dataclass(frozen=True, kw_only=True)
class ExportRequest:
    name: str | None = None
    """The default is the active profile."""
    path: Path | None = None
    """The default is NAME.tar.gz in the working directory."""
    contents: Contents = field(default_factory=Contents)


@dataclass(frozen=True)
class Exported:
    name: str
    path: Path
    notes: tuple[str, ...]
    """What was left out."""


def adopt_profiles(machine: Machine, request: AdoptRequest) -> Iterator[tuple[str, Imported | HermesError]]:
    """Copy native Hermes Agent profiles into the store, and yield each outcome. No original changes."""
    if request.everyone:
        sources = adopt.not_yet_adopted(machine.store)
    else:
        native_name, folder = adopt.find_native(request.source)
        sources = {request.name or native_name: folder}
    return attempt_each(sources, lambda name: _adopt(machine, sources[name].resolve(), name, request.image))


def import_archive(machine: Machine, request: ImportRequest) -> list[Imported]:
    """Make a profile of each one in an export or a backup. All are checked before the first is made."""
    with machine.store.staging() as staging:
        try:
            unpacked = staging / "unpacked"
            importing.unpack_import(request.archive, unpacked, machine.settings.snapshots.max_size)
            chosen = importing.choose_profiles(importing.find_profiles(unpacked), request.name, request.only)
            # The main profile's folder holds the others, so it moves last.
            staged = [
                importing.stage_import(machine.store, name, source, staging)
                for name, source in reversed(chosen.items())
            ]
            return [importing.register_staged(machine, one) for one in reversed(staged)]
        except HermesError as error:
            cause = error.what.replace(f"{staging}/profiles/", "")
            raise type(error)(
                f"{request.archive} was not imported: {cause}", error.detail, error.fix
            ) from None


def export_profile(machine: Machine, request: ExportRequest, confirm: Callable[[str], None]) -> Exported:
    """Write a profile to a .tar.gz file, without its secrets unless the request asks for them.

    `confirm` is asked before a file is replaced.
    """
    profile, contents = choose_profile(machine.store, request.name), request.contents
    path = (request.path or Path(f"{profile.name}.tar.gz")).absolute()
    if path.is_file():
        confirm(f"Replace {escaped(path)}?")
    try:
        if path.is_dir() or not path.parent.is_dir():
            raise HermesError(f"{path} cannot be a file", fix="Name a file in a folder that exists.")
        with machine.store.staging() as staging:
            copy = make_private_folder(staging / "export") / profile.name
            notes = export.copy_contents(machine, profile, copy, contents)
            label = export.Label(description=profile.config.description, holds_secrets=contents.secrets)
            write_file(copy / export.LABEL, label.model_dump_json(indent=2))
            if contents.secrets:
                notes += export.add_secrets(machine.store, profile, copy)
            else:
                notes += export.remove_secrets(machine.store, profile, copy)
            export.write_export(copy, path)
    except HermesError as error:
        raise error.within(f"'{profile.name}' was not exported") from None
    return Exported(profile.name, path, tuple(notes))


def export_all_profiles(
    machine: Machine, folder: Path, contents: Contents, confirm: Callable[[str], None]
) -> Iterator[tuple[str, Exported | HermesError]]:
    """Write each profile to NAME.tar.gz in a folder, and yield each outcome. `confirm` is asked once."""
    if not folder.is_dir() and (folder.exists() or folder.name.endswith((".tar.gz", ".tgz"))):
        raise UsageError(
            f"{folder} is not a folder", fix="--all writes a file for each profile: name a folder."
        )
    paths = {name: folder / f"{name}.tar.gz" for name in machine.store.names()}
    if existing := [path.name for path in paths.values() if path.is_file()]:
        confirm(f"Replace {listed(existing)} in {escaped(folder.absolute())}?")
    folder.mkdir(parents=True, exist_ok=True)

    def export_one(name: str) -> Exported:
        request = ExportRequest(name=name, path=paths[name], contents=contents)
        return export_profile(machine, request, lambda question: None)

    return attempt_each(paths, export_one)


def _adopt(machine: Machine, source: Path, name: str, image: str | None) -> Imported:
    try:
        with_another_name = command(f"profile adopt {shlex.quote(str(source))} --name NAME")
        machine.store.require_free_name(name, f"Choose another: {with_another_name}")
        adopt.check_source(machine.store, source)
        native_pid = gateway_pid(source)
        with machine.store.staging() as staging:
            data = make_private_folder(staging / name) / DATA
            notes = adopt.copy_native_data(machine, source, data, name)
            agent_config = adopt.with_native_memory_identity(AgentConfig.load(data), source)
            drop_logins(agent_config, name, notes)
            # A profile with a bot cannot start while the native gateway runs, so its jobs may stay on.
            if native_pid and not bot_fingerprints(agent_config):
                pause_imported_jobs(agent_config, name, "the native gateway runs them too", notes)
            blank = blank_config()
            config = blank.model_copy(update={"adopted_from": str(source), "image": image or blank.image})
            adopted = register_imported(machine, name, agent_config, config, notes)
    except HermesError as error:
        raise error.within(f"{source} was not adopted") from None
    return adopt.with_start_warnings(machine.store, adopted, source, native_pid)
