"""A profile's settings under the keys of a fleet file, which both an export and a plan are made from."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from orchestrator.agent import cron, layout, platforms, providers
from orchestrator.agent.account import API_MODES, endpoint_of, model_keys, provider_name
from orchestrator.agent.config import AgentConfig
from orchestrator.agent.configfile import Key, lookup
from orchestrator.agent.memory_identity import provider_of
from orchestrator.agent.registry import dedicated_key_variables
from orchestrator.agent.secrets import Redactor
from orchestrator.fleetfile.format import Job
from orchestrator.fleetfile.read import Values, flattened
from orchestrator.fleetfile.secrets import Hidden, holds_token, is_credential, may_be_secret, named_items
from orchestrator.gateways.plan import DELEGATION_SERVER
from orchestrator.profiles.create import load_template, template_config
from orchestrator.relay.keyring import Keyring, Route, known_secrets, route_with
from orchestrator.relay.own_keys import Holding
from orchestrator.store.profile import Profile, ProfileConfig

CONFIG_KEYS = {"description", "port", "image", "snapshot_every", "limits", "budget", "network", "delegation"}
"""The keys that profile.toml has under the same names."""


@dataclass(frozen=True, kw_only=True)
class State:
    """All that a fleet file can say of a profile, as it is or as it will be."""

    config: ProfileConfig
    agent_config: AgentConfig
    soul: str
    jobs: list[dict[str, Any]]
    keyring: Keyring

    @classmethod
    def of(cls, profile: Profile, keyring: Keyring) -> "State":
        return cls._read(profile.config, profile.agent_config.checked(), keyring)

    @classmethod
    def of_template(cls, name: str, keyring: Keyring) -> "State":
        template = load_template(name)
        return cls._read(template_config(template), template, keyring)

    @classmethod
    def _read(cls, config: ProfileConfig, agent_config: AgentConfig, keyring: Keyring) -> "State":
        soul, jobs = agent_config.read(layout.SOUL) or "", cron.jobs(agent_config)
        return cls(config=config, agent_config=agent_config, soul=soul, jobs=jobs, keyring=keyring)

    def as_profile(self, name: str, folder: Path) -> Profile:
        """Return a profile that has these settings, whatever its folder holds."""
        profile = Profile(name, folder).with_config(self.config)
        vars(profile)["agent_config"] = self.agent_config
        return profile

    @cached_property
    def route(self) -> Route | None:
        return route_with(self.keyring.seen_by(self.config.relay_keys), self.agent_config)

    @property
    def holding(self) -> Holding:
        return Holding(self.keyring, self.config, self.agent_config)

    @cached_property
    def own_keys(self) -> list[str]:
        return model_keys(self.agent_config)

    @property
    def relay_keys(self) -> list[str]:
        return [key.secret for key in self.route.account.keys] if self.route else []

    @cached_property
    def values(self) -> Values:
        """Its settings, secrets included. What is not set is left out."""
        config, agent_config = self.config, self.agent_config
        token = platforms.token_keys(agent_config, "telegram")
        tables = {
            **config.model_dump(include=CONFIG_KEYS, exclude={"delegation": {"suspended"}}),
            **self._model(),
            "bot_token": agent_config.env.get(platforms.TELEGRAM_TOKEN)
            or (agent_config.setting(*token[0]) if token else None),
            "allowed_users": self._allowed_users(),
            "soul": self.soul,
            "timezone": agent_config.env.get(cron.TIMEZONE_VARIABLE)
            or agent_config.setting("timezone")
            or None,
            "nudge_interval": _number(agent_config.setting("memory", "nudge_interval")),
            "memory_provider": provider_of(agent_config) or None,
            "mounts": [mount for mount in config.mounts if mount.at != layout.VAULT],
            "vault": next((mount for mount in config.mounts if mount.at == layout.VAULT), None),
            "env": self._variables(),
            "jobs": {name: _job_fields(job) for name, job in cron.recurring(self.jobs).items()},
        }
        found = (*flattened(tables), *_mcp_servers(agent_config))
        return {key: value for key, value in found if value is not None}

    def value(self, key: Key) -> Any:
        """Return one setting or None. Unlike `values`, it has all of .env, such as the bot's token."""
        return self.agent_config.env.get(key[1]) if key[0] == "env" else self.values.get(key)

    def changed_since(self, before: "State") -> list[Key]:
        """Return the keys whose values differ."""
        return [key for key in self.values | before.values if self.value(key) != before.value(key)]

    def concealed(self, key: Key, value: object) -> Any:
        """Return a value with all that may be a secret wrapped in `Hidden`."""
        items = [
            Hidden(item) if self._is_secret(key, name, item) else item
            for name, item in named_items(key, value)
        ]
        return items if isinstance(value, list) else items[0]

    @cached_property
    def _mask_known(self) -> Redactor:
        return Redactor(known_secrets(self.keyring, self.agent_config), lookalikes=False)

    def _is_secret(self, key: Key, name: str, item: object) -> bool:
        if not isinstance(item, str):
            return False
        if key[0] in ("api_key", "bot_token") or self._mask_known(item) != item:
            return True
        if key[0] == "env" or (key[0] == "mcp_servers" and key[2:3] not in (("auth",), ("tools",))):
            return may_be_secret(name, item)
        if key[0] == "base_url":  # a server's name is often no plain word
            return is_credential(name, item) or may_be_secret(name, re.sub(r"//[^/@?]*", "//", item, count=1))
        return holds_token(item)

    def _model(self) -> dict[str, object]:
        agent_config = self.agent_config
        entry = providers.named_entry(agent_config) and endpoint_of(agent_config)
        url, provider = entry.url if entry else providers.base_url(agent_config), provider_name(agent_config)
        if entry or provider == "custom":
            mode = entry.api_mode if entry else agent_config.setting("model", "api_mode")
            provider = "anthropic" if mode == API_MODES["anthropic"] else "custom"
        ours = {known.agent_name: name for name, known in providers.PROVIDERS.items()}
        return {
            "model": providers.model_name(agent_config) or None,
            "provider": ours.get(provider, provider) or None,
            "base_url": url or None,
            "context_length": _number(agent_config.setting("model", "context_length")),
            "api_key": next(iter(self.own_keys or self.relay_keys), None),
            "relay": False if self.own_keys else None if self.holding.kept or not self.route else True,
        }

    def _allowed_users(self) -> list[int] | None:
        users = [
            _number(one.strip()) for one in self.agent_config.env.get(platforms.TELEGRAM_USERS, "").split(",")
        ]
        return None if None in users else [user for user in users if user is not None]

    def _variables(self) -> dict[str, str]:
        """Return the variables of .env, but for those that another key stands for."""
        agent_config = self.agent_config
        for_the_key = (
            *dedicated_key_variables(provider_name(agent_config)),
            *providers.key_variables(agent_config),
            *providers.variables_of(agent_config, agent_config.config.get("model")),
        )
        covered = {name for name in for_the_key if agent_config.env.get(name) in self.own_keys[:1]}
        covered |= {platforms.TELEGRAM_TOKEN, cron.TIMEZONE_VARIABLE}
        covered |= {platforms.TELEGRAM_USERS} if self._allowed_users() else set()
        return {name: value for name, value in sorted(agent_config.env.items()) if name not in covered}


def _job_fields(job: dict[str, Any]) -> dict[str, object]:
    fields = {key: job.get(key) or None for key in (*Job.model_fields, "script")}
    return fields | {"schedule": cron.schedule_text(job), "enabled": bool(job.get("enabled", True))}


def _mcp_servers(agent_config: AgentConfig) -> Iterator[tuple[Key, object]]:
    """Yield the settings of the MCP servers. Arguments, variables and headers are always text."""
    servers = lookup(agent_config.config, "mcp_servers")
    for key, value in sorted(flattened(servers, ("mcp_servers",))) if isinstance(servers, dict) else ():
        if len(key) < 3 or key[1] == DELEGATION_SERVER or value is None:
            continue
        if key[2] == "args" and isinstance(value, list):
            yield key, list(map(_as_text, value))
        else:
            yield key, _as_text(value) if key[2] in ("env", "headers") else value


def _as_text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _number(text: str) -> int | None:
    return int(text) if re.fullmatch(r"[0-9]{1,20}", text) else None
