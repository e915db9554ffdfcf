"""Tells from a profile's settings whether its agent could answer at all. A gateway runs happily without."""

from orchestrator.agent.account import OFFICIAL_URLS, endpoint_of, model_keys
from orchestrator.agent.auth import login_provider
from orchestrator.agent.providers import (
    NO_PROVIDER,
    lacks_provider,
    missing_key,
    model_name,
    provider_fix,
    provider_with_key,
)
from orchestrator.errors import command
from orchestrator.relay.keyring import route_of
from orchestrator.relay.keys import lacking_key
from orchestrator.store.profile import Profile
from orchestrator.store.store import Store


def why_no_answer(store: Store, profile: Profile) -> str | None:
    """Say that a profile lacks a model, an address or a key, with the command that mends it."""
    name, agent_config = profile.name, profile.agent_config
    if not model_name(agent_config):
        return f"it has no model; set one: {command(f'profile set {name} --model MODEL --api-key-stdin')}"
    if lacks_provider(agent_config):
        return f"{NO_PROVIDER}; say so: {provider_fix(name)}"
    if login_provider(agent_config) or not (endpoint := endpoint_of(agent_config)):
        return None
    if endpoint.provider == "custom" and not endpoint.url:
        return f"its model has no address; set one: {command(f'profile set {name} --base-url URL')}"
    if model_keys(agent_config) or route_of(store, profile):
        return None
    takes_a_key = endpoint.url in OFFICIAL_URLS.values() and not provider_with_key(agent_config)
    if (variable := missing_key(agent_config)) or takes_a_key or lacking_key(store, profile):
        return (
            f"it has no {variable or 'model key'}; set it: {command(f'profile set {name} --api-key-stdin')}"
        )
    return None
