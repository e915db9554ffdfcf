"""Gives a subagent the MCP servers that its task names, with only the variables that they refer to."""

import json
import os
import re
from collections.abc import Collection, Mapping
from typing import Any

from orchestrator.agent import layout
from orchestrator.agent.config import AgentConfig
from orchestrator.agent.managed import Managed
from orchestrator.errors import Unsupported
from orchestrator.profiles.spec import DELEGATION_SERVER
from orchestrator.relay.redaction import secrets_in_mcp_server

_VARIABLE = re.compile(r"\$\{\s*(?:env:)?\s*([^}\s]+)\s*}")

Servers = dict[str, dict[str, Any]]


def servers_of(agent_config: AgentConfig, only: Collection[str] | None = None) -> Servers:
    """Return a profile's MCP servers, without the delegation server, since a subagent does not delegate."""
    servers = agent_config.config.get("mcp_servers")
    return {
        str(name): server
        for name, server in (servers.items() if isinstance(servers, dict) else ())
        if isinstance(server, dict) and name != DELEGATION_SERVER and (only is None or str(name) in only)
    }


def require_usable(agent_config: AgentConfig, name: str) -> None:
    """Refuse a server that cannot work outside its profile's container."""
    server, subject = servers_of(agent_config)[name], f"the MCP server {name!r}"
    if str(server.get("enabled")).lower() in ("false", "0", "no", "off"):
        raise Unsupported(f"{subject} is switched off", fix=f"Enable it in the profile's {layout.CONFIG}.")
    if str(server.get("auth")).lower() == "oauth":
        raise Unsupported(
            f"{subject} logs in by OAuth, and a subagent that renewed the login would log the profile out",
            fix="Give the server a token in its `headers`.",
        )
    arguments = server.get("args")
    for word in map(str, [server.get("command"), *(arguments if isinstance(arguments, list) else ())]):
        inside = word.removeprefix(f"{layout.DATA}/")
        if inside != word and os.path.lexists(f"{agent_config.folder}/{inside}"):
            raise Unsupported(
                f"{subject} needs {word}, and a subagent does not get the profile's {layout.DATA}",
                fix="Move that to one of the profile's mounts, and name the mount in `mounts`.",
            )


def offer(managed: Managed, agent_config: AgentConfig, servers: Servers, proxy: Mapping[str, str]) -> None:
    """Add the servers, and the variables that they refer to, to a subagent's forced settings.

    A server that is a command also gets the `proxy` variables, since the agent does not pass them on.
    """
    for name, server in servers.items():
        own = server.get("env")
        env = {"env": {**(own if isinstance(own, dict) else {}), **proxy}} if "command" in server else {}
        managed.config.setdefault("mcp_servers", {})[name] = server | env
    managed.env = _variables(agent_config, servers) | managed.env
    if servers:  # or the agent may hide their tools until the model searches for them
        managed.force("tools.tool_search.enabled", "off")


def toolsets(servers: Servers) -> list[str]:
    return [f"mcp-{name}" for name in servers]


def secrets(agent_config: AgentConfig, servers: Servers) -> list[str]:
    """Return the servers' credentials, whatever they are named. Of a URL, only the secret parts count."""
    variables = _variables(agent_config, servers)
    tables = [*servers.values(), {"env": variables, "args": list(variables.values())}]
    return [value for table in tables for value in secrets_in_mcp_server(table) if "://" not in value]


def _variables(agent_config: AgentConfig, servers: Servers) -> dict[str, str]:
    named = _VARIABLE.findall(json.dumps(servers, default=str, skipkeys=True))
    return {name: agent_config.env[name] for name in named if name in agent_config.env}
