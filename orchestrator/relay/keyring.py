"""The relay's folders, and the file of real keys. No agent's container mounts any of them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from pydantic import Field

from orchestrator.agent.account import OFFICIAL_URLS, Endpoint, SecondaryModel, endpoint_of, same_url
from orchestrator.agent.config import AgentConfig
from orchestrator.agent.secondary import secondary_models
from orchestrator.agent.secrets import is_secret, secrets_of
from orchestrator.digest import short_digest
from orchestrator.files.atomic import make_private_folder, write_file
from orchestrator.files.schema import Model, load_json
from orchestrator.store.store import Store


class StoredKey(Model):
    id: str
    secret: str = Field(repr=False)


class Account(Model):
    """The interchangeable keys for one address."""

    provider: str
    base_url: str
    keys: tuple[StoredKey, ...]

    def with_keys(self, secrets: Sequence[str], *, first: bool = False) -> "Account":
        """Return the account with these keys after its own, or `first`. A known key is not added twice."""
        added = [StoredKey(id=key_id(secret), secret=secret) for secret in secrets]
        in_order = (*added, *self.keys) if first else (*self.keys, *added)
        return self.model_copy(update={"keys": tuple(dict.fromkeys(in_order))})


class Keyring(Model):
    """The content of keys.json."""

    format: int = 1
    accounts: tuple[Account, ...] = ()

    def secrets(self) -> list[str]:
        """Return the keys to keep out of what is shown or shared. A local server's dummy key is not one."""
        return [key.secret for account in self.accounts for key in account.keys if is_secret(key.secret)]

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


def route_of(store: Store, agent_config: AgentConfig) -> Route | None:
    """Return the route to the agent's main model, or None if the relay has no key for it."""
    return route_with(load_keyring(store), agent_config)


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
