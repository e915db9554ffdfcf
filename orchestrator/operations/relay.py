"""The use cases of the relay and the network: keys, budgets and the egress log."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

from orchestrator.agent.account import model_keys, same_url
from orchestrator.agent.providers import model_name
from orchestrator.agent.secondary import without_keys
from orchestrator.engines.protocol import EngineUnavailable
from orchestrator.errors import HermesError, NotFound, command
from orchestrator.gateways import lifecycle
from orchestrator.gateways.plan import network_settings
from orchestrator.gateways.sidecars import blocked_requests
from orchestrator.gateways.up_down import stop_relay_if_no_run
from orchestrator.images.build import helper_image
from orchestrator.machine import Machine
from orchestrator.profiles.edit import save
from orchestrator.relay import keys, usage, virtual_keys
from orchestrator.relay.budgets import Limits, Standing
from orchestrator.relay.container import await_relay, ensure_relay
from orchestrator.relay.keyring import key_id, load_keyring, route_of
from orchestrator.relay.keys import AccountAddress, KeyInfo
from orchestrator.relay.outbound import publish_outbound
from orchestrator.relay.standings import standings
from orchestrator.store.profile import Profile
from orchestrator.store.selection import Selection, attempt_each
from orchestrator.store.settings import PRESETS
from orchestrator.store.store import Store, choose_profile

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class KeyAdded:
    id: str
    used_by: tuple[Profile, ...]
    is_only_key: bool
    """Whether its account has no other key. If so it is used from a profile's next start, else at once."""


@dataclass(frozen=True, kw_only=True)
class KeysMoved:
    profile: Profile
    ids: tuple[str, ...]
    """Empty if the profile had no key of its own left."""
    base_urls: tuple[str, ...]
    copies: tuple[str, ...]
    """Files in its data directory that still hold one of the keys."""


@dataclass(frozen=True, kw_only=True)
class Revocation:
    name: str
    had_key: bool


@dataclass(frozen=True, kw_only=True)
class Budgets:
    name: str
    standings: tuple[Standing, ...]


@dataclass(frozen=True, kw_only=True)
class BlockedRequest:
    time: str
    host: str


@dataclass(frozen=True, kw_only=True)
class EgressLog:
    name: str
    blocked: tuple[BlockedRequest, ...]
    unlogged_mode: str | None
    """Why the log is empty: "internet", "open" or "none", since only an allow-list keeps one."""


def add_key(machine: Machine, address: AccountAddress, secret: str) -> KeyAdded:
    """Give the relay a key, start the relay if possible, and say which profiles use the key."""
    store = machine.store
    keys.add_keys(machine, address.provider, address.base_url, [secret])
    account = [key for key in keys.list_keys(store) if same_url(key.base_url, address.base_url)]
    users = tuple(map(store.profile, next(key for key in account if key.id == key_id(secret)).used_by))
    if not users and store.names():
        log.warning("no profile has its model at that address, so none uses this key yet")
    for name in (profile.name for profile in users if model_keys(profile.agent_config)):
        log.warning("'%s' still holds a key of its own. Move it: %s", name, command(f"keys move {name}"))
    _start_or_stop_relay(machine)
    return KeyAdded(id=key_id(secret), used_by=users, is_only_key=len(account) == 1)


def list_keys(machine: Machine) -> list[KeyInfo]:
    """Describe the relay's keys, without their values."""
    return keys.list_keys(machine.store)


def remove_keys(machine: Machine, wanted: str, confirm: Callable[[str], None]) -> list[KeyInfo]:
    """Remove the key with that id, or all keys of that provider, once the user agrees. Return them."""
    listed = keys.list_keys(machine.store)
    removed = [key for key in listed if wanted in (key.id, key.provider)]
    if not removed:
        raise NotFound("the relay has no such key or provider", fix=f"See their ids: {command('keys list')}")
    still_served = {name for key in listed if key not in removed for name in key.used_by}
    if unserved := sorted({name for key in removed for name in key.used_by} - still_served):
        names, add = ", ".join(map(repr, unserved)), command("keys add PROVIDER")
        log.warning("the relay will have no key for %s\n  To give it another: %s", names, add)
    confirm(f"Remove {', '.join(key.id for key in removed)} from the relay? It keeps no copy.")
    keys.remove_keys(machine.store, removed)
    if holders := sorted({name for key in removed for name in key.held_by}):
        log.warning("these profiles still hold it themselves: %s", ", ".join(holders))
    _start_or_stop_relay(machine)
    return removed


def move_keys(machine: Machine, selection: Selection) -> Iterator[tuple[str, KeysMoved | HermesError]]:
    """Move each profile's model keys into the relay, and yield its outcome. Then start the relay."""
    yield from attempt_each(selection.resolve(machine.store), lambda name: _move_keys_of(machine, name))
    _start_or_stop_relay(machine)


def revoke_key(machine: Machine, name: str | None) -> Revocation:
    """Revoke a profile's virtual key. If the profile is meant to run, restart it with a new one."""
    profile = choose_profile(machine.store, name)
    had_key = virtual_keys.revoke_profile(machine.store, profile.name)
    if had_key and profile.wanted_marker.exists():
        try:
            lifecycle.up(machine, profile.name, restart=True)
        except HermesError as error:
            raise error.within("the key is revoked, but the restart failed") from None
    return Revocation(name=profile.name, had_key=had_key)


def show_budgets(machine: Machine, name: str | None) -> Budgets:
    """Return how much of its daily and monthly budgets a profile has spent."""
    profile = choose_profile(machine.store, name)
    return Budgets(name=profile.name, standings=tuple(standings(machine.store, profile)))


def set_budgets(machine: Machine, name: str | None, changes: Limits) -> Budgets:
    """Change a profile's "daily" or "monthly" budget from its next model call on. None removes one."""
    store = machine.store
    with store.locked():
        before = choose_profile(store, name)
        _require_enforceable(store, before, changes)
        settings = {f"budget.{period}": limit for period, limit in changes.items()}
        profile = save(store, before, profile_config=settings)
        virtual_keys.publish_budget(store, profile)
    if (
        profile.config.budget.is_set
        and profile.wanted_marker.exists()
        and not virtual_keys.runs_on_relay(before)
    ):
        restart = command(f"restart {profile.name}")
        log.warning("'%s' is not held to it until it restarts: %s", profile.name, restart)
    return show_budgets(machine, profile.name)


def apply_budgets(
    machine: Machine, selection: Selection, changes: Limits
) -> Iterator[tuple[str, Budgets | HermesError]]:
    """Make the changes, if any, to each profile's budgets, and yield its outcome."""
    return attempt_each(
        selection.resolve(machine.store),
        lambda name: set_budgets(machine, name, changes) if changes else show_budgets(machine, name),
    )


def read_egress_log(machine: Machine, name: str | None) -> EgressLog:
    """Return the requests that the allow-list refused to a profile and its subagents, oldest first."""
    profile = choose_profile(machine.store, name)
    try:
        blocked = blocked_requests(machine.runtime, profile)
    except EngineUnavailable as error:
        log.warning("what a running proxy has refused is missing: %s", error.what)
        blocked = blocked_requests(machine.runtime, profile, live=False)
    return EgressLog(
        name=profile.name,
        blocked=tuple(BlockedRequest(time=one["time"], host=one["host"]) for one in blocked),
        unlogged_mode=None if blocked else _unlogged_mode(machine, profile),
    )


def list_egress_presets() -> Mapping[str, tuple[str, ...]]:
    """Return the hosts that each preset stands for."""
    return PRESETS


def _move_keys_of(machine: Machine, name: str) -> KeysMoved:
    """Move one profile's keys. The relay gets them before the profile loses them, so a crash loses none."""
    store = machine.store
    with store.locked():
        profile = store.profile(name)
        agent_config = profile.agent_config.checked()
        secrets, address = model_keys(agent_config), keys.destination_for(store, name, agent_config)
        if secrets:
            keys.add_keys(machine, address.provider, address.base_url, secrets)
        urls = [address.base_url] if secrets else []
        for _, account, more in (moves := list(keys.secondary_moves(store, agent_config))):
            keys.add_keys(machine, account.provider, account.base_url, more)
            secrets += [secret for secret in more if secret not in secrets]
            urls.append(account.base_url)
        save(store, profile, without_keys(agent_config, [model for model, _, _ in moves]))
    return KeysMoved(
        profile=store.profile(name),
        ids=tuple(map(key_id, secrets)),
        base_urls=tuple(dict.fromkeys(urls)),
        copies=tuple(keys.files_holding(profile, secrets)),
    )


def _start_or_stop_relay(machine: Machine) -> None:
    """Stop the relay if it has no key, or else start it. Without an engine or its image, `up` does that."""
    publish_outbound(machine.store)
    try:
        with suppress(EngineUnavailable):
            if not load_keyring(machine.store).has_keys:
                stop_relay_if_no_run(machine)
            elif machine.runtime.engine.image(helper_image()):
                ensure_relay(machine)
                await_relay(machine)
    except HermesError as error:
        raise error.within("the change to the keys is saved, but a later step failed") from None


def _require_enforceable(store: Store, profile: Profile, limits: Limits) -> None:
    route, model = route_of(store, profile), model_name(profile.agent_config)
    if not any(limits.values()):
        return
    if route is None:
        raise virtual_keys.not_relayed(profile.name, "would have a budget")
    virtual_keys.require_relayed_fallbacks(profile, route)
    if model and any(isinstance(limit, str) for limit in limits.values()):
        usage.require_price(store, route.account, model)


def _unlogged_mode(machine: Machine, profile: Profile) -> str | None:
    with suppress(HermesError):  # the log can be read while the settings are broken
        if not (network := network_settings(machine.settings, profile)).is_allow_list:
            return "internet" if network.is_internet else str(network.egress)
    return None
