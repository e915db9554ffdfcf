"""Gives a gateway our delegation tools, as an MCP server in its managed folder."""

from orchestrator import bundled
from orchestrator.agent import layout
from orchestrator.agent.managed import Managed

SERVER = "subagents"
_FILES = ("tools.sh", "tools.py", "tools.json")
_CALL_SECONDS = 600  # above the longest wait that a call may ask for


def offer_delegation(managed: Managed) -> None:
    managed.programs |= {name: (bundled.IMAGES / "delegation" / name).read_text() for name in _FILES}
    program = [f"{layout.MANAGED}/{_FILES[0]}", layout.PYTHON]
    managed.force(f"mcp_servers.{SERVER}", {"command": "/bin/sh", "args": program, "timeout": _CALL_SECONDS})
