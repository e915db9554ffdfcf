"""Keeps the agent's databases out of WAL mode, for a release that has no setting for that."""

import os
import re
import sqlite3
from typing import Any

_ASKS_FOR_WAL = re.compile(r"\s*pragma\s+journal_mode\s*=\s*wal\b", re.I)
_connect = sqlite3.connect


class _RefusesWal(sqlite3.Connection):
    def execute(self, sql: str, *parameters: Any) -> sqlite3.Cursor:
        return super().execute("PRAGMA journal_mode" if _ASKS_FOR_WAL.match(sql) else sql, *parameters)


def connect_without_wal(database: Any, *arguments: Any, **options: Any) -> Any:
    """Connect so that a request for WAL mode only reads the mode, if the database is in the agent's home."""
    path = os.fsdecode(database)
    if f"{os.environ.get('HERMES_HOME')}/" in f"{path} {os.path.realpath(path)}":
        own = options.get("factory")
        options["factory"] = type(own.__name__, (_RefusesWal, own), {}) if own else _RefusesWal
    return _connect(database, *arguments, **options)


sqlite3.connect = connect_without_wal
