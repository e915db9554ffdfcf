"""Finds a profile's fallback and auxiliary models, with their endpoints and keys."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import yaml

from orchestrator.agent import layout
from orchestrator.agent.account import (
    Endpoint,
    SecondaryModel,
    auth_without_model_keys,
    endpoint_of,
    model_keys,
    provider_name,
    same_url,
    without_model_keys,
)
from orchestrator.agent.auth import read_json
from orchestrator.agent.config import AgentConfig
from orchestrator.agent.configfile import Key, lookup
from orchestrator.agent.providers import entries, named_entry, variables_of
from orchestrator.agent.registry import canonical

FALLBACKS = ("fallback_model", "fallback_providers")
KEY_FIELDS = ("api_key", "key_env", "api_key_env")


def secondary_models(agent_config: AgentConfig, main: Endpoint) -> list[SecondaryModel]:
    """List the fallback and auxiliary models that name a provider or an address. Others follow `main`."""
    return [
        SecondaryModel(key, block, _endpoint(agent_config, block, main))
        for key, block in _blocks(agent_config)
        if block.get("base_url") or _provider(block) not in ("", "auto", "main")
    ]


def is_at(agent_config: AgentConfig, block: dict[str, Any], url: str) -> bool:
    """Return whether a job or a secondary model uses the main model's account, which is at `url`."""
    if named := agent_config.expanded(block.get("base_url")):
        return same_url(named, url)
    provider = _provider(block)
    return bool(provider) and provider_name(agent_config) in (provider, canonical(provider))


def secondary_keys(agent_config: AgentConfig, model: SecondaryModel) -> list[str]:
    """Return the real keys that the agent sends to a secondary model's endpoint."""
    if not _names_a_key(model):
        return model_keys(view) if (view := _with_providers_keys(agent_config, model)) else []
    named = (agent_config.env.get(name, "") for name in variables_of(agent_config, model.fields))
    found = [agent_config.expanded(model.fields.get("api_key")), *named]
    return [key for key in found if key and not key.startswith("${")]


def without_keys(agent_config: AgentConfig, moved: Sequence[SecondaryModel] = ()) -> AgentConfig:
    """Return the settings without the main and the `moved` models' keys, in any file that holds them."""
    edited = reduce(without_secondary_keys, moved, without_model_keys(agent_config))
    auth = _auth_without_keys(agent_config, moved)
    return replace(edited, auth_text=auth) if auth else edited


def without_secondary_keys(agent_config: AgentConfig, model: SecondaryModel) -> AgentConfig:
    """Return the settings with a secondary model's keys removed from .env and config.yaml."""
    if _names_a_key(model):
        variables = dict.fromkeys(variables_of(agent_config, model.fields))
        return agent_config.edited(variables, {(*model.key, "api_key"): None})
    if (view := _with_providers_keys(agent_config, model)) is None:
        return agent_config
    gone = view.env.keys() - without_model_keys(view).env.keys()
    entry = named_entry(view)
    return agent_config.edited(dict.fromkeys(gone), {(*entry.key, "api_key"): None} if entry else None)


def _auth_without_keys(agent_config: AgentConfig, moved: Iterable[SecondaryModel]) -> str | None:
    """Return the text of auth.json without the main and the `moved` models' keys, or None if it has none."""
    views = (_with_providers_keys(agent_config, model) for model in moved if not _names_a_key(model))
    auth, text = read_json(agent_config, layout.AUTH), None
    for view in filter(None, (agent_config, *views)):
        text = auth_without_model_keys(view, json.loads(text) if text else auth) or text
    return text


def _names_a_key(model: SecondaryModel) -> bool:
    return any(map(model.fields.get, KEY_FIELDS))


def _blocks(agent_config: AgentConfig) -> Iterator[tuple[Key, dict[str, Any]]]:
    tasks = agent_config.config.get("auxiliary")
    keys: list[Key] = [(name,) for name in FALLBACKS]
    for task in tasks if isinstance(tasks, dict) else ():
        if str(task).isidentifier():
            keys += [("auxiliary", task), ("auxiliary", task, "fallback_chain")]
    for key in keys:
        if isinstance(found := lookup(agent_config.config, *key), dict):
            yield key, found
        elif isinstance(found, list):
            yield from (((*key, str(at)), one) for at, one in enumerate(found) if isinstance(one, dict))


def _provider(block: dict[str, Any]) -> str:
    return str(block.get("provider") or "").strip().lower()


def _endpoint(agent_config: AgentConfig, block: dict[str, Any], main: Endpoint) -> Endpoint | None:
    if is_at(agent_config, block, main.url):
        return main
    # Without a model, the agent picks one by the provider's name, which the relay would hide.
    endpoint = endpoint_of(_as_main(agent_config, block)) if block.get("model") else None
    return endpoint if endpoint and (endpoint.url or endpoint.provider != "custom") else None


def _as_main(agent_config: AgentConfig, block: dict[str, Any]) -> AgentConfig:
    """Return the settings as they would be if this block were the main model's."""
    config = {entry.key[0]: agent_config.config[entry.key[0]] for entry in entries(agent_config)}
    url = agent_config.expanded(block.get("base_url"))
    config["model"] = {
        "provider": _provider(block) or "custom",
        "base_url": url,
        "api_mode": block.get("api_mode"),
    }
    overrides = [name for name in agent_config.env if url and name.endswith("_BASE_URL")]
    return replace(agent_config, config_text=yaml.safe_dump(config)).edited(dict.fromkeys(overrides))


def _with_providers_keys(agent_config: AgentConfig, model: SecondaryModel) -> AgentConfig | None:
    """Return `_as_main` for a block that takes its provider's keys. One with its own address takes none."""
    view = _as_main(agent_config, model.fields)
    is_bare = provider_name(view) == "custom" and not named_entry(view)
    return None if is_bare or model.fields.get("base_url") else view
