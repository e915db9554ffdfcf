"""Finds the endpoint of a profile's main model, and the keys that the agent sends to it."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

from orchestrator.agent import layout
from orchestrator.agent.auth import login_provider, read_json
from orchestrator.agent.config import AgentConfig
from orchestrator.agent.configfile import Key, lookup
from orchestrator.agent.providers import (
    API_KEY_FIELDS,
    PROVIDERS,
    Entry,
    base_url,
    entries,
    guess_provider,
    model_name,
    named_entry,
    named_provider,
    provider_with_key,
    variables_of,
)
from orchestrator.agent.registry import built_in, dedicated_key_variables

OFFICIAL_URLS = {
    "openai": "https://api.openai.com/v1",
    "anthropic": "https://api.anthropic.com",
    "openrouter": "https://openrouter.ai/api/v1",
}
API_MODES = {"openai": "codex_responses", "anthropic": "anthropic_messages"}
_URL_KEYS = ("api", "url", "base_url", "baseUrl")


@dataclass(frozen=True)
class Endpoint:
    provider: str
    url: str
    """Empty for a provider whose address only the agent knows."""
    api_mode: str
    has_own_access: bool = False
    """Whether the user has set how the key is sent, or which certificates to trust."""
    secondaries: tuple["SecondaryModel", ...] = ()
    """For a main model on the relay, the fallback and auxiliary models that go there with it."""


@dataclass(frozen=True)
class SecondaryModel:
    """A fallback or an auxiliary model."""

    key: Key
    """Where config.yaml has it."""
    fields: dict[str, Any] = field(repr=False)
    endpoint: Endpoint | None
    """None if it uses a login, or its settings leave the address or the model to the agent."""


def same_url(one: str, other: str) -> bool:
    """Tell whether two base URLs are equal, apart from case and a trailing / or /v1."""
    return one.rstrip("/").removesuffix("/v1").lower() == other.rstrip("/").removesuffix("/v1").lower()


def endpoint_of(agent_config: AgentConfig) -> Endpoint | None:
    """Return the main model's endpoint, or None if its provider cannot be told or uses an OAuth login."""
    if login_provider(agent_config):
        return None
    provider, mode, entry = (
        _provider(agent_config),
        agent_config.setting("model", "api_mode"),
        _own_entry(agent_config).fields,
    )
    if named_entry(agent_config):
        provider, url, mode = (
            "custom",
            _text(agent_config, entry, *_URL_KEYS),
            _text(agent_config, entry, "api_mode", "apiMode", "transport"),
        )
    elif provider == "custom":
        url = base_url(agent_config)
    else:
        given = agent_config.env.get(url_variable(provider_name(agent_config)))
        url = given or agent_config.setting("model", "base_url")
    if not provider:
        return None
    url = url or OFFICIAL_URLS.get(provider, "")
    provider = next((name for name, known in OFFICIAL_URLS.items() if same_url(url, known)), provider)
    if re.search(r"/anthropic(/v1)?/?$", url):
        mode = mode or API_MODES["anthropic"]
    speaks_chat = provider == "openai" and not same_url(url, OFFICIAL_URLS[provider])
    mode = mode or (not speaks_chat and API_MODES.get(provider)) or "chat_completions"
    return Endpoint(provider, url, mode, _has_own_access(agent_config))


def model_url(agent_config: AgentConfig) -> str:
    """Return the main model's address without a user name or a query, which may be secrets, or ""."""
    url = endpoint.url if (endpoint := endpoint_of(agent_config)) else ""
    return re.sub(r"(?<=//)[^/]*@|[?#].*", "", url)


def provider_name(agent_config: AgentConfig) -> str:
    """Return the main model's provider, by the agent's name for it."""
    return PROVIDERS[provider].agent_name if (provider := _provider(agent_config)) in PROVIDERS else provider


def url_variable(provider: str) -> str:
    """Return the variable that gives a provider another address."""
    return built_in(provider).url_variable or f"{provider.upper().replace('-', '_')}_BASE_URL"


def model_keys(agent_config: AgentConfig) -> list[str]:
    """Return the real keys for the main model, from everywhere that the agent looks for one."""
    found = [
        *(agent_config.env.get(name, "") for name in _key_variables(agent_config)),
        *(_text(agent_config, block, *API_KEY_FIELDS) for block in _key_blocks(agent_config)),
        *(
            str(entry.get("access_token") or "")
            for entry in _pooled(agent_config, read_json(agent_config, layout.AUTH))
        ),
    ]
    return list(dict.fromkeys(key for key in found if key and not key.startswith("${")))


def without_model_keys(agent_config: AgentConfig) -> AgentConfig:
    """Return the settings with the main model's keys removed from .env and config.yaml."""
    config: dict[Key, object] = {("model", "api_key"): None}
    if (entry := _own_entry(agent_config)).fields:
        config |= {(*entry.key, name): None for name in API_KEY_FIELDS}
    return agent_config.edited(dict.fromkeys(_key_variables(agent_config)), config)


def auth_without_model_keys(agent_config: AgentConfig, auth: dict[str, Any]) -> str | None:
    """Return the text of auth.json without the main model's keys, or None if it has none."""
    if not (pooled_keys := _pooled(agent_config, auth)):
        return None
    pools = {
        name: [entry for entry in pool if entry not in pooled_keys] if isinstance(pool, list) else pool
        for name, pool in auth["credential_pool"].items()
    }
    return json.dumps({**auth, "credential_pool": pools}, indent=2)


def _provider(agent_config: AgentConfig) -> str:
    if not (named := named_provider(agent_config)):
        if url := base_url(agent_config):
            return "openrouter" if same_url(url, OFFICIAL_URLS["openrouter"]) else "custom"
        guess = guess_provider(model_name(agent_config))
        named = guess.agent_name if guess else provider_with_key(agent_config)
    return next((ours for ours, known in PROVIDERS.items() if known.agent_name == named), named)


def _own_entry(agent_config: AgentConfig) -> Entry:
    """Return the user-defined provider that the model names or points at, or an empty entry."""
    if entry := named_entry(agent_config):
        return entry
    for entry in entries(agent_config) if _provider(agent_config) == "custom" else ():
        if same_url(_text(agent_config, entry.fields, *_URL_KEYS), base_url(agent_config)):
            return entry
    return Entry((), [], {})


def _has_own_access(agent_config: AgentConfig) -> bool:
    blocks = _key_blocks(agent_config)
    variables = [name for block in blocks for name in variables_of(agent_config, block)]
    marks = [f"${{{name}}}" for name in (*variables, *_key_variables(agent_config))]
    for block in blocks:
        if lookup(block, "ssl_ca_cert") or lookup(block, "ssl_verify") not in (None, True):
            return True
        for headers in (lookup(block, "extra_headers"), lookup(block, "default_headers")):
            for name, value in headers.items() if isinstance(headers, dict) else ():
                if str(name).lower() == "authorization" or any(mark in str(value) for mark in marks):
                    return True
    return False


def _text(agent_config: AgentConfig, block: object, *keys: str) -> str:
    """Return the first of these keys that is set, with ${NAME} expanded."""
    return agent_config.expanded(next(filter(None, (lookup(block, key) for key in keys)), ""))


def _key_blocks(agent_config: AgentConfig) -> list[Any]:
    return [agent_config.config.get("model"), _own_entry(agent_config).fields]


def _key_variables(agent_config: AgentConfig) -> list[str]:
    provider = _provider(agent_config)
    names = [PROVIDERS[provider].key_variable if provider in PROVIDERS else f"{provider.upper()}_API_KEY"]
    if not named_entry(agent_config):
        names += dedicated_key_variables(provider)
    for block in _key_blocks(agent_config):
        names += variables_of(agent_config, block)
    return [name for name in names if name in agent_config.env]


def _pooled(agent_config: AgentConfig, auth: dict[str, Any]) -> list[dict[str, Any]]:
    pool = lookup(auth, "credential_pool", provider_name(agent_config))
    pooled = pool if isinstance(pool, list) else []
    return [entry for entry in pooled if isinstance(entry, dict) and entry.get("auth_type") != "oauth"]
