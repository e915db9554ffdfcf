"""Adjustments for which the agent has no setting. Python imports this file from the managed folder.

Two are switched on by a variable of the container. `hermes image check` tells whether both still work.
"""

import os
import re
import sqlite3
from importlib import import_module
from importlib.util import find_spec
from typing import Any

_ASKS_FOR_WAL = re.compile(r"\s*pragma\s+journal_mode\s*=\s*wal\b", re.I)
_connect = sqlite3.connect


class _RefusesWal(sqlite3.Connection):
    def execute(self, sql: str, *parameters: Any) -> sqlite3.Cursor:
        return super().execute("PRAGMA journal_mode" if _ASKS_FOR_WAL.match(sql) else sql, *parameters)


def connect_without_wal(database: Any, *arguments: Any, **options: Any) -> Any:
    """Connect so that a request for WAL mode only reads the mode, if the database is in the agent's home."""
    if f"{os.environ.get('HERMES_HOME')}/" in os.fsdecode(database):
        own = options.get("factory")
        options["factory"] = type(own.__name__, (_RefusesWal, own), {}) if own else _RefusesWal
    return _connect(database, *arguments, **options)


def find_managed_mcp_servers() -> None:
    """Make `chat` look for MCP servers. It skips that when the user's own config.yaml names none."""
    vars(import_module("hermes_cli.mcp_startup"))["_has_configured_mcp_servers"] = lambda: True


if os.environ.get("HERMESCTL_FORBID_WAL"):
    sqlite3.connect = connect_without_wal
if find_spec("hermes_cli"):
    import_module("git_guard")
if os.environ.pop("HERMESCTL_MANAGED_MCP", None) and find_spec("hermes_cli"):
    find_managed_mcp_servers()
