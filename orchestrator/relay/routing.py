"""Sends the agent's model calls to the relay, while the agent keeps its real provider and settings.

images/agent/reroute.py does that in the container, by the routes that are made here.
"""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from orchestrator import bundled
from orchestrator.agent import cron
from orchestrator.agent.account import (
    API_MODES,
    OFFICIAL_URLS,
    Endpoint,
    SecondaryModel,
    endpoint_of,
    provider_name,
    url_variable,
)
from orchestrator.agent.config import AgentConfig
from orchestrator.agent.configfile import lookup
from orchestrator.agent.managed import Managed
from orchestrator.agent.providers import (
    PROVIDERS,
    base_url,
    is_plain_url,
    model_name,
    named_provider,
)
from orchestrator.agent.registry import BuiltIn, built_in
from orchestrator.agent.secondary import FALLBACKS, is_at, secondary_models
from orchestrator.relay.keyring import path_of
from orchestrator.relay.localhost import as_seen_from_a_container

VIRTUAL_KEY_VARIABLE = "HERMESCTL_RELAY_API_KEY"
PLACEHOLDER = "kept-by-the-hermesctl-relay"
"""What the agent has for a key. It may save that, so it is not the virtual key."""
RELAY_PORT = 8790
RELAY_HOST = "hermesctl-relay"
_ALIAS_DOMAINS = (
    "openrouter.ai", "anthropic.com", "api.deepseek.com", "api.kimi.com", "moonshot.ai", "moonshot.cn",
    "api.xiaomimimo.com",
)  # fmt: skip
RELAY_ALIASES = (RELAY_HOST, *(f"{RELAY_HOST}.{domain}" for domain in _ALIAS_DOMAINS))
"""A bot that has run since before an upgrade may know the relay by any of these."""
OPENROUTER_HOST = f"{RELAY_HOST}.openrouter.ai"
CATALOG_HOSTS = ("openrouter.ai", "models.dev")
"""The agent asks these about its model at the start and after each call, and waits for them."""
_PROGRAMS = {"reroute.py": "agent/reroute.py", "relay_serves.py": "relay/served.py"}
_ROUTES = "reroute.json"
_RELAY_URL = f"http://{RELAY_HOST}:{RELAY_PORT}"
_OWN_WAYS = ("copilot", "gemini", "lmstudio", "azure-foundry")
"""These take a key, but also sign in, load models or speak in ways that the relay does not serve."""
_PROVIDER = f"custom:{RELAY_HOST}"
"""What stored jobs may have for a provider, from when the agent was given the relay as one."""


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
        and not endpoint.has_own_access
        and endpoint.api_mode in ("chat_completions", *API_MODES.values())
    )


def point_at_relay(managed: Managed, agent_config: AgentConfig, endpoint: Endpoint) -> None:
    """Route the main model, and the secondary models that go with it, through the relay.

    `agent_config` is what the agent in the container has.
    """
    _keep_main_model(managed, agent_config, endpoint)
    _stand_in_for_key(managed, agent_config, endpoint.provider, provider_name(agent_config))
    accounts = {"": endpoint}
    for model in endpoint.secondaries:
        if model.endpoint and lookup(agent_config.config, *model.key):  # a subagent may inherit none
            accounts[f"/{path_of(model.endpoint)}"] = model.endpoint
            named = str(model.fields.get("provider") or "auto")
            _stand_in_for_key(managed, agent_config, model.endpoint.provider, named)
            if _is_task(model) and named == "auto" and not model.fields.get("api_key"):
                managed.force(".".join((*model.key, "api_key")), PLACEHOLDER)  # or its address is ignored
    routes: dict[str, str] = {}
    for url, account in _addresses(managed, accounts):
        routes.setdefault(_root(url), account)
    settings = {"relay": _RELAY_URL, "routes": routes, "variable": VIRTUAL_KEY_VARIABLE}
    managed.programs[_ROUTES] = json.dumps(settings, indent=1)
    managed.programs |= {name: (bundled.IMAGES / source).read_text() for name, source in _PROGRAMS.items()}


def started_routes(managed_dir: Path) -> dict[str, str]:
    """Return the addresses that a profile's last start sent to the relay, each with its path there."""
    path = managed_dir / _ROUTES
    return dict(json.loads(path.read_bytes())["routes"]) if path.exists() else {}


def relays_fallbacks(managed_dir: Path, agent_config: AgentConfig) -> bool:
    """Tell whether a profile's last start sends all of its present fallback models to the relay."""
    main, routes = endpoint_of(agent_config), started_routes(managed_dir)
    forced = AgentConfig.load(managed_dir).config
    return all(
        model.endpoint
        and (_root(model.endpoint.url) in routes or f"/{path_of(model.endpoint)}" in routes.values())
        for model in (secondary_models(agent_config, main) if main else ())
        if model.key[0] in FALLBACKS and model.key[0] not in forced
    )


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


def jobs_with_own_provider(agent_config: AgentConfig, last_forced: AgentConfig) -> str | None:
    """Return the cron jobs file without the relay as a provider, or None if it needs no change.

    A job records its provider, or pins it, and the agent skips or fails a job whose provider has changed.
    """
    own, listed = provider_name(agent_config), cron.jobs(agent_config)
    was_a_provider = last_forced.setting("model", "provider") == _PROVIDER

    def moved(job: dict[str, Any]) -> dict[str, Any]:
        changes: dict[str, str | None] = {}
        if was_a_provider and job.get("provider_snapshot") == "custom":
            changes["provider_snapshot"] = "custom" if _is_user_defined(own) else own
        if job.get("provider") == _PROVIDER:
            changes["provider"] = own or None
        return job | changes

    jobs = list(map(moved, listed))
    return None if jobs == listed else cron.jobs_text(agent_config, jobs)


def _keep_main_model(managed: Managed, agent_config: AgentConfig, endpoint: Endpoint) -> None:
    """Name the provider for an agent that would have told it by its key."""
    if not named_provider(agent_config) and not base_url(agent_config):
        managed.force("model.provider", _agent_name(endpoint.provider))
    if not endpoint.url:
        managed.force("model.base_url", f"{_RELAY_URL}/v1")
    if isinstance(agent_config.config.get("model"), str) and "model" in managed.config:
        managed.force("model.default", model_name(agent_config))


def _stand_in_for_key(managed: Managed, agent_config: AgentConfig, *providers: str) -> None:
    """Give built-in providers a key, without which the agent would not call them."""
    for provider in providers:
        for variable in built_in(_agent_name(provider)).key_variables[:1]:
            if not agent_config.env.get(variable):
                managed.env[variable] = PLACEHOLDER


def _addresses(managed: Managed, accounts: dict[str, Endpoint]) -> Iterator[tuple[str, str]]:
    """Yield each address at which the agent may call an account, with the account's path at the relay."""
    for account, endpoint in accounts.items():
        if not (url := endpoint.url):  # only the agent knows it, so the agent is given the relay's
            url = managed.env[url_variable(endpoint.provider)] = f"{_RELAY_URL}{account}/v1"
        for seen in (url, as_seen_from_a_container(url), url.replace("//localhost", "//127.0.0.1")):
            yield seen, account
    # Some calls go to a provider's own address, whichever the user gave.
    for account, endpoint in accounts.items():
        if endpoint.provider in OFFICIAL_URLS:
            yield OFFICIAL_URLS[endpoint.provider], account


def _root(url: str) -> str:
    plain = re.sub(r"^(https://[^/]*):443(?=/|$)|^(http://[^/]*):80(?=/|$)", r"\1\2", url.lower())
    return plain.rstrip("/").removesuffix("/v1")


def _agent_name(provider: str) -> str:
    return PROVIDERS[provider].agent_name if provider in PROVIDERS else provider


def _is_user_defined(provider: str) -> bool:
    return built_in(provider) == BuiltIn()


def _is_task(model: SecondaryModel) -> bool:
    return model.key[:-1] == ("auxiliary",)
