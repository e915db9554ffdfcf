"""Written by hermesctl. It loads the adjustments in a container's managed folder, and elsewhere does nothing.

The agent loads the plugins of model providers however it was started, and without being told to. PYTHONPATH
would not do: the official image's launcher replaces it.
"""

import os
import sys
from importlib import import_module
from pathlib import Path

_MANAGED = os.environ.get("HERMES_MANAGED_DIR") or "/etc/hermes"

for _name in ("git_guard", "no_wal", "reroute", "home_link", "managed_mcp"):
    if Path(_MANAGED, f"{_name}.py").exists():
        if _MANAGED not in sys.path:
            sys.path.append(_MANAGED)
        import_module(_name)
