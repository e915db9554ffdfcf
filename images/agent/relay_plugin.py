"""Written by hermesctl. It sends model calls to the relay when that holds the key, and else does nothing.

The agent loads the plugins of model providers before its first call, however it was started.
"""

import os
import sys
from importlib import import_module
from pathlib import Path

_MANAGED = os.environ.get("HERMES_MANAGED_DIR") or "/etc/hermes"

if Path(_MANAGED, "reroute.py").exists():
    sys.path.append(_MANAGED)
    import_module("reroute")
