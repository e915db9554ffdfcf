"""What we put into the agent where it has no setting, and the files in its data by which it loads that.

Each adjustment is a module of images/agent, and is in force if the managed folder has it.
"""

from orchestrator import bundled

GIT_GUARD = "git_guard.py"
"""It closes CVE-2026-71963."""
HOME_LINK = "home_link.py"
MANAGED_MCP = "managed_mcp.py"
NO_WAL = "no_wal.py"

PLUGIN = "plugins/model-providers/hermesctl/__init__.py"
STOPPED_VARIABLE = "HERMESCTL_STOPPED"
"""Set in the container of a stopped profile, where it switches the hook on."""
_HOOK = "hooks/hermesctl"
_HOOK_MANIFEST = """name: hermesctl
description: Starts no bot and no job while the profile is down.
events: ["gateway:startup"]
"""


def source(name: str) -> str:
    return (bundled.IMAGES / "agent" / name).read_text()


def loaders(*, stopped: bool) -> dict[str, str]:
    """Return the text of each file that a start writes to the data directory, by its path there."""
    hook = {f"{_HOOK}/HOOK.yaml": _HOOK_MANIFEST, f"{_HOOK}/handler.py": source("stopped_hook.py")}
    return {PLUGIN: source("plugin.py"), **(hook if stopped else {})}
