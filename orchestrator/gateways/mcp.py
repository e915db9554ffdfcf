"""Asks each MCP server of a profile for its tools, from inside the profile's container."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from orchestrator.agent import layout
from orchestrator.agent.secrets import Redactor
from orchestrator.engines.process import capture
from orchestrator.errors import HermesError, command
from orchestrator.gateways.agent_data import missing_mcp_programs
from orchestrator.gateways.one_off import container_for
from orchestrator.images.build import agent_image
from orchestrator.images.programs import probe_command
from orchestrator.profiles.portability import program_fix
from orchestrator.relay.redaction import store_redactor
from orchestrator.runtime import Runtime
from orchestrator.store.profile import Profile
from orchestrator.store.store import Store

_SECONDS_EACH = 45  # the agent gives a server 30 s to connect


@dataclass(frozen=True)
class Server:
    name: str
    state: str
    """connected, failed or disabled."""
    tools: tuple[str, ...] = ()
    error: str = ""
    fix: str = ""


def probe_servers(store: Store, runtime: Runtime, profile: Profile) -> list[Server]:
    configured = profile.agent_config.config.get("mcp_servers")
    names = [str(name) for name in configured] if isinstance(configured, dict) else []
    program = probe_command("mcp_servers")
    with container_for(store, runtime, profile) as container:
        done = capture(runtime.engine, container, program, timeout=_SECONDS_EACH * (len(names) + 2))
    redact = store_redactor(store)
    if done.exit_code:
        raise HermesError(
            f"the MCP client of '{profile.name}' did not run",
            redact(done.stderr).strip().rpartition("\n")[2],
            f"Check its image and settings: {command(f'doctor {profile.name}')}",
        )
    told = {name: {"state": "failed", "error": "it did not answer in time"} for name in names}
    told |= dict(_lines(done.stdout))
    missing = missing_mcp_programs(
        profile.agent_config, agent_image(runtime.engine, profile.config.image).agent
    )
    told |= {name: {"missing": program} for name, program in missing.items()}  # we have switched these off
    return [_server(profile, name, reply, redact) for name, reply in told.items()]


def _lines(output: str) -> Iterator[tuple[str, dict[str, Any]]]:
    for line in output.splitlines():
        with suppress(ValueError, KeyError, TypeError, RecursionError):
            reply = json.loads(line)
            yield str(reply["name"]), reply


def _server(profile: Profile, name: str, reply: dict[str, Any], redact: Redactor) -> Server:
    if missing := redact(str(reply.get("missing", ""))):
        return Server(
            name, "failed", (), f"the command '{missing}' is not in the image", program_fix(profile, missing)
        )
    if reply.get("state") == "failed":
        fix = (
            f"Check mcp_servers.{name} in {profile.data_dir / layout.CONFIG}. In a container, localhost is "
            "the container itself; list a server of yours in [network] services."
        )
        return Server(name, "failed", (), redact(str(reply.get("error")))[:1000], fix)
    return Server(name, str(reply.get("state")), tuple(redact(str(tool)) for tool in reply.get("tools", ())))
