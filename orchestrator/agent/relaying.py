"""Where a profile's main model is, with which keys, and how the agent is sent to the relay instead."""

import json
import re
from dataclasses import dataclass
from typing import Any

from orchestrator.agent import cron, layout
from orchestrator.agent.auth import login_provider, read_json
from orchestrator.agent.configfile import Key, lookup
from orchestrator.agent.home import Home
from orchestrator.agent.managed import Managed
from orchestrator.agent.providers import PROVIDERS, base_url, guess_provider, model_name

STAND_IN = "HERMESCTL_RELAY_API_KEY"
PORT = 8790
HOST = "hermesctl-relay"
OPENROUTER_HOST = f"{HOST}.openrouter.ai"
"""The agent sends OpenRouter's cache markers and routing options only to a host in that domain."""
OFFICIAL_URLS = {
    "openai": "https://api.openai.com/v1",
    "anthropic": "https://api.anthropic.com",
    "openrouter": "https://openrouter.ai/api/v1",
}
_API_MODES = {"openai": "codex_responses", "anthropic": "anthropic_messages"}
_FALLBACKS = ("fallback_model", "fallback_providers")


@dataclass(frozen=True)
class Endpoint:
    provider: str
    url: str
    """Empty for a provider whose address only the agent knows."""
    api_mode: str


def same_url(one: str, other: str) -> bool:
    return one.rstrip("/").removesuffix("/v1").lower() == other.rstrip("/").removesuffix("/v1").lower()


def endpoint_of(home: Home) -> Endpoint | None:
    """None when there is no model, or a login takes the place of a key."""
    if login_provider(home):
        return None
    provider, mode = _provider(home), home.setting("model", "api_mode")
    if block := _named_block(home):
        url = home.setting(*block, "base_url") or home.setting(*block, "api") or home.setting(*block, "url")
        provider, mode = "custom", home.setting(*block, "api_mode") or home.setting(*block, "transport")
    elif provider == "custom":
        url = base_url(home)
    else:
        url = home.env.get(f"{provider.upper()}_BASE_URL") or home.setting("model", "base_url")
    if not provider:
        return None
    url = url or OFFICIAL_URLS.get(provider, "")
    provider = next((name for name, known in OFFICIAL_URLS.items() if same_url(url, known)), provider)
    if re.search(r"/anthropic(/v1)?/?$", url):
        mode = mode or _API_MODES["anthropic"]
    speaks_chat = provider == "openai" and not same_url(url, OFFICIAL_URLS[provider])
    return Endpoint(
        provider, url, mode or (not speaks_chat and _API_MODES.get(provider)) or "chat_completions"
    )


def point_at_relay(managed: Managed, home: Home, endpoint: Endpoint, *, has_budget: bool) -> None:
    """As a provider of our own: a built-in one would note the key in auth.json, and shelve it after a 402."""
    host = OPENROUTER_HOST if endpoint.provider == "openrouter" else HOST
    url = f"http://{host}:{PORT}" + ("" if endpoint.api_mode == _API_MODES["anthropic"] else "/v1")
    managed.force(f"providers.{HOST}", {"base_url": url, "key_env": STAND_IN, "api_mode": endpoint.api_mode})
    managed.force("model.provider", f"custom:{HOST}")
    managed.force("model.base_url", url)
    managed.force("model.api_key", "")
    managed.force("model.api_mode", endpoint.api_mode)
    if isinstance(home.config.get("model"), str):
        managed.force("model.default", model_name(home))
    # The agent would answer a spent budget by going on with a fallback, which nothing counts.
    for key in _FALLBACKS if has_budget and has_fallbacks(home) else ():
        managed.force(key, [])


def jobs_through_relay(home: Home) -> str | None:
    """The agent skips a job whose provider has changed since it was made. The relay is no such change.

    The new text of the jobs file, or None if it is right as it is.
    """
    provider, listed = _agent_name(home), cron.jobs(home)
    moved = [
        {**job, "provider_snapshot": "custom"} if job.get("provider_snapshot") == provider else job
        for job in listed
    ]
    return None if moved == listed else json.dumps({**read_json(home, layout.JOBS), "jobs": moved}, indent=2)


def has_fallbacks(home: Home) -> bool:
    return any(home.config.get(key) for key in _FALLBACKS)


def model_keys(home: Home) -> list[str]:
    """The real keys for the main model, wherever the agent would look for one."""
    found = [
        *(home.env.get(name, "") for name in _key_variables(home)),
        *(home.setting(*key) for key in _key_settings(home)),
        *(str(entry.get("access_token") or "") for entry in _pooled(home, read_json(home, layout.AUTH))),
    ]
    return list(dict.fromkeys(key for key in found if key and not key.startswith("${")))


def without_model_keys(home: Home) -> Home:
    return home.edited(dict.fromkeys(_key_variables(home)), dict.fromkeys(_key_settings(home)))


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


def _agent_name(home: Home) -> str:
    return PROVIDERS[provider].agent_name if (provider := _provider(home)) in PROVIDERS else provider


def _named_block(home: Home) -> Key | None:
    """The user's own entry under `providers`, if the model names one."""
    name = _provider(home).removeprefix("custom:")
    is_own = name not in PROVIDERS and isinstance(lookup(home.config, "providers", name), dict)
    return ("providers", name) if is_own else None


def _key_settings(home: Home) -> list[Key]:
    blocks = [("model",), *filter(None, [_named_block(home)])]
    return [(*block, "api_key") for block in blocks if lookup(home.config, *block, "api_key")]


def _key_variables(home: Home) -> list[str]:
    provider, block = _provider(home), _named_block(home)
    names = [PROVIDERS[provider].key_variable if provider in PROVIDERS else f"{provider.upper()}_API_KEY"]
    names += [home.setting(*block, "key_env")] if block else []
    for key in _key_settings(home):
        names += re.findall(r"\$\{(\w+)}", str(lookup(home.config, *key)))
    return [name for name in names if name in home.env]


def _pooled(home: Home, auth: dict[str, Any]) -> list[dict[str, Any]]:
    pool = lookup(auth, "credential_pool", _agent_name(home))
    entries = pool if isinstance(pool, list) else []
    return [entry for entry in entries if isinstance(entry, dict) and entry.get("auth_type") != "oauth"]
