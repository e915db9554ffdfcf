"""Rewrites the agent's settings so that its model calls go to the relay."""

import json
import re
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

from orchestrator.agent import cron
from orchestrator.agent.account import API_MODES, Endpoint, SecondaryModel, provider_name
from orchestrator.agent.config import AgentConfig
from orchestrator.agent.configfile import lookup
from orchestrator.agent.managed import Managed, enforce_fallbacks
from orchestrator.agent.providers import PROVIDERS, base_url, is_plain_url, model_name
from orchestrator.agent.registry import built_in
from orchestrator.agent.secondary import FALLBACKS as FALLBACKS
from orchestrator.agent.secondary import KEY_FIELDS, is_at
from orchestrator.relay.keyring import path_of

VIRTUAL_KEY_VARIABLE = "HERMESCTL_RELAY_API_KEY"
RELAY_PORT = 8790
RELAY_HOST = "hermesctl-relay"
_KNOWN_DOMAINS = (
    "openrouter.ai", "anthropic.com", "api.deepseek.com", "api.kimi.com", "moonshot.ai", "moonshot.cn",
    "api.xiaomimimo.com",
)  # fmt: skip
"""The agent sends what these providers need, such as cache markers or the model's own thinking blocks in a
tool loop, only to a host in their domains. So the relay has an alias in each."""
RELAY_ALIASES = (RELAY_HOST, *(f"{RELAY_HOST}.{domain}" for domain in _KNOWN_DOMAINS))
OPENROUTER_HOST = f"{RELAY_HOST}.openrouter.ai"
CATALOG_HOSTS = ("openrouter.ai", "models.dev")
"""The agent asks these about its model at the start and after each call, and waits for them."""
_OWN_WAYS = ("copilot", "gemini", "lmstudio", "azure-foundry")
"""These take a key, but also sign in, load models or speak in ways that the relay does not serve."""
_PROVIDER = f"custom:{RELAY_HOST}"


def can_relay(endpoint: Endpoint) -> bool:
    """Tell whether the relay can serve an endpoint, with no change that its provider could see."""
    return is_plain_url(endpoint.url) and endpoint.api_mode in ("chat_completions", *API_MODES.values())


def can_relay(endpoint: Endpoint) -> bool:
    """Tell whether a provider gets the same requests through the relay as without it."""
    if not is_plain_url(endpoint.url) or re.search(r"[\s?#@]", endpoint.url):
        return False
    takes_a_plain_key = endpoint.provider in PROVIDERS or (
        bool(built_in(endpoint.provider).key_variables) and endpoint.provider not in _OWN_WAYS
    )
    is_native_gemini = "generativelanguage.googleapis.com" in endpoint.url and "/openai" not in endpoint.url
    return (
        takes_a_plain_key
        and not is_native_gemini
        and endpoint.api_mode in ("chat_completions", *API_MODES.values())
        and not endpoint.options.keys() & {"ssl_verify", "ssl_ca_cert"}
    )


def point_at_relay(managed: Managed, agent_config: AgentConfig, endpoint: Endpoint) -> None:
    """Force the main model, and the secondary models that go with it, to use the relay.

    The relay is named as a custom provider. With a built-in one, the agent would save the key in auth.json,
    and stop using it after a 402.
    """
    managed.force("model.base_url", _define_provider(managed, RELAY_HOST, endpoint))
    managed.force("model.provider", _PROVIDER)
    managed.force("model.api_key", "")
    managed.force("model.api_mode", endpoint.api_mode)
    if isinstance(agent_config.config.get("model"), str):
        managed.force("model.default", model_name(agent_config))
    for model in endpoint.secondaries:
        if model.endpoint and lookup(agent_config.config, *model.key):  # a subagent may inherit none
            _point_secondary(managed, agent_config, model, model.endpoint, replace(endpoint, secondaries=()))
    if managed.config.keys() & FALLBACKS:
        enforce_fallbacks(managed)


def auxiliaries_at(agent_config: AgentConfig, endpoint: Endpoint) -> list[str]:
    """List the auxiliary tasks, such as approvals, that go to the relay with the main model."""
    return [model.key[1] for model in endpoint.secondaries if _is_task(model)]


def jobs_elsewhere(agent_config: AgentConfig) -> list[str]:
    """Name the scheduled jobs that are pinned to another provider than the main model's."""
    return [
        str(job.get("name") or job.get("id"))
        for job in cron.jobs(agent_config)
        if (job.get("base_url") or job.get("provider") not in (None, "", "auto", _PROVIDER))
        and not is_at(agent_config, job, base_url(agent_config))
    ]


def jobs_with_provider(agent_config: AgentConfig, *, relayed: bool, was_relayed: bool) -> str | None:
    """Return the cron jobs file with its providers updated, or None if it needs no change.

    A job records its provider, or pins it, and the agent skips or fails a job whose provider has changed.
    Joining or leaving the relay must not count as such a change.
    """
    own, listed = provider_name(agent_config), cron.jobs(agent_config)

    def moved(job: dict[str, Any]) -> dict[str, Any]:
        changes: dict[str, str | None] = {}
        if relayed and job.get("provider_snapshot") == own:
            changes["provider_snapshot"] = "custom"
        elif was_relayed and not relayed and job.get("provider_snapshot") == "custom":
            changes["provider_snapshot"] = own
        if relayed and is_at(agent_config, job, base_url(agent_config)):
            changes |= {"provider": _PROVIDER, "base_url": None}
        elif not relayed and job.get("provider") == _PROVIDER:
            changes["provider"] = own or None
        return job | changes

    jobs = list(map(moved, listed))
    return None if jobs == listed else json.dumps({**cron.jobs_file(agent_config), "jobs": jobs}, indent=2)


def _define_provider(managed: Managed, name: str, endpoint: Endpoint, path: str = "") -> str:
    """Define a provider that reaches an endpoint through the relay, and return its base URL."""
    host = _host_for(endpoint)
    for variable in managed.env.keys() & {"NO_PROXY", "no_proxy"}:
        if host not in managed.env[variable].split(","):
            managed.env[variable] += f",{host}"
    suffix = "/v1"
    if endpoint.api_mode == API_MODES["anthropic"]:
        # The agent tells a fallback's protocol, and DeepSeek's, by the end of the URL.
        suffix = "/anthropic" if path or "/anthropic" in endpoint.url else ""
    url = f"http://{host}:{RELAY_PORT}{path}{suffix}"
    # Both ways to name the key: a cron job looks `key_env` up in the profile's own .env alone.
    key = {"key_env": VIRTUAL_KEY_VARIABLE, "api_key": f"${{{VIRTUAL_KEY_VARIABLE}}}"}
    managed.force(
        f"providers.{name}", {**endpoint.options, **key, "base_url": url, "api_mode": endpoint.api_mode}
    )
    return url


def _host_for(endpoint: Endpoint) -> str:
    """Return the relay's alias in the endpoint's domain, if that is a known one, or else RELAY_HOST."""
    if endpoint.provider == "openrouter":
        return OPENROUTER_HOST
    host = f".{urlsplit(endpoint.url).hostname}" if is_plain_url(endpoint.url) else ""
    return next(
        (f"{RELAY_HOST}.{domain}" for domain in _KNOWN_DOMAINS if host.endswith(f".{domain}")), RELAY_HOST
    )


def _point_secondary(
    managed: Managed, agent_config: AgentConfig, model: SecondaryModel, endpoint: Endpoint, main: Endpoint
) -> None:
    name = RELAY_HOST
    if endpoint != main or not _is_task(model):
        name = f"{RELAY_HOST}-{path_of(endpoint)}"
        _define_provider(managed, name, endpoint, f"/{path_of(endpoint)}")
    relayed = {"provider": f"custom:{name}", "base_url": "", "api_key": "", "key_env": ""}
    *above, last = model.key
    if last.isdecimal():
        # A managed list replaces the user's, so its other entries are carried over.
        chain = list(lookup(managed.config, *above) or lookup(agent_config.config, *above))
        chain[int(last)] = {
            name: value for name, value in model.fields.items() if name not in KEY_FIELDS
        } | relayed
        managed.force(".".join(above), chain)
    else:
        for field, value in relayed.items():
            managed.force(".".join((*model.key, field)), value)


def _is_task(model: SecondaryModel) -> bool:
    return model.key[:-1] == ("auxiliary",)
