"""Every name that our programs take from inside the agent, and the modules where releases keep it.

The agent promises none of these. When a release moves one, add its new module here.
"""

from contextlib import suppress
from importlib import import_module
from typing import Any

_MODULES = {
    # name: (as of 0.19, as of 0.22)
    "SCHEMA_VERSION": ("hermes_state", "hermes_state_common"),
    "AIAgent": ("run_agent",),
    "create_custom_toolset": ("toolsets",),
    "get_fallback_chain": ("hermes_cli.fallback_config",),
    "resolve_reasoning_config": ("hermes_constants",),
    "parse_reasoning_effort": ("hermes_constants",),
    "resolve_fast_mode_overrides": ("hermes_cli.models",),
    "load_config": ("hermes_cli.config",),
    "load_hermes_dotenv": ("hermes_cli.env_loader",),
    "resolve_runtime_provider": ("hermes_cli.runtime_provider",),
    "_auth_store_lock": ("hermes_cli.auth",),
    "load_pool": ("agent.credential_pool",),
    "resolve_nous_runtime_credentials": ("hermes_cli.auth", "hermes_cli.auth_nous"),
    "build_context_files_prompt": ("agent.prompt_builder",),
    "load_soul_md": ("agent.prompt_builder",),
    "get_job": ("cron.jobs",),
    "update_job": ("cron.jobs",),
    "now": ("hermes_time",),
    "discover_mcp_tools": ("tools.mcp_tool", "tools.mcp_tool_discovery"),
    "get_mcp_status": ("tools.mcp_tool", "tools.mcp_tool_discovery"),
    "_get_mcp_servers": ("hermes_cli.mcp_config",),
    "_probe_single_server": ("hermes_cli.mcp_config",),
    "_resolve_mcp_server_config": ("hermes_cli.mcp_config",),
    "_build_safe_env": ("tools.mcp_tool", "tools.mcp_tool_config"),
    "_resolve_stdio_command": ("tools.mcp_tool", "tools.mcp_tool_config"),
    "_parse_boolish": ("tools.mcp_tool", "tools.mcp_tool_common"),
}


class UnsupportedAgent(Exception):
    """The agent lacks something that hermesctl needs of it."""

    def __init__(self, missing: str) -> None:
        super().__init__(f"this Hermes Agent has no {missing}, which hermesctl needs")


def internal(name: str) -> Any:
    """Return the agent's object of that name, from the newest module that has it."""
    for module in reversed(_MODULES[name]):
        with suppress(ModuleNotFoundError, AttributeError):
            return getattr(import_module(module), name)
    raise UnsupportedAgent(f"{_MODULES[name][-1]}.{name}")
