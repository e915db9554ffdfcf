"""Where a profile's main model is, and with which keys the agent reaches it."""

import json
import re
from dataclasses import dataclass
from typing import Any

from orchestrator.agent import layout
from orchestrator.agent.auth import login_provider, read_json
from orchestrator.agent.configfile import Key, lookup
from orchestrator.agent.home import Home
from orchestrator.agent.providers import PROVIDERS, base_url, guess_provider, model_name

OFFICIAL_URLS = {
    "openai": "https://api.openai.com/v1",
    "anthropic": "https://api.anthropic.com",
    "openrouter": "https://openrouter.ai/api/v1",
}
API_MODES = {"openai": "codex_responses", "anthropic": "anthropic_messages"}
_CARRIED_OVER = ("default_model", "models", "context_length", "max_output_tokens", "extra_body")
_URL_KEYS = ("api", "url", "base_url")
_VARIABLE = re.compile(r"\$\{([^}]+)}")


@dataclass(frozen=True)
class Endpoint:
    provider: str
    url: str
    """Empty for a provider whose address only the agent knows."""
    api_mode: str
    options: dict[str, Any]
    """What else the user has set for that provider."""


def same_url(one: str, other: str) -> bool:
    return one.rstrip("/").removesuffix("/v1").lower() == other.rstrip("/").removesuffix("/v1").lower()


def endpoint_of(home: Home) -> Endpoint | None:
    """None when there is no model, or a login takes the place of a key."""
    if login_provider(home):
        return None
    provider, mode, entry = _provider(home), home.setting("model", "api_mode"), _own_entry(home)
    if entry and provider != "custom":
        provider, url, mode = (
            "custom",
            _text(home, entry, *_URL_KEYS),
            _text(home, entry, "api_mode", "transport"),
        )
    elif provider == "custom":
        url = base_url(home)
    else:
        url = home.env.get(f"{provider.upper()}_BASE_URL") or home.setting("model", "base_url")
    if not provider:
        return None
    url = url or OFFICIAL_URLS.get(provider, "")
    provider = next((name for name, known in OFFICIAL_URLS.items() if same_url(url, known)), provider)
    if re.search(r"/anthropic(/v1)?/?$", url):
        mode = mode or API_MODES["anthropic"]
    speaks_chat = provider == "openai" and not same_url(url, OFFICIAL_URLS[provider])
    mode = mode or (not speaks_chat and API_MODES.get(provider)) or "chat_completions"
    return Endpoint(provider, url, mode, {key: entry[key] for key in _CARRIED_OVER if key in entry})


def provider_name(home: Home) -> str:
    """As the agent calls it."""
    return PROVIDERS[provider].agent_name if (provider := _provider(home)) in PROVIDERS else provider


def model_keys(home: Home) -> list[str]:
    """The real keys for the main model, wherever the agent would look for one."""
    found = [
        *(home.env.get(name, "") for name in _key_variables(home)),
        *(_text(home, block, "api_key") for block in _key_blocks(home)),
        *(str(entry.get("access_token") or "") for entry in _pooled(home, read_json(home, layout.AUTH))),
    ]
    return list(dict.fromkeys(key for key in found if key and not key.startswith("${")))


def without_model_keys(home: Home) -> Home:
    config: dict[Key, object] = {("model", "api_key"): None}
    if "api_key" in (entry := _own_entry(home)):
        table, listed = home.config.get("providers"), home.config.get("custom_providers")
        if isinstance(listed, list) and entry in listed:
            keyless = {key: value for key, value in entry.items() if key != "api_key"}
            config["custom_providers",] = [keyless if one == entry else one for one in listed]
        elif isinstance(table, dict):
            config |= {("providers", name, "api_key"): None for name, one in table.items() if one == entry}
    return home.edited(dict.fromkeys(_key_variables(home)), config)


def auth_without_model_keys(home: Home, auth: dict[str, Any]) -> str | None:
    """The text of auth.json, or None if it holds none of them."""
    if not (doomed := _pooled(home, auth)):
        return None
    pools = {
        name: [entry for entry in pool if entry not in doomed] if isinstance(pool, list) else pool
        for name, pool in auth["credential_pool"].items()
    }
    return json.dumps({**auth, "credential_pool": pools}, indent=2)


def _provider(home: Home) -> str:
    named = home.setting("model", "provider").lower()
    if named in ("", "auto"):
        if url := base_url(home):
            return "openrouter" if same_url(url, OFFICIAL_URLS["openrouter"]) else "custom"
        guess = guess_provider(model_name(home))
        named = guess.agent_name if guess else ""
    return next((ours for ours, known in PROVIDERS.items() if known.agent_name == named), named)


def _own_entry(home: Home) -> dict[str, Any]:
    """The user's entry under `providers` or `custom_providers` that the model means, or an empty one."""
    provider = _provider(home)
    for name, entry in _entries(home):
        if provider == "custom":
            is_meant = same_url(_text(home, entry, *_URL_KEYS), base_url(home))
        else:
            is_meant = provider not in PROVIDERS and provider.removeprefix("custom:") in (
                name,
                name.replace(" ", "-"),
            )
        if is_meant:
            return entry
    return {}


def _entries(home: Home) -> list[tuple[str, dict[str, Any]]]:
    table, listed = home.config.get("providers"), home.config.get("custom_providers")
    named = list(table.items()) if isinstance(table, dict) else []
    named += [(lookup(entry, "name"), entry) for entry in listed] if isinstance(listed, list) else []
    return [(str(name).lower(), entry) for name, entry in named if isinstance(entry, dict)]


def _text(home: Home, block: object, *keys: str) -> str:
    """The first of these that is set, with ${NAME} expanded."""
    return home.expanded(next(filter(None, (lookup(block, key) for key in keys)), ""))


def _key_blocks(home: Home) -> list[Any]:
    return [home.config.get("model"), _own_entry(home)]


def _key_variables(home: Home) -> list[str]:
    provider = _provider(home)
    names = [PROVIDERS[provider].key_variable if provider in PROVIDERS else f"{provider.upper()}_API_KEY"]
    for block in _key_blocks(home):
        names += [_text(home, block, "key_env"), *_VARIABLE.findall(str(lookup(block, "api_key")))]
    return [name for name in names if name in home.env]


def _pooled(home: Home, auth: dict[str, Any]) -> list[dict[str, Any]]:
    pool = lookup(auth, "credential_pool", provider_name(home))
    entries = pool if isinstance(pool, list) else []
    return [entry for entry in entries if isinstance(entry, dict) and entry.get("auth_type") != "oauth"]
