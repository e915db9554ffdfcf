"""Prints, as JSON, which Hermes Agent an image holds and what it can do.

It runs once for each image, in a container with no network and nothing mounted.
"""

import json
import os
import platform
import shutil
import sqlite3
import sys
from contextlib import redirect_stdout
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from images.probes.internals import internal

IMAGE_HOME = os.environ.get("HERMES_HOME", "/nonexistent")
_LIBRARIES = ("aiohttp", "mcp", "mem0", "honcho", "hindsight_client", "supermemory")


def source_folder() -> Path:
    return Path(str(import_module("hermes_cli").__file__)).parents[1]


def install_folder() -> Path:
    """Return the folder that holds the agent's environment, and its source if that lies beside it."""
    prefix = Path(sys.prefix)
    return prefix.parent if prefix.name in (".venv", "venv") else prefix


def bundled_skills() -> str | None:
    named = os.environ.get("HERMES_BUNDLED_SKILLS")
    beside = (Path(folder, "skills") for folder in (source_folder(), install_folder(), IMAGE_HOME))
    folders = [Path(named)] if named else beside
    return next((str(folder) for folder in folders if any(folder.rglob("SKILL.md"))), None)


def programs() -> list[str]:
    folders = [folder for folder in map(Path, os.get_exec_path()) if os.access(folder, os.R_OK | os.X_OK)]
    return sorted({file.name for folder in folders for file in folder.glob("*") if os.access(file, os.X_OK)})


def describe() -> dict[str, Any]:
    defaults = import_module("hermes_cli.config").DEFAULT_CONFIG
    tool_search = defaults.get("tools", {}).get("tool_search", {})
    source = source_folder()
    return {
        "python": sys.executable,
        "python_version": platform.python_version(),
        "command": shutil.which("hermes") or str(Path(sys.executable).with_name("hermes")),
        "install_folder": str(install_folder()),
        "version": import_module("hermes_cli").__version__,
        "config_version": defaults["_config_version"],
        "schema_version": internal("SCHEMA_VERSION"),
        "sqlite_version": sqlite3.sqlite_version,
        "bundled_skills": bundled_skills(),
        "programs": programs(),
        "libraries": [name for name in _LIBRARIES if find_spec(name)],
        "memory_providers": sorted(init.parent.name for init in source.glob("plugins/memory/*/__init__.py")),
        "has_managed_scope": (source / "hermes_cli/managed_scope.py").exists(),
        "has_journal_setting": "journal_mode" in defaults.get("database", {}),
        "uses_scanner": (source / "tools/tirith_security.py").exists(),
        # Agents that list deferred tools defer every MCP tool. Earlier ones defer only a large set.
        "defers_mcp_tools": "listing" in tool_search,
        "has_open_folders": all(is_open_to_all(Path(name)) for name in ("/workspace", "/scratch")),
    }


def is_open_to_all(folder: Path) -> bool:
    return folder.is_dir() and folder.stat().st_mode & 0o777 == 0o777


if __name__ == "__main__":
    os.environ["HERMES_HOME"] = "/tmp/home"
    with redirect_stdout(sys.stderr):
        found = describe()
    print(json.dumps(found))
