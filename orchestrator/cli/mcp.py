"""`mcp status`"""

from dataclasses import asdict
from textwrap import indent

from orchestrator.cli import options
from orchestrator.cli.output import one_line, say, say_json
from orchestrator.errors import command
from orchestrator.health.mcp import probe_servers
from orchestrator.profiles.active import choose
from orchestrator.profiles.store import Store


def status(
    name: options.OptionalName = None, profile: options.Chosen = None, as_json: options.AsJson = False
) -> int:
    """It connects from inside the profile's container, and exits 1 if a server fails."""
    store = Store()
    chosen = choose(store, name or profile)
    servers = probe_servers(store, chosen)
    if as_json:
        say_json([asdict(server) for server in servers])
    elif not servers:
        say(f"'{chosen.name}' has no MCP server. Add one: {command(f'-p {chosen.name} mcp add')}")
    else:
        for server in servers:
            say(f"{one_line(server.name, 80)}: {server.state}")
            for line in filter(None, (", ".join(server.tools), server.error, server.fix)):
                say(indent(line, "  "))
    return int(any(server.state == "failed" for server in servers))
