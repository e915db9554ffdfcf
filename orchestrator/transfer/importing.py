"""Imports an archive: our export, or Hermes Agent's `profile export` or `backup`."""

import gzip
from dataclasses import dataclass, replace
from pathlib import Path

from orchestrator.agent import layout, platforms
from orchestrator.agent.account import endpoint_of, model_keys
from orchestrator.agent.config import AgentConfig
from orchestrator.agent.roads import Road
from orchestrator.errors import HermesError, InvalidFile, NotFound, UsageError, command
from orchestrator.files import databases, untrusted
from orchestrator.files.atomic import make_private_folder
from orchestrator.profiles.change import change
from orchestrator.profiles.clone import drop_logins, pause_copied_jobs, remove_matching
from orchestrator.profiles.create import Base, blank_config, new_draft
from orchestrator.relay.keyring import route_of
from orchestrator.runtime import Runtime
from orchestrator.snapshots.archive import GZIP, ZIP, ZSTD, parse_manifest, starts_with
from orchestrator.snapshots.encryption import is_encrypted
from orchestrator.snapshots.snapshot import Damaged
from orchestrator.snapshots.unpack import unpack_tar, unpack_zip
from orchestrator.store.profile import DATA, Profile
from orchestrator.store.store import Store
from orchestrator.transfer.adopt import with_native_memory_identity
from orchestrator.transfer.arrival import Imported, add_moved_profile, arrived, left_behind
from orchestrator.transfer.export import LABEL, Label

_PROFILE_FILES = (layout.CONFIG, layout.ENV, layout.SOUL, "state.db")


@dataclass(frozen=True)
class StagedImport:
    """A profile from an archive that is checked and ready to be added to the store."""

    name: str
    source: Path
    """Where the unpacked archive had it, which tells its native name."""
    agent_config: AgentConfig
    description: str
    notes: list[str]


def import_archive(
    store: Store, runtime: Runtime, archive: Path, name: str | None, only: str | None
) -> list[Imported]:
    """Make a profile of each one in an export or a backup. All are checked before the first is made.

    `only` takes one of several, and `name` is its name here.
    """
    with store.staging() as staging:
        try:
            unpacked = staging / "unpacked"
            _unpack_import(archive, unpacked, store.settings.snapshots.max_size)
            chosen = _choose_profiles(_find_profiles(unpacked), name, only)
            # The main profile's folder holds the others, so it moves last.
            staged = [
                _stage_import(store, found, source, staging) for found, source in reversed(chosen.items())
            ]
            return [_register_staged(store, runtime, one) for one in reversed(staged)]
        except HermesError as error:
            cause = error.what.replace(f"{staging}/profiles/", "")
            raise type(error)(f"{archive} was not imported: {cause}", error.detail, error.fix) from None


def _unpack_import(path: Path, folder: Path, max_size: int) -> None:
    """Unpack a .tar.gz or .zip file into a new folder. Refuse anything else, and name the right command."""
    if path.is_dir():
        raise InvalidFile("it is a folder", fix=f"For a folder, use: {command('profile adopt PATH')}")
    if not path.is_file():
        raise NotFound("there is no such file", fix="Check the path.")
    if starts_with(path, ZIP):
        unpack_zip(path, folder, max_size)
    elif starts_with(path, GZIP):
        with gzip.open(path) as stream:
            unpack_tar(stream, folder, max_size)
    elif starts_with(path, ZSTD) or is_encrypted(path):
        raise InvalidFile("it looks like a snapshot", fix=f"Use: {command(f'snapshot restore {path}')}")
    else:
        raise InvalidFile(
            "it is not a .tar.gz or .zip file", fix="Give it a file from `profile export` or `backup`."
        )


def _find_profiles(root: Path) -> dict[str, Path]:
    """Return the folder of each profile in an unpacked archive, by its name.

    An export has one folder, named for its profile. A backup is the whole of ~/.hermes.
    """
    name = "default"
    if not _is_profile(root) and len(inner := _folders(root)) == 1:
        root = inner[0]
        if root.name not in (".hermes", "hermes") or (root / LABEL).is_file():
            name = root.name.lower()
    others = _folders(root / "profiles") if root / "profiles" in _folders(root) else []
    profiles = {name: root} | {folder.name: folder for folder in others if folder.name != name}
    if not (profiles := {name: folder for name, folder in profiles.items() if _is_profile(folder)}):
        raise InvalidFile(
            f"it holds no profile: there is no {', '.join(_PROFILE_FILES[:-1])} or {_PROFILE_FILES[-1]}",
            fix="Give it a file from `profile export` or `backup`.",
        )
    return profiles


def _choose_profiles(profiles: dict[str, Path], name: str | None, only: str | None) -> dict[str, Path]:
    """Apply `--only` and `--name`, and return the folders to import by their new names."""
    chosen = {found: folder for found, folder in profiles.items() if only in (None, found)}
    if not chosen or (name and len(chosen) > 1):
        raise UsageError(f"it holds {', '.join(profiles)}", fix="Choose one with --only.")
    return {name or found: folder for found, folder in chosen.items()}


def _stage_import(store: Store, name: str, source: Path, staging: Path) -> StagedImport:
    """Move one profile's files into a staged profile folder, and check them.

    What an import does not carry is removed, and its cron jobs are paused.
    """
    store.require_free_name(name, "Choose another with --name.")
    source.chmod(0o700)
    data = source.rename(make_private_folder(staging / "profiles" / name) / DATA)
    raw = untrusted.read_bytes(data, LABEL)
    description = "" if raw is None else parse_manifest(Label, raw, LABEL).description
    road, here = Road("import"), store.profiles_dir / name / DATA
    (data / LABEL).unlink(missing_ok=True)
    notes = left_behind(road, data, f"To give it one that holds no login, unpack that into {here}")
    remove_matching(data, lambda path: not road.carries(path))
    for entry in untrusted.walk(data):
        if databases.is_database(entry) and (fault := databases.find_damage(data, entry.path, staging)):
            raise Damaged(
                f"its database {entry.path} is corrupt",
                f"{fault}\nHermes Agent's export of a busy profile often is.",
                f"Stop that agent and export again, or copy it live: {command('profile adopt PATH')}",
            )
    agent_config = AgentConfig.load(data).checked()
    drop_logins(agent_config, name, notes)
    pause_copied_jobs(agent_config, name, "they came from an archive", notes)
    return StagedImport(name, source, agent_config, description, notes)


def _register_staged(store: Store, runtime: Runtime, staged: StagedImport) -> Imported:
    """Add a staged profile to the store. With no .env or bot, it gets a new API key and memory identity."""
    name, agent_config, notes = staged.name, staged.agent_config, staged.notes
    profile = Profile(name, agent_config.folder.parent)
    config = blank_config().model_copy(update={"description": staged.description})
    if agent_config.env_text or platforms.bots(agent_config):
        agent_config = with_native_memory_identity(agent_config, staged.source)
        imported = add_moved_profile(store, runtime, profile, config, agent_config, notes)
        return replace(imported, notes=(*imported.notes, *_lacking_key(store, imported.profile)))
    # An archive with no keys is a template, not a profile being moved, so it gets a new identity.
    notes.append(f"It came without keys. To set one: {command(f'profile set {name} --api-key-stdin')}")
    base = Base(config, agent_config)
    change(store, runtime, {profile: lambda draft: new_draft(draft, base, {})})
    return arrived(store, runtime, name, notes)


def _lacking_key(store: Store, profile: Profile) -> list[str]:
    """Name the model key that an archive lacks though it has a .env. It may have stayed with a relay."""
    if not endpoint_of(profile.agent_config) or model_keys(profile.agent_config) or route_of(store, profile):
        return []
    give = command(f"profile set {profile.name} --api-key-stdin")
    return [f"It came without a model key. If its provider needs one: {give}"]


def _folders(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.is_dir() and not path.is_symlink())


def _is_profile(folder: Path) -> bool:
    return any(path.name in _PROFILE_FILES for path in folder.iterdir())
