"""The agent's auth.json, which holds static keys and OAuth logins side by side.

A refresh token works once: whichever holder uses it first logs the other out. So we never copy one.
"""

import json
import time
from typing import Any

from pydantic import BaseModel, Field

from orchestrator.agent import layout
from orchestrator.agent.config import AgentConfig
from orchestrator.agent.providers import named_provider
from orchestrator.agent.registry import built_in
from orchestrator.errors import InvalidFile

OAUTH_PROVIDERS = ("nous", "openai-codex", "xai-oauth", "qwen-oauth", "minimax-oauth")
SHAREABLE_LOGINS = {
    # provider: (the agent's name for its API, the address of that API)
    "anthropic": ("anthropic_messages", "https://api.anthropic.com"),
    "nous": ("chat_completions", "https://inference-api.nousresearch.com/v1"),
    "openai-codex": ("codex_responses", "https://chatgpt.com/backend-api/codex"),
    "xai-oauth": ("codex_responses", "https://api.x.ai/v1"),
}
_ANTHROPIC_LOGIN = ".anthropic_oauth.json"
_TOKEN_FILE = "access-token.json"
_ASSUMED_LIFETIME_SECONDS = 900


class AccessToken(BaseModel, frozen=True, defer_build=True):
    """The short-lived half of a login."""

    value: str = Field(min_length=1, repr=False)
    base_url: str
    expires: float | None

    @property
    def seconds_left(self) -> float:
        return _ASSUMED_LIFETIME_SECONDS if self.expires is None else self.expires - time.time()


def load_json(agent_config: AgentConfig, name: str, *, strict: bool = True) -> Any:
    """Parse one of the agent's JSON files. A missing file gives an empty object."""
    try:
        return json.loads(agent_config.read(name) or "{}", strict=strict)
    except json.JSONDecodeError as error:
        raise InvalidFile(
            f"{agent_config.folder / name}, line {error.lineno}: {error.msg}",
            fix="Correct or remove the file.",
        ) from None


def read_json(agent_config: AgentConfig, name: str) -> dict[str, Any]:
    """Parse one of the agent's JSON files, which must hold an object."""
    content = load_json(agent_config, name)
    if not isinstance(content, dict):
        raise InvalidFile(
            f"{agent_config.folder / name} should hold a JSON object", fix="Correct or remove the file."
        )
    return content


def static_keys(agent_config: AgentConfig) -> tuple[dict[str, Any], list[str]]:
    """Return auth.json without its logins, and the providers whose logins were left out."""
    auth = read_json(agent_config, layout.AUTH)
    logins: set[str] = set()

    def keep(provider: str, entry: object) -> bool:
        if _is_login(entry):
            logins.add(provider)
        return not _is_login(entry)

    kept = {
        key: value
        for key, value in auth.items()
        if key in ("providers", "credential_pool") or keep(key, value)
    }
    for section in ("providers", "credential_pool"):
        if isinstance(entries := auth.get(section), dict):
            kept[section] = {
                provider: [one for one in entry if keep(provider, one)] if isinstance(entry, list) else entry
                for provider, entry in entries.items()
                if isinstance(entry, list) or keep(provider, entry)
            }
    kept.pop("refresh_token", None)
    if str(kept.get("active_provider")) in logins:
        del kept["active_provider"]
    return kept, sorted(logins)


def login_provider(agent_config: AgentConfig) -> str | None:
    """Return the model's provider if it is reached by an OAuth login, and None for a key."""
    provider = named_provider(agent_config)
    if not provider and not any(name.endswith("_API_KEY") and key for name, key in agent_config.env.items()):
        provider = str(read_json(agent_config, layout.AUTH).get("active_provider"))
    if provider == "anthropic" and not any(map(agent_config.env.get, built_in(provider).key_variables)):
        return provider if is_logged_in(agent_config, provider) else None
    return provider if provider in OAUTH_PROVIDERS else None


def is_logged_in(agent_config: AgentConfig, provider: str) -> bool:
    """Tell whether a login is stored. Only the provider knows whether it still works."""
    return provider in static_keys(agent_config)[1] or (
        provider == "anthropic" and bool(agent_config.read(_ANTHROPIC_LOGIN))
    )


def token_files(agent_config: AgentConfig, provider: str, token: AccessToken) -> dict[str, str]:
    """Return the files that give a subagent an access token, beside the profile's static keys.

    images/subagent/login.py reads access-token.json. The agent's side calls, such as compression, look in
    auth.json.
    """
    api_mode, usual_url = SHAREABLE_LOGINS[provider]
    base_url = token.base_url or usual_url
    auth = static_keys(agent_config)[0]
    entry = {"auth_type": "oauth", "source": "manual", "access_token": token.value, "base_url": base_url}
    pool = auth.get("credential_pool")
    auth["credential_pool"] = {**(pool if isinstance(pool, dict) else {}), provider: [entry]}
    runtime = {"provider": provider, "api_mode": api_mode, "base_url": base_url, "api_key": token.value}
    return {layout.AUTH: json.dumps(auth), _TOKEN_FILE: json.dumps(runtime)}


def _is_login(entry: object) -> bool:
    if isinstance(entry, list):
        return any(map(_is_login, entry))
    return isinstance(entry, dict) and (
        entry.get("auth_type") == "oauth"
        or any(
            (value and key.lower().replace("_", "") == "refreshtoken") or _is_login(value)
            for key, value in entry.items()
        )
    )
