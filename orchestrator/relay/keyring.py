"""The relay's folders, and the file of real keys. No agent's container mounts any of them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from pydantic import Field

from orchestrator.agent.account import OFFICIAL_URLS, Endpoint, SecondaryModel, endpoint_of, same_url
from orchestrator.agent.config import AgentConfig
from orchestrator.agent.secondary import secondary_models
from orchestrator.agent.secrets import is_secret, secrets_of
from orchestrator.digest import short_digest
from orchestrator.files.atomic import make_private_folder, write_file
from orchestrator.files.schema import Model, load_json
from orchestrator.store.profile import Profile
from orchestrator.store.store import Store


class StoredKey(Model):
    id: str
    secret: str = Field(repr=False)


class Account(Model):
    """The interchangeable keys for one address."""

    provider: str
    base_url: str
    keys: tuple[StoredKey, ...]

    @classmethod
    def at(cls, endpoint: Endpoint) -> Self:
        """Return an account with no key. Only a provider's own address goes under its name."""
        is_official = same_url(endpoint.url, OFFICIAL_URLS.get(endpoint.provider, ""))
        url = OFFICIAL_URLS[endpoint.provider] if is_official else endpoint.url.rstrip("/")
        return cls(provider=endpoint.provider if is_official else "custom", base_url=url, keys=())

    def with_keys(self, secrets: Sequence[str], *, first: bool = False) -> Self:
        """Return the account with these keys after its own, or `first`. A known key is not added twice."""
        added = [StoredKey(id=key_id(secret), secret=secret) for secret in secrets]
        in_order = (*added, *self.keys) if first else (*self.keys, *added)
        return self.model_copy(update={"keys": tuple(dict.fromkeys(in_order))})


class LentAccount(Account):
    """Keys that stay in a profile's own files. The relay has them only while a subagent works."""

    is_public_only: bool = False
    """Whether the relay must refuse the address if its name leads to a private one."""


class Keyring(Model):
    """The content of keys.json."""

    format: int = 1
    accounts: tuple[Account, ...] = ()
    """These serve every profile whose model is at their address."""
    kept: tuple[Account, ...] = ()
    """Each of these keys serves only the profiles that list its id."""

    @property
    def has_keys(self) -> bool:
        return bool(self.accounts or self.kept)

    def keeping(self, account: Account) -> "Keyring":
        """Return the keyring with an account's keys among the kept ones."""
        old = next((one for one in self.kept if one.base_url == account.base_url), None)
        new = (old or account).with_keys([key.secret for key in account.keys])
        return (
            self
            if new == old
            else self.model_copy(update={"kept": (*(one for one in self.kept if one is not old), new)})
        )

    def kept_for(self, ids: Sequence[str]) -> "Keyring":
        """Return a keyring whose accounts have just the kept keys with these ids, in this order."""
        accounts = []
        for account in self.kept if ids else ():
            by_id = {key.id: key for key in account.keys}
            if keys := tuple(by_id[one] for one in ids if one in by_id):
                accounts.append(account.model_copy(update={"keys": keys}))
        return Keyring(accounts=tuple(accounts))

    def seen_by(self, ids: Sequence[str]) -> "Keyring":
        """Return the accounts that serve a profile. At one address, its own keys come before those of all."""
        own = (
            account.with_keys(
                [
                    key.secret
                    for one in self.accounts
                    if same_url(one.base_url, account.base_url)
                    for key in one.keys
                ]
            )
            for account in self.kept_for(ids).accounts
        )
        return Keyring(accounts=(*own, *self.accounts))

    def secrets(self) -> list[str]:
        """Return the keys to keep out of what is shown or shared. A local server's dummy key is not one."""
        keys = (key for account in (*self.accounts, *self.kept) for key in account.keys)
        return [key.secret for key in keys if is_secret(key.secret)]

    def serving(self, endpoint: Endpoint) -> Account | None:
        """Return the account at the endpoint's URL, or for an official URL, one of that provider."""
        exact = [one for one in self.accounts if same_url(one.base_url, endpoint.url)]
        is_usual = same_url(endpoint.url, OFFICIAL_URLS.get(endpoint.provider, ""))
        named = [one for one in self.accounts if is_usual and one.provider == endpoint.provider]
        return next(iter(exact or named), None)


@dataclass(frozen=True)
class Route:
    """A profile's model endpoint, and the relay's account that serves it."""

    endpoint: Endpoint
    account: Account
    secondary_accounts: dict[str, Account] = field(default_factory=dict)
    """The accounts of the fallback and auxiliary models, by the `path_of` their endpoints."""
    unserved: tuple[SecondaryModel, ...] = ()
    """The fallback and auxiliary models that the agent calls directly."""


def without(accounts: Sequence[Account], ids: Collection[str]) -> tuple[Account, ...]:
    """Return accounts without some keys, and without each account that is left with none."""
    return tuple(
        account.model_copy(update={"keys": keys})
        for account in accounts
        if (keys := tuple(key for key in account.keys if key.id not in ids))
    )


def path_of(endpoint: Endpoint) -> str:
    """Return the part of the relay's URL that selects a secondary model's account."""
    return short_digest(f"{endpoint.provider} {endpoint.url}", 8)


def config_dir(store: Store) -> Path:
    """Return the folder that the host writes and the relay reads."""
    return store.root / "relay" / "config"


def ledger_dir(store: Store) -> Path:
    """Return the folder that the relay writes and the host reads."""
    return store.root / "relay" / "ledger"


def prices_file(store: Store) -> Path:
    return config_dir(store) / "prices.json"


def key_id(secret: str) -> str:
    """Return a short hash that names a key without revealing it."""
    return short_digest(secret, 8)


def load_keyring(store: Store) -> Keyring:
    path = config_dir(store) / "keys.json"
    return load_json(Keyring, path, "Remove it, and add the keys again.") if path.exists() else Keyring()


def save_keyring(store: Store, keyring: Keyring) -> None:
    """Write keys.json. The caller holds the store's lock."""
    write_file(make_private_folder(config_dir(store)) / "keys.json", keyring.model_dump_json(indent=1))


def known_secrets(keyring: Keyring, agent_config: AgentConfig) -> list[str]:
    """Return a profile's secrets and the relay's keys. A key that has moved may linger in its files."""
    return [*secrets_of(agent_config), *keyring.secrets()]


def keyring_of(store: Store, profile: Profile) -> Keyring:
    """Return the accounts that serve a profile."""
    keyring = load_keyring(store)
    return keyring.seen_by(profile.config.relay_keys) if keyring.kept else keyring


def route_of(store: Store, profile: Profile) -> Route | None:
    """Return the route to a profile's main model, or None if the relay has no key for it."""
    return route_with(keyring_of(store, profile), profile.agent_config)


def route_with(keyring: Keyring, agent_config: AgentConfig) -> Route | None:
    """Return the route that these keys would give. They need not be saved yet."""
    endpoint = endpoint_of(agent_config) if keyring.accounts else None
    account = keyring.serving(endpoint) if endpoint else None
    if not (endpoint and account):
        return None
    served, unserved, accounts = [], [], {}
    for model in secondary_models(agent_config, endpoint):
        if model.endpoint and (other := keyring.serving(model.endpoint)):
            served.append(model)
            accounts[path_of(model.endpoint)] = other
        else:
            unserved.append(model)
    endpoint = replace(endpoint, secondaries=tuple(served))
    return Route(endpoint, account, accounts, tuple(unserved))
