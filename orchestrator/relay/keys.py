"""Adds, removes and lists the relay's real keys."""

import json
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Self

from orchestrator.agent.account import (
    OFFICIAL_URLS,
    Endpoint,
    SecondaryModel,
    endpoint_of,
    model_keys,
    same_url,
)
from orchestrator.agent.auth import login_provider
from orchestrator.agent.config import AgentConfig
from orchestrator.agent.providers import check_is_a_base, is_plain_url
from orchestrator.agent.secondary import secondary_keys, secondary_models
from orchestrator.agent.secrets import secrets_of
from orchestrator.engines.kubernetes.cluster import no_sidecars
from orchestrator.errors import Conflict, NotFound, UsageError, command, did_you_mean
from orchestrator.files import untrusted
from orchestrator.machine import Machine
from orchestrator.relay.keyring import (
    Account,
    Keyring,
    ledger_dir,
    load_keyring,
    route_of,
    save_keyring,
)
from orchestrator.relay.ledger import KEY_STATES
from orchestrator.store.profile import Profile
from orchestrator.store.store import Store

_MAX_SEARCHED_BYTES = 64 * 2**20


@dataclass(frozen=True)
class KeyInfo:
    """What can be shown of a key. It holds no secret."""

    id: str
    provider: str
    base_url: str
    state: str
    """ready, rate-limited, rejected or exhausted."""
    until: str | None
    used_by: list[str]
    held_by: list[str]
    """Profiles that have a copy in their own settings."""


@dataclass(frozen=True)
class AccountAddress:
    """Where a key is used."""

    provider: str
    base_url: str

    @classmethod
    def parse(cls, provider: str, base_url: str | None = None) -> Self:
        """Check what the user gave. A well-known provider needs no URL."""
        provider = provider.lower()
        if not re.fullmatch(r"[a-z][a-z0-9-]{0,19}", provider):
            raise UsageError(
                "that is not a provider's name",
                fix="Name the provider, such as openai. The key goes on stdin.",
            )
        if base_url is None and provider not in OFFICIAL_URLS:
            raise UsageError(
                f"the address of '{provider}' is not known",
                fix=f"{did_you_mean(provider, OFFICIAL_URLS)}"
                f"Add --base-url, or choose from {', '.join(OFFICIAL_URLS)}.",
            )
        url = (base_url or OFFICIAL_URLS[provider]).strip().rstrip("/")
        if not is_plain_url(url) or re.search(r"[\s?#@]", url):
            raise UsageError(
                "the base URL is not a plain http or https address",
                fix="Write it like https://api.example.com/v1",
            )
        check_is_a_base(url)
        return cls(provider, url)


def add_keys(
    machine: Machine, provider: str, url: str, secrets: Sequence[str], *, first: bool = False
) -> None:
    """Add keys to the account at an address, which is created if need be. With `first`, they lead it."""
    if machine.runtime.is_remote:
        raise no_sidecars()
    with machine.store.locked():
        accounts = list(load_keyring(machine.store).accounts)
        account = next((one for one in accounts if same_url(one.base_url, url)), None)
        if account is None:
            accounts.append(account := Account(provider=provider, base_url=url, keys=()))
        if account.provider != provider and {account.provider, provider} <= OFFICIAL_URLS.keys():
            raise Conflict(
                f"the relay has {account.base_url} as an address of {account.provider}",
                "One address is one account, whose keys are interchangeable.",
                f"Give {provider} an address of its own, such as another host name of that gateway.",
            )
        grown = account.with_keys(secrets, first=first)
        save_keyring(
            machine.store, Keyring(accounts=tuple(grown if one is account else one for one in accounts))
        )


def remove_keys(store: Store, removed: Sequence[KeyInfo]) -> None:
    """Remove keys, and each account that is left without one."""
    gone = {(key.base_url, key.id) for key in removed}
    with store.locked():
        accounts = [
            account.model_copy(update={"keys": kept})
            for account in load_keyring(store).accounts
            if (kept := tuple(key for key in account.keys if (account.base_url, key.id) not in gone))
        ]
        save_keyring(store, Keyring(accounts=tuple(accounts)))


def list_keys(store: Store) -> list[KeyInfo]:
    """Describe each key, with its state and the profiles that use it."""
    accounts, cooldowns = load_keyring(store).accounts, _cooldowns(store)
    routes = store.survey(lambda profile: route_of(store, profile.agent_config)) if accounts else {}
    secrets = store.survey(lambda profile: secrets_of(profile.agent_config)) if accounts else {}
    return [
        KeyInfo(
            key.id,
            account.provider,
            account.base_url,
            *cooldowns.get(key.id, ("ready", None)),
            used_by=[
                name
                for name, route in routes.items()
                if route and account in (route.account, *route.secondary_accounts.values())
            ],
            held_by=[name for name, own in secrets.items() if key.secret in own],
        )
        for account in accounts
        for key in account.keys
    ]


def destination_for(store: Store, name: str, agent_config: AgentConfig) -> AccountAddress:
    """Return the account that a profile's model keys belong in: the one that serves it, or a new one."""
    if route := route_of(store, agent_config):
        return AccountAddress(route.account.provider, route.account.base_url)
    endpoint = endpoint_of(agent_config)
    if not (endpoint and endpoint.url and model_keys(agent_config)):
        raise NotFound(
            f"'{name}' has no model key at a known address to move",
            "An OAuth login cannot be moved." if login_provider(agent_config) else "",
            f"Give the relay a key: {command('keys add PROVIDER --base-url URL')}",
        )
    return _new_account(endpoint)


def secondary_moves(
    store: Store, agent_config: AgentConfig
) -> Iterator[tuple[SecondaryModel, AccountAddress, list[str]]]:
    """Yield each fallback and auxiliary model whose keys can move, with their account and the keys."""
    main, keyring = endpoint_of(agent_config), load_keyring(store)
    for model in secondary_models(agent_config, main) if main else ():
        if model.endpoint and (secrets := secondary_keys(agent_config, model)):
            if account := keyring.serving(model.endpoint):
                yield model, AccountAddress(account.provider, account.base_url), secrets
            elif model.endpoint.url:
                yield model, _new_account(model.endpoint), secrets


def _new_account(endpoint: Endpoint) -> AccountAddress:
    if same_url(endpoint.url, OFFICIAL_URLS.get(endpoint.provider, "")):
        return AccountAddress.parse(endpoint.provider)
    # Under a provider's name, this profile's own address would get the other profiles' calls.
    return AccountAddress.parse("custom", endpoint.url)


def files_holding(profile: Profile, secrets: Sequence[str]) -> list[str]:
    """List the files in a profile's data that hold a secret, such as a backup of .env or a conversation.

    Files over 64 MiB are not searched.
    """
    found = []
    for entry in untrusted.walk(profile.data_dir) if secrets else ():
        if entry.is_file and entry.stat.st_size <= _MAX_SEARCHED_BYTES:
            with suppress(OSError), entry.open() as file:
                content = file.read(_MAX_SEARCHED_BYTES)
                if any(secret.encode() in content for secret in secrets):
                    found.append(entry.path)
    return found


def _cooldowns(store: Store) -> dict[str, tuple[str, str | None]]:
    """Return why and until when the relay avoids a key, by the key's id."""
    with suppress(OSError, ValueError):
        states = json.loads((ledger_dir(store) / KEY_STATES).read_bytes())["keys"]
        return {
            key: (state["why"], datetime.fromtimestamp(state["until"], UTC).isoformat(timespec="seconds"))
            for key, state in states.items()
            if state["until"] > time.time()
        }
    return {}
