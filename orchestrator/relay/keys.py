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
    model_url,
    same_url,
)
from orchestrator.agent.auth import login_provider
from orchestrator.agent.config import AgentConfig
from orchestrator.agent.providers import ModelChoice, check_is_a_base, is_plain_url, with_model
from orchestrator.agent.secondary import secondary_keys, secondary_models
from orchestrator.agent.secrets import secrets_of
from orchestrator.engines.kubernetes.cluster import no_sidecars
from orchestrator.errors import Conflict, NotFound, UsageError, command, did_you_mean
from orchestrator.files import untrusted
from orchestrator.relay.keyring import (
    Account,
    Keyring,
    ledger_dir,
    load_keyring,
    route_of,
    route_with,
    save_keyring,
    without,
)
from orchestrator.relay.ledger import KEY_STATES
from orchestrator.relay.own_keys import Holding
from orchestrator.runtime import Runtime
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
    shared: bool
    """Whether it serves every profile at its address, or only those that it was given to."""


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
    store: Store, runtime: Runtime, provider: str, url: str, secrets: Sequence[str], *, first: bool = False
) -> None:
    """Add keys to the account at an address, which is created if need be. With `first`, they lead it."""
    if runtime.is_remote:
        raise no_sidecars()
    with store.locked():
        accounts = list((keyring := load_keyring(store)).accounts)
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
        changed = tuple(grown if one is account else one for one in accounts)
        save_keyring(store, keyring.model_copy(update={"accounts": changed}))


def remove_keys(store: Store, removed: Sequence[KeyInfo]) -> None:
    """Remove keys, and each account that is left without one."""

    def remaining(accounts: Sequence[Account]) -> tuple[Account, ...]:
        gone = ({key.id for key in removed if key.base_url == one.base_url} for one in accounts)
        return tuple(left for one, ids in zip(accounts, gone, strict=True) for left in without([one], ids))

    with store.locked():
        keyring = load_keyring(store)
        save_keyring(store, Keyring(accounts=remaining(keyring.accounts), kept=remaining(keyring.kept)))


def list_keys(store: Store) -> list[KeyInfo]:
    """Describe each key, with its state and the profiles that use it."""
    keyring, cooldowns = load_keyring(store), _cooldowns(store)
    accounts = {
        (account.base_url, key): account
        for account in (*keyring.kept, *keyring.accounts)
        for key in account.keys
    }
    used = store.survey(lambda profile: _keys_used(keyring, profile)) if accounts else {}
    secrets = store.survey(lambda profile: secrets_of(profile.agent_config)) if accounts else {}
    return [
        KeyInfo(
            key.id,
            account.provider,
            url,
            *cooldowns.get(key.id, ("ready", None)),
            used_by=[name for name, keys in used.items() if key.id in keys],
            held_by=[name for name, own in secrets.items() if key.secret in own],
            shared=any(account is one for one in keyring.accounts),
        )
        for (url, key), account in accounts.items()
    ]


def lacking_key(store: Store, profile: Profile) -> str | None:
    """Name the model key that another relay kept for a profile, if this one has none for it."""
    key, url = next(iter(profile.config.relay_keys), None), model_url(profile.agent_config)
    if not (key and url) or load_keyring(store).kept_for([key]).accounts:
        return None
    if route_of(store, profile) or model_keys(profile.agent_config):
        return None
    return (
        f"'{profile.name}' lacks its model key ({key}, for {url}), which the relay here does not have. "
        f"Give it: {command(f'profile set {profile.name} --api-key-stdin')}"
    )


def with_key_put_back(store: Store, profile: Profile) -> AgentConfig:
    """Return a profile's settings with the key that the relay keeps for it alone, as a plain agent needs."""
    kept = Holding(load_keyring(store), profile.config, profile.agent_config).kept
    return with_model(profile.agent_config, ModelChoice(api_key=kept[0])) if kept else profile.agent_config


def destination_for(store: Store, name: str, agent_config: AgentConfig) -> AccountAddress:
    """Return the account that `keys move` puts a profile's keys in: the one at its address, or a new one."""
    keyring = load_keyring(store)
    if route := route_with(keyring, agent_config) or route_of(store, store.profile(name)):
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
    account = Account.at(endpoint)
    return AccountAddress.parse(account.provider, account.base_url)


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


def _keys_used(keyring: Keyring, profile: Profile) -> set[str]:
    route = route_with(keyring.seen_by(profile.config.relay_keys), profile.agent_config)
    accounts = (route.account, *route.secondary_accounts.values()) if route else ()
    return {key.id for account in accounts for key in account.keys}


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
