"""Writes a profile for someone else, from an allow-list, in the layout that Hermes Agent itself imports."""

import gzip
import json
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from pydantic import Field

from orchestrator.agent import auth, layout
from orchestrator.errors import HermesError
from orchestrator.files.atomic import make_private_folder, replacing, sync_folder, write_file
from orchestrator.files.mirror import Mirror
from orchestrator.files.schema import Model
from orchestrator.files.untrusted import walk
from orchestrator.profiles.capture import capture
from orchestrator.profiles.profile import Profile
from orchestrator.profiles.store import Store
from orchestrator.snapshots import scrub
from orchestrator.snapshots.limits import check_room, measure
from orchestrator.snapshots.pack import pack

LABEL = "hermesctl-export.json"
_ALWAYS = (layout.SOUL, *layout.SKILLS, "skins", ".no-bundled-skills")
_HISTORY = ("state.db", "state.db-wal", "state.db-journal", "sessions", layout.JOBS)
_WITH_SECRETS = ("hooks", "scripts", "plugins")
# At any depth: a skill often keeps its own credentials beside its code.
_PRIVATE_NAMES = (
    ".env", ".env.*", "*.env", ".git", ".netrc", ".npmrc", ".pypirc", "*.pem", "*.key", "id_rsa",
    "id_ed25519", "auth.json", "*credentials*.json", "*secret*.json", "*token*.json", "request_dump_*",
)  # fmt: skip


class Label(Model):
    format: int = Field(1, description="The version of the export's format.")
    description: str = Field(description="What the profile is for.")
    holds_secrets: bool = Field(description="Whether keys and bot tokens are in it.")


@dataclass(frozen=True, kw_only=True)
class Contents:
    """What goes in besides SOUL.md, the skills and the settings."""

    memory: bool = False
    history: bool = False
    secrets: bool = False

    def includes(self, path: str) -> bool:
        patterns = (
            *_ALWAYS,
            *layout.MEMORY * self.memory,
            *_HISTORY * self.history,
            *_WITH_SECRETS * self.secrets,
        )
        on_the_way = any(pattern.startswith(f"{path}/") for pattern in patterns)
        return (on_the_way or layout.matches(path, patterns)) and not layout.matches(path, layout.RUNTIME)


def export_profile(store: Store, name: str, path: Path, contents: Contents | None = None) -> list[str]:
    """Returns notes on what was left out. A file at `path` is replaced."""
    profile, contents = store.profile(name), contents or Contents()
    try:
        if path.is_dir() or not path.parent.is_dir():
            raise HermesError(f"{path} cannot be a file", fix="Name a file in a folder that exists.")
        with store.staging() as staging:
            copy = make_private_folder(staging / "export") / name
            notes = _copy(store, profile, copy, contents)
            label = Label(description=profile.record.description, holds_secrets=contents.secrets)
            write_file(copy / LABEL, label.model_dump_json(indent=2))
            notes += _add_secrets(profile, copy) if contents.secrets else _scrub(profile, copy)
            with replacing(path) as file, gzip.GzipFile("", "wb", 6, file) as stream:
                pack(walk(copy.parent), stream)
            sync_folder(path.parent)
    except HermesError as error:
        raise error.within(f"'{name}' was not exported") from None
    return notes


def _copy(store: Store, profile: Profile, copy: Path, contents: Contents) -> list[str]:
    private = set()

    def wanted(path: str) -> bool:
        if not contents.includes(path):
            return False
        name = path.rpartition("/")[2].lower()
        if not contents.secrets and any(fnmatchcase(name, pattern) for pattern in _PRIVATE_NAMES):
            private.add(path)
        return path not in private

    check_room(store.root, measure(profile.data_dir, wanted, store.settings.snapshots.max_size).size)
    capture(store, profile, [Mirror(profile.data_dir, copy, wanted)])
    links = []
    for entry in walk(copy):
        if entry.is_dir:
            (copy / entry.path).chmod(entry.stat.st_mode | 0o700)
        elif entry.is_link:
            (copy / entry.path).unlink()
            links.append(entry.path)
    return _note("Left out, as named like credentials", sorted(private)) + _note(
        "Left out, as links, which Hermes Agent refuses", links
    )


def _scrub(profile: Profile, copy: Path) -> list[str]:
    config, settings = scrub.shareable_config(profile.home)
    write_file(copy / layout.CONFIG, config)
    blanked, removed = scrub.scrub_files(copy, profile.home)
    return [
        *_note(f"Left out of {layout.CONFIG}", settings),
        *_note("A secret was blanked in", blanked),
        *_note("Left out, as holding a secret", removed),
    ]


def _add_secrets(profile: Profile, copy: Path) -> list[str]:
    for file, text in profile.home.files().items():
        write_file(copy / file, text)
    keys, logins = auth.static_keys(profile.home)
    if keys:
        write_file(copy / layout.AUTH, json.dumps(keys, indent=2))
    return _note("Left out, as logins that only one holder can refresh", logins)


def _note(title: str, names: list[str]) -> list[str]:
    return [f"{title}: {', '.join(names[:20])}{', ...' if names[20:] else ''}"] if names else []
