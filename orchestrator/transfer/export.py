"""Exports a profile, in the layout that Hermes Agent itself imports.

Only what the table of fates lets out is copied. Each step returns notes for the user on what it left out.
"""

import gzip
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

import yaml
from pydantic import Field

from orchestrator.agent import auth, layout
from orchestrator.agent.account import model_keys
from orchestrator.agent.config import AgentConfig
from orchestrator.agent.platforms import without_platforms
from orchestrator.agent.roads import Road
from orchestrator.agent.secrets import SECRET_NAME, Redactor, holds_secret, is_secret
from orchestrator.errors import HermesError, UsageError, command
from orchestrator.files.atomic import make_private_folder, replacing, sync_folder, write_file
from orchestrator.files.mirror import Mirror
from orchestrator.files.schema import Model
from orchestrator.files.text import MAX_SETTINGS_BYTES, escaped, listed
from orchestrator.files.untrusted import Entry, walk
from orchestrator.profiles.capture import copy_profile
from orchestrator.relay.keyring import key_id, known_secrets, load_keyring, route_of
from orchestrator.relay.keys import with_key_put_back
from orchestrator.runtime import Runtime
from orchestrator.snapshots.archive import pack
from orchestrator.snapshots.limits import check_room, measure
from orchestrator.store.profile import Profile
from orchestrator.store.selection import for_each_profile
from orchestrator.store.store import Store, choose_profile

LABEL = "hermesctl-export.json"
# At any depth: a skill often keeps its own credentials beside its code.
_PRIVATE_NAMES = (
    ".env", ".env.*", "*.env", ".git", ".netrc", ".npmrc", ".pypirc", "*.pem", "*.key", "id_rsa",
    "id_ed25519", "auth.json", "*credentials*.json", "*secret*.json", "*token*.json", "request_dump_*",
)  # fmt: skip
# Below these, a value of any name may be a credential; an MCP server's often is part of its address.
_OPAQUE = re.compile(r"mcp_servers|(.*_)?(env|headers)")
_REFERENCE = re.compile(r"(Bearer )?\$\{\w+}")
_URL_WITH_CREDENTIALS = re.compile(r"://[^/\s]*@|://\S*\?")


class Label(Model):
    """The content of hermesctl-export.json, which describes an export."""

    format: int = Field(1, description="The version of the export's format.")
    description: str = Field(description="What the profile is for.")
    holds_secrets: bool = Field(description="Whether keys and bot tokens are in it.")


@dataclass(frozen=True, kw_only=True)
class Contents:
    """What goes in besides SOUL.md, the skills and the settings."""

    memory: bool = False
    history: bool = False
    secrets: bool = False

    @property
    def road(self) -> Road:
        return Road("export", memory=self.memory, history=self.history, secrets=self.secrets)


@dataclass(frozen=True)
class Exported:
    name: str
    path: Path
    notes: tuple[str, ...]
    """What was left out."""


def export_profile(
    store: Store,
    runtime: Runtime,
    name: str | None,
    path: Path | None,
    contents: Contents,
    confirm: Callable[[str], None],
) -> Exported:
    """Write a profile to a .tar.gz file, without its secrets unless `contents` has them.

    By default that is the active profile, to NAME.tar.gz. `confirm` is asked before a file is replaced.
    """
    profile = choose_profile(store, name)
    path = (path or Path(f"{profile.name}.tar.gz")).absolute()
    if path.is_file():
        confirm(f"Replace {escaped(path)}?")
    try:
        if path.is_dir() or not path.parent.is_dir():
            raise HermesError(f"{path} cannot be a file", fix="Name a file in a folder that exists.")
        with store.staging() as staging:
            copy = make_private_folder(staging / "export") / profile.name
            notes = _copy_contents(store, runtime, profile, copy, contents)
            label = Label(description=profile.config.description, holds_secrets=contents.secrets)
            write_file(copy / LABEL, label.model_dump_json(indent=2))
            if contents.secrets:
                notes += _add_secrets(store, profile, copy)
            else:
                notes += _remove_secrets(store, profile, copy)
            _write_export(copy, path)
    except HermesError as error:
        raise error.within(f"'{profile.name}' was not exported") from None
    return Exported(profile.name, path, tuple(notes))


def export_all_profiles(
    store: Store, runtime: Runtime, folder: Path, contents: Contents, confirm: Callable[[str], None]
) -> Iterator[tuple[str, Exported | HermesError]]:
    """Write each profile to NAME.tar.gz in a folder, and yield each outcome. `confirm` is asked once."""
    if not folder.is_dir() and (folder.exists() or folder.name.endswith((".tar.gz", ".tgz"))):
        raise UsageError(
            f"{folder} is not a folder", fix="--all writes a file for each profile: name a folder."
        )
    paths = {name: folder / f"{name}.tar.gz" for name in store.names()}
    if existing := [path.name for path in paths.values() if path.is_file()]:
        confirm(f"Replace {listed(existing)} in {escaped(folder.absolute())}?")
    folder.mkdir(parents=True, exist_ok=True)
    return for_each_profile(
        paths, lambda name: export_profile(store, runtime, name, paths[name], contents, lambda _: None)
    )


def _copy_contents(
    store: Store, runtime: Runtime, profile: Profile, copy: Path, contents: Contents
) -> list[str]:
    """Copy the chosen parts of the profile's data directory to `copy`, without links.

    Files named like credentials, such as *.pem, are left out unless `contents.secrets` is set.
    """
    private, road = set(), contents.road

    def wanted(path: str) -> bool:
        if not road.carries(path):
            return False
        name = path.rpartition("/")[2].lower()
        if not contents.secrets and any(fnmatchcase(name, pattern) for pattern in _PRIVATE_NAMES):
            private.add(path)
        return path not in private

    check_room(store.root, measure(profile.data_dir, wanted, store.settings.snapshots.max_size).size)
    copy_profile(store, runtime, profile, [Mirror(profile.data_dir, copy, wanted)])
    links = []
    for entry in walk(copy):
        if entry.is_dir:
            (copy / entry.path).chmod(entry.stat.st_mode | 0o700)
        elif entry.is_link:
            (copy / entry.path).unlink()
            links.append(entry.path)
    return [
        *(f"Left out: {phrase}" for phrase in road.describe(road.entries(profile.data_dir))),
        *_note("Left out, as named like credentials", sorted(private)),
        *_note("Left out, as links, which Hermes Agent refuses", links),
    ]


def _add_secrets(store: Store, profile: Profile, copy: Path) -> list[str]:
    """Write the profile's settings and static keys into the copy. OAuth logins are never added.

    A key that the relay keeps for this profile goes into its .env. One that profiles share there does not.
    """
    agent_config = with_key_put_back(store, profile)
    for file, text in agent_config.files().items():
        write_file(copy / file, text)
    keys, logins = auth.static_keys(profile.agent_config)
    if keys:
        write_file(copy / layout.AUTH, json.dumps(keys, indent=2))
    lacking = [] if model_keys(agent_config) else _lacking_key(store, profile)
    return [*_note("Left out, as logins that only one holder can refresh", logins), *lacking]


def _remove_secrets(store: Store, profile: Profile, copy: Path) -> list[str]:
    """Give the copy a config.yaml with no secrets, and blank the profile's and the relay's keys in its text.

    A binary or very large file that holds a key, such as a database, is deleted from the copy.
    """
    config, settings = _shareable_config(profile.agent_config)
    write_file(copy / layout.CONFIG, config)
    secrets = known_secrets(load_keyring(store), profile.agent_config)
    blanked, removed = _scrub_files(copy, secrets)
    return [
        *_note(f"Left out of {layout.CONFIG}", settings),
        *_note("A secret was blanked in", blanked),
        *_note("Left out, as holding a secret", removed),
        *_lacking_key(store, profile),
    ]


def _write_export(copy: Path, path: Path) -> None:
    """Compress a staged copy, which is alone in its folder, into the file at `path`."""
    with replacing(path) as file, gzip.GzipFile("", "wb", 6, file) as stream:
        pack(walk(copy.parent), stream)
    sync_folder(path.parent)


def _lacking_key(store: Store, profile: Profile) -> list[str]:
    """Name the model key that the export lacks, if the profile has or had one."""
    route = route_of(store, profile)
    own = [*map(key_id, model_keys(profile.agent_config)), *profile.config.relay_keys]
    if not (ids := [key.id for key in route.account.keys] if route else own):
        return []
    give = command(f"profile set {profile.name} --api-key-stdin")
    return [f"Left out: its model key ({ids[0]}). Where it is imported, give it one: {give}"]


def _shareable_config(agent_config: AgentConfig) -> tuple[str, list[str]]:
    """Return config.yaml without bots, keys and comments, and the names of the settings taken out."""
    bare, platform_settings = without_platforms(agent_config)
    dropped = [name for name in platform_settings if name not in agent_config.env]

    def clean(node: object, trail: str) -> object:
        if isinstance(node, list):
            return [clean(item, trail) for item in node]
        if not isinstance(node, dict):
            return node
        private = [key for key, value in node.items() if _is_private(str(key), value)]
        dropped.extend(f"{trail}{key}" for key in private)
        return {key: clean(value, f"{trail}{key}.") for key, value in node.items() if key not in private}

    return yaml.safe_dump(clean(bare.config, ""), allow_unicode=True, sort_keys=False), dropped


def _scrub_files(folder: Path, secrets: list[str]) -> tuple[list[str], list[str]]:
    """Blank secrets in text files, and remove other files that hold one. Return both lists of paths."""
    redact, blanked, removed = Redactor(secrets), [], []
    for entry in walk(folder):
        if not entry.is_file:
            continue
        if (text := _text_of(entry)) is not None:
            if (clean := redact(text)) != text:
                write_file(folder / entry.path, clean, entry.stat.st_mode & 0o777)
                blanked.append(entry.path)
        elif _contains_secret(entry, secrets):
            removed.append(entry.path)
    for path in removed:
        # A database is of no use without its log, nor the log without it.
        for suffix in ("", "-wal", "-journal"):
            (folder / (re.sub(r"-(wal|journal)$", "", path) + suffix)).unlink(missing_ok=True)
    return [path for path in blanked if path != layout.CONFIG], removed


def _is_private(key: str, value: object) -> bool:
    if not value or isinstance(value, bool | float):
        return False
    if isinstance(value, int):
        return key.lower().endswith(("password", "passwd", "secret"))
    if isinstance(value, str):
        if _REFERENCE.fullmatch(value):
            return False
        # Under a vague name, such as `record_key`, the value decides. Under others even a plain word goes.
        named = (name := SECRET_NAME.search(key)) and (not name["vague"] or is_secret(value))
        return bool(named or _URL_WITH_CREDENTIALS.search(value))
    return bool(_OPAQUE.fullmatch(key) or SECRET_NAME.search(key))


def _text_of(entry: Entry) -> str | None:
    if entry.stat.st_size > MAX_SETTINGS_BYTES:
        return None
    with entry.open() as file:
        raw = file.read()
    try:
        return None if b"\0" in raw else raw.decode()
    except UnicodeDecodeError:
        return None


def _contains_secret(entry: Entry, secrets: list[str]) -> bool:
    with entry.open() as file:
        return holds_secret(iter(partial(file.read, 2**20), b""), secrets)


def _note(title: str, names: list[str]) -> list[str]:
    return [f"{title}: {', '.join(names[:20])}{', ...' if names[20:] else ''}"] if names else []
