"""Connects to each MCP server with the agent's own client, and prints one JSON line for each.

It runs as `python -c SOURCE` in a profile's container.
"""

import json
import shutil
from typing import Any

from hermes_cli.env_loader import load_hermes_dotenv
from hermes_cli.mcp_config import _get_mcp_servers, _probe_single_server, _resolve_mcp_server_config
from tools.mcp_tool import _build_safe_env, _parse_boolish, _resolve_stdio_command


def probe(name: str, server: dict[str, Any]) -> dict[str, Any]:
    if not _parse_boolish(server.get("enabled", True)):
        return {"state": "disabled"}
    resolved = _resolve_mcp_server_config(server)
    if "url" not in resolved and (command := str(resolved.get("command") or "")):
        path, env = _resolve_stdio_command(command, _build_safe_env(resolved.get("env")))
        if not shutil.which(path, path=env.get("PATH")):
            return {"state": "failed", "missing": command}
    return {"state": "connected", "tools": [tool for tool, _ in _probe_single_server(name, server)]}


def main() -> None:
    load_hermes_dotenv()
    for name, server in _get_mcp_servers().items():
        try:
            result = probe(name, server)
        except Exception as error:
            result = {"state": "failed", "error": str(error) or type(error).__name__}
        print(json.dumps({"name": str(name), **result}), flush=True)


if __name__ == "__main__":
    main()
