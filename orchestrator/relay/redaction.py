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
from orchestrator.agent.secrets import SECRET_NAME, URL_PASSWORD, Redactor, is_secret, secrets_of
from orchestrator.errors import HermesError
from orchestrator.files import untrusted
from orchestrator.files.memo import FileMemo
from orchestrator.files.text import read_text
from orchestrator.relay.keyring import load_keyring
from orchestrator.store.profile import DATA, Profile
from orchestrator.store.store import Store

_ASSIGNMENT = re.compile(r"""(?<![\w.-])([\w.-]+)["']?[ \t]*[=:][ \t]*["']?(?:Bearer )?([^\s"',{}]+)""")
# Any other long value in .env counts as a secret, whatever its name: GITHUB_PAT, SLACK_WEBHOOK.
_HARMLESS = re.compile(r"(BASE_URL|MODEL|TIMEZONE|TZ|_DIR|_PATH|_CWD|_HOST|_USERS|_CHANNEL)$")
_LOGIN = re.compile(r"://([^/:@]*:[^/@]+)@")
_LONG = 12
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
        for url in re.findall(r"""\w+://[^\s"']+""", read_text(store.settings_file)):
            yield url
            yield from _credentials_in(url)


def _in_profile(profile: Profile) -> Iterator[str]:
    own = [(profile.data_dir, name) for name in _credential_files(profile)]
    for folder, name in [*own, (profile.managed_dir, layout.ENV)]:
        with suppress(HermesError, OSError):
            for key, value in _ASSIGNMENT.findall(untrusted.read_text(folder, name) or ""):
                unnamed = (folder, name) == own[0] and len(value) >= _LONG and not _HARMLESS.search(key)
                if (SECRET_NAME.search(key) or unnamed) and is_secret(value, key):
                    yield value
                yield from _logins_in(value)
    with suppress(HermesError):
        yield from secrets_of(profile.agent_config)
    with suppress(HermesError):
        servers = profile.agent_config.config.get("mcp_servers")
        for server in servers.values() if isinstance(servers, dict) else ():
            yield from secrets_in_mcp_server(server)


def secrets_in_mcp_server(server: object) -> Iterator[str]:
    for table in (lookup(server, "env"), lookup(server, "headers")):
        for value in map(str, table.values() if isinstance(table, dict) else ()):
            if len(value) >= _LONG and "${" not in value:
                yield from filter(is_secret, value.split(" ")[-1:])
    arguments = lookup(server, "args")
    words = [str(word) for word in arguments] if isinstance(arguments, list) else []
    yield from (
        value for flag, value in pairwise(words) if SECRET_NAME.search(flag) and is_secret(value, flag)
    )
    for text in (str(lookup(server, "url") or ""), *words):
        if "://" in text:
            yield from _credentials_in(text)


def _credentials_in(url: str) -> list[str]:
    """Return a URL's password, and each long part of it that has a digit."""
    parts = re.split(r"[/?&=@#:]", url)
    random = [part for part in parts if len(part) >= _LONG and "." not in part and re.search(r"\d", part)]
    return [*_logins_in(url), *random]


def _logins_in(url: str) -> list[str]:
    """Return a URL's password, alone and as user:password. A plain word counts only in that form."""
    return [*filter(is_secret, URL_PASSWORD.findall(url)), *_LOGIN.findall(url)]


def _credential_files(profile: Profile) -> list[str]:
    names = [layout.ENV, layout.CONFIG, layout.AUTH]
    with suppress(HermesError, OSError):
        logins = untrusted.walk(profile.data_dir, lambda entry: layout.matches(entry.path, layout.LOGINS))
        names += [entry.path for entry in logins if entry.is_file]
    return names
