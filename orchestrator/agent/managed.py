"""The managed layer: settings in /etc/hermes that win over the profile's own, key by key.

It prevents drift, and is no security boundary. It has a cost: whenever the agent saves config.yaml, it
deletes the user's own value for each key that we force. A profile would lose its disabled tools, its time
zone or its model's address at the next start, so `restore_own_values` puts them back.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import yaml

from orchestrator.agent import adjustments, layout
from orchestrator.agent.config import AgentConfig
from orchestrator.agent.configfile import Key, lookup
from orchestrator.agent.envfile import edit_env
from orchestrator.agent.releases import Installation

_MARK = "# The agent rewrote this file, and hermesctl put back the settings that it dropped.\n"


@dataclass
class Managed:
    """The content of a container's /etc/hermes."""

    config: dict[str, Any] = field(default_factory=dict)
    env: dict[str, str] = field(default_factory=dict)
    programs: dict[str, str] = field(default_factory=dict)
    """Further files for the folder, by name."""

    def force(self, dotted: str, value: object) -> None:
        """Set a dotted key of config.yaml."""
        *parents, key = dotted.split(".")
        table = self.config
        for parent in parents:
            table = table.setdefault(parent, {})
        table[key] = value

    def adjust(self, name: str) -> None:
        """Put one of the `adjustments` in force."""
        self.programs[name] = adjustments.source(name)

    def files(self) -> dict[str, str]:
        """Return the text of each file, by name."""
        header = "# Rendered by hermesctl at each start. Edits here are lost.\n"
        return {
            layout.CONFIG: header + yaml.safe_dump(self.config, allow_unicode=True),
            layout.ENV: edit_env(header, self.env),
            **self.programs,
        }


def base_settings(agent_config: AgentConfig, *, timezone: str, offline: bool, has_scanner: bool) -> Managed:
    """Return the settings that every agent gets, whether it serves a profile or works on a task."""
    managed = Managed(env={"TERMINAL_ENV": "local", "HERMES_TIMEZONE": timezone})
    managed.adjust(adjustments.GIT_GUARD)
    managed.adjust(adjustments.HOME_LINK)
    # Each cron job reads .env anew, so there this variable also overrides the job's own working folder.
    if "TERMINAL_CWD" in agent_config.env:
        managed.env["TERMINAL_CWD"] = layout.WORKSPACE
    # The container is the sandbox. With the docker backend and no socket, the agent's tools vanish.
    managed.force("terminal.backend", "local")
    managed.force("terminal.cwd", layout.WORKSPACE)
    if agent_config.setting("timezone") not in ("", timezone):  # the gateway would prefer it to the variable
        managed.force("timezone", timezone)
    # Both of these start workers that the machine's cap would not count.
    managed.force("kanban.dispatch_in_gateway", False)
    # A managed list replaces the user's, so theirs is carried over.
    managed.force("agent.disabled_toolsets", sorted({*disabled_toolsets(agent_config), "delegation"}))
    # The root file system is read-only, so a lazy install can only fail slowly.
    managed.force("security.allow_lazy_installs", False)
    if offline:
        managed.force("model_catalog.enabled", False)
        managed.force("lsp.enabled", False)
        if not has_scanner:
            managed.force("security.tirith_enabled", False)
    return managed


def container_env(agent: Installation, timezone: str) -> dict[str, str]:
    """Return the variables that put any image's agent in our folders, whatever the image itself sets."""
    env = {
        "HERMES_HOME": layout.DATA,
        "HOME": "/tmp",
        "TZ": timezone,
        # The official image lets file tools write in its own home only. Here the mounts decide.
        "HERMES_WRITE_SAFE_ROOT": "",
        # On a rootless engine the user is root inside, whom the official image would refuse or demote.
        "HERMES_ALLOW_ROOT_GATEWAY": "1",
        "HERMES_DOCKER_EXEC_AS_ROOT": "1",
    }
    return env | ({"HERMES_BUNDLED_SKILLS": agent.bundled_skills} if agent.bundled_skills else {})


def disabled_toolsets(agent_config: AgentConfig) -> set[str]:
    listed = lookup(agent_config.config, "agent", "disabled_toolsets")
    return set(map(str, listed)) if isinstance(listed, list) else set()


def pass_to_mcp_servers(managed: Managed, agent_config: AgentConfig, variables: Mapping[str, str]) -> None:
    """Set these for the agent, and for its MCP servers, whose environment it empties."""
    managed.env |= variables
    servers = agent_config.config.get("mcp_servers")
    for name in servers if isinstance(servers, dict) else ():
        if variables and lookup(servers, name, "command"):
            managed.config.setdefault("mcp_servers", {})[name] = {"env": dict(variables)}


def serve_api(managed: Managed) -> None:
    """Turn on the gateway's API server."""
    managed.env |= {
        "API_SERVER_ENABLED": "true",
        "API_SERVER_HOST": "0.0.0.0",
        "API_SERVER_PORT": str(layout.API_PORT),
    }


def forced_keys(config: Mapping[str, Any], above: Key = ()) -> Iterator[Key]:
    """Yield the key of each value in a managed config."""
    for name, value in config.items():
        if isinstance(value, dict) and value:
            yield from forced_keys(value, (*above, name))
        else:
            yield (*above, name)


def values_at(agent_config: AgentConfig, keys: Iterable[Key]) -> dict[Key, object]:
    """Return the user's own values for those of the keys that have one."""
    return {key: value for key in keys if (value := lookup(agent_config.config, *key)) is not None}


def restore_own_values(
    agent_config: AgentConfig, forced: Iterable[Key], own: Mapping[Key, object]
) -> AgentConfig:
    """Return the settings with the user's `own` values back, if the agent removed them.

    The agent drops comments when it saves, so a file that has some was edited by a person and is left alone.
    Restoring adds a comment, so a value that a person deleted comes back only once.
    """
    if _has_comments(agent_config.config_text):
        return agent_config
    lost = {key: value for key, value in own.items() if lookup(agent_config.config, *key) is None}
    # Of an entry of ours, such as the MCP server, the agent leaves an empty table that it later trips over.
    leftovers = {
        key[:2]: None for key in forced if key[2:] and _is_empty_table(lookup(agent_config.config, *key[:2]))
    }
    edited = agent_config.edited(config={**leftovers, **lost})
    return replace(edited, config_text=_MARK + edited.config_text) if lost else edited


def _is_empty_table(node: object) -> bool:
    return isinstance(node, dict) and all(map(_is_empty_table, node.values()))


def _has_comments(text: str) -> bool:
    """Tell whether a comment precedes the last setting. After it, the agent writes its own advice."""
    starts = "".join(re.findall(r"^\S", text, re.M))
    return "#" in starts.rstrip("#")
