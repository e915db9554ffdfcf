"""Collects every secret in a store, so that reports and pages can be shown without them."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import pairwise
from pathlib import Path
from urllib.parse import quote

from orchestrator.agent import layout
from orchestrator.agent.configfile import lookup
from orchestrator.agent.memory_identity import SETTINGS_FILES
from orchestrator.agent.secrets import (
    Place,
    Redactor,
    secrets_in,
    secrets_in_text,
    secrets_in_url,
    secrets_of,
)
from orchestrator.errors import HermesError
from orchestrator.files import untrusted
from orchestrator.files.memo import FileMemo
from orchestrator.files.text import read_text
from orchestrator.relay.keyring import load_keyring
from orchestrator.store.profile import DATA, Profile
from orchestrator.store.store import Store

_URL = re.compile(r"""\b\w+://[^\s"']+""")
_WITH_SECRETS = (layout.ENV, layout.CONFIG, layout.AUTH, *layout.LOGINS, *SETTINGS_FILES)


def store_redactor(store: Store) -> Redactor:
    """Return a redactor for the secrets of the settings, every profile and the relay."""
    of_profiles = (one for profile in store.profiles() for one in _in_profile(profile))
    return _redactor([*_of_machine(store), *of_profiles])


class RedactorCache:
    """Does what `store_redactor` does, but reads a profile's files again only when they have changed."""

    def __init__(self) -> None:
        self._secrets: FileMemo[list[str]] = FileMemo()
        self._last: tuple[list[str], Redactor] = [], Redactor()

    def redactor(self, store: Store) -> Redactor:
        found = list(_of_machine(store))
        for name in store.names():
            sources = _sources(f"{store.profiles_dir}/{name}")
            found += self._secrets.get(name, sources, partial(_in_named_profile, store, name))
        if (last := self._last)[0] != found:
            self._last = last = found, _redactor(found)
        return last[1]


def _redactor(secrets: list[str]) -> Redactor:
    return Redactor([*secrets, *(quote(secret, safe="") for secret in secrets)])


def _of_machine(store: Store) -> Iterator[str]:
    yield from _in_settings(store)
    with suppress(HermesError, OSError):
        yield from load_keyring(store).secrets()


def _in_named_profile(store: Store, name: str) -> list[str]:
    return list(_in_profile(Profile(name, store.profiles_dir / name)))


def _sources(folder: str) -> Iterator[str]:
    """Yield the path of each file that `_in_profile` reads in a profile's folder."""
    yield f"{folder}/managed/{layout.ENV}"
    with suppress(HermesError, OSError), os.scandir(f"{folder}/{DATA}") as entries:
        for entry in entries:
            if layout.matches(entry.name, _WITH_SECRETS):
                yield entry.path
                if entry.is_dir(follow_symlinks=False):
                    yield from (f"{entry.path}/{one.path}" for one in untrusted.walk(Path(entry.path)))


def _in_settings(store: Store) -> Iterator[str]:
    """Yield the URLs in settings.toml and their credentials. It is read as text, since it may not parse."""
    with suppress(HermesError):
        for url in _URL.findall(read_text(store.settings_file)):
            yield url
            yield from secrets_in_url(url)


def _in_profile(profile: Profile) -> Iterator[str]:
    own = [(profile.data_dir, name) for name in _credential_files(profile)]
    for folder, name in [*own, (profile.managed_dir, layout.ENV)]:
        with suppress(HermesError, OSError):
            place = Place.PRIVATE if (folder, name) == own[0] else Place.SETTINGS
            text = untrusted.read_text(folder, name) or ""
            yield from secrets_in_text(text, place)
            yield from _logins_in(text)
    with suppress(HermesError):
        yield from secrets_of(profile.agent_config)
    with suppress(HermesError):
        servers = profile.agent_config.config.get("mcp_servers")
        for server in servers.values() if isinstance(servers, dict) else ():
            yield from secrets_in_mcp_server(server)


def secrets_in_mcp_server(server: object) -> Iterator[str]:
    for table in (lookup(server, "env"), lookup(server, "headers")):
        for name, value in table.items() if isinstance(table, dict) else ():
            yield from secrets_in(str(value).split(" ")[-1], Place.PRIVATE, str(name))
    arguments = lookup(server, "args")
    words = [str(word) for word in arguments] if isinstance(arguments, list) else []
    for flag, value in pairwise(words):
        yield from secrets_in(value, name=flag)
    for text in (str(lookup(server, "url") or ""), *words):
        if "://" in text:
            yield from secrets_in_url(text)


def _logins_in(text: str) -> list[str]:
    """Return each user:password in the URLs of a text. A plain word counts only in that form."""
    return [one for url in _URL.findall(text) for one in secrets_in_url(url) if ":" in one]


def _credential_files(profile: Profile) -> list[str]:
    names = [layout.ENV, layout.CONFIG, layout.AUTH]
    with suppress(HermesError, OSError):
        logins = untrusted.walk(profile.data_dir, lambda entry: layout.matches(entry.path, layout.LOGINS))
        names += [entry.path for entry in logins if entry.is_file]
    return names
