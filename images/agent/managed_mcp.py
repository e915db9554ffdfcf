"""Makes `chat` look for MCP servers. It skips that when the user's own config.yaml names none."""

from importlib import import_module

vars(import_module("hermes_cli.mcp_startup"))["_has_configured_mcp_servers"] = lambda: True
