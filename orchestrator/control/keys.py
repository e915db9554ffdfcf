"""Adds, removes, moves and revokes model keys, and then starts or stops what uses them."""

import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from orchestrator.agent.account import model_keys, same_url
from orchestrator.agent.secondary import without_keys
from orchestrator.control.up_down import stop_relay_if_no_run
from orchestrator.engines.protocol import EngineUnavailable
from orchestrator.errors import HermesError, NotFound, command
from orchestrator.gateways import lifecycle
from orchestrator.images.build import helper_image
from orchestrator.profiles.change import change_profile
from orchestrator.relay import keys, virtual_keys
from orchestrator.relay.container import await_relay, ensure_relay
from orchestrator.relay.keyring import key_id, load_keyring
from orchestrator.relay.keys import AccountAddress, KeyInfo
from orchestrator.relay.outbound import publish_outbound
from orchestrator.runtime import Runtime
from orchestrator.store.profile import Profile
from orchestrator.store.selection import Selection, for_each_profile
from orchestrator.store.store import Store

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


def add_key(store: Store, runtime: Runtime, address: AccountAddress, secret: str) -> KeyAdded:
    """Give the relay a key, start the relay if possible, and say which profiles use the key."""
    keys.add_keys(store, runtime, address.provider, address.base_url, [secret])
    account = [key for key in keys.list_keys(store) if same_url(key.base_url, address.base_url)]
    users = tuple(map(store.profile, next(key for key in account if key.id == key_id(secret)).used_by))
    if not users and store.names():
        log.warning("no profile has its model at that address, so none uses this key yet")
    for name in (profile.name for profile in users if model_keys(profile.agent_config)):
        log.warning("'%s' still holds a key of its own. Move it: %s", name, command(f"keys move {name}"))
    _start_or_stop_relay(store, runtime)
    return KeyAdded(id=key_id(secret), used_by=users, is_only_key=len(account) == 1)


def remove_keys(store: Store, runtime: Runtime, wanted: str, confirm: Callable[[str], None]) -> list[KeyInfo]:
    """Remove the key with that id, or all keys of that provider, once the user agrees. Return them."""
    listed = keys.list_keys(store)
    removed = [key for key in listed if wanted in (key.id, key.provider)]
    if not removed:
        raise NotFound("the relay has no such key or provider", fix=f"See their ids: {command('keys list')}")
    still_served = {name for key in listed if key not in removed for name in key.used_by}
    if unserved := sorted({name for key in removed for name in key.used_by} - still_served):
        names, add = ", ".join(map(repr, unserved)), command("keys add PROVIDER")
        log.warning("the relay will have no key for %s\n  To give it another: %s", names, add)
    confirm(f"Remove {', '.join(key.id for key in removed)} from the relay? It keeps no copy.")
    keys.remove_keys(store, removed)
    if holders := sorted({name for key in removed for name in key.held_by}):
        log.warning("these profiles still hold it themselves: %s", ", ".join(holders))
    _start_or_stop_relay(store, runtime)
    return removed


def move_keys(
    store: Store, runtime: Runtime, selection: Selection
) -> Iterator[tuple[str, KeysMoved | HermesError]]:
    """Move each profile's model keys into the relay, and yield its outcome. Then start the relay."""
    yield from for_each_profile(selection.resolve(store), lambda name: _move_keys_of(store, runtime, name))
    _start_or_stop_relay(store, runtime)


def revoke_key(store: Store, runtime: Runtime, profile: Profile) -> bool:
    """Revoke a profile's virtual key, and return whether it had one. One that is up restarts with another."""
    had_key = virtual_keys.revoke_profile(store, profile.name)
    if had_key and profile.wanted_marker.exists():
        try:
            lifecycle.up(store, runtime, profile.name, restart=True)
        except HermesError as error:
            raise error.within("the key is revoked, but the restart failed") from None
    return had_key


def _move_keys_of(store: Store, runtime: Runtime, name: str) -> KeysMoved:
    """Move one profile's keys. The relay gets them before the profile loses them, so a crash loses none."""
    with store.locked():
        profile = store.profile(name)
        agent_config = profile.agent_config.checked()
        secrets, address = model_keys(agent_config), keys.destination_for(store, name, agent_config)
        if secrets:
            keys.add_keys(store, runtime, address.provider, address.base_url, secrets)
        urls = [address.base_url] if secrets else []
        for _, account, more in (moves := list(keys.secondary_moves(store, agent_config))):
            keys.add_keys(store, runtime, account.provider, account.base_url, more)
            secrets += [secret for secret in more if secret not in secrets]
            urls.append(account.base_url)
        without = without_keys(agent_config, [model for model, _, _ in moves])
        change_profile(store, runtime, name, lambda draft: draft.with_agent(without))
    return KeysMoved(
        profile=store.profile(name),
        ids=tuple(map(key_id, secrets)),
        base_urls=tuple(dict.fromkeys(urls)),
        copies=tuple(keys.files_holding(profile, secrets)),
    )


def _start_or_stop_relay(store: Store, runtime: Runtime) -> None:
    """Stop the relay if it has no key, or else start it. Without an engine or its image, `up` does that."""
    publish_outbound(store)
    try:
        with suppress(EngineUnavailable):
            if not load_keyring(store).has_keys:
                stop_relay_if_no_run(store, runtime)
            elif runtime.engine.image(helper_image()):
                ensure_relay(store, runtime)
                await_relay(store, runtime)
    except HermesError as error:
        raise error.within("the change to the keys is saved, but a later step failed") from None
