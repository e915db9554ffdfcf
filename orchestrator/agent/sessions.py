"""Reads the tokens that the agent has recorded for its sessions, in its database."""

import os
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import Field, ValidationError

from orchestrator.agent import layout
from orchestrator.errors import InvalidFile
from orchestrator.files.databases import read_value
from orchestrator.files.schema import Model

_MAX_ROWS = 100_000
_Count = Annotated[int, Field(ge=0, lt=10**15)]
_Time = Annotated[float, Field(ge=0, lt=10**11)]

# A view or a virtual table could keep a query busy for ever.
_TABLES = "select group_concat(name, ' ') from sqlite_master where sql like 'create table %'"
_COUNTS = "api_call_count, input_tokens, output_tokens, cache_read_tokens, cache_write_tokens"
_BY_MODEL = f"""
    select session_id, model, billing_provider, billing_base_url, first_seen, last_seen, {_COUNTS}
    from session_model_usage"""
# Before 0.19 a session has one row, which keeps the address of its first call.
_BY_SESSION = f"""
    select id, model, billing_provider, billing_base_url, started_at, coalesce(latest, started_at), {_COUNTS}
    from sessions left join (select session_id, max(timestamp) as latest from messages group by 1)
    on session_id = id"""
_QUERY = """
    with every(session, model, provider, url, began, ended, calls, input, output, cache_read, cache_write)
    as ({rows}),
    used as (select * from every where ended >= {since} order by ended desc limit {limit}),
    replies as (
        select session_id, timestamp from messages
        where role = 'assistant' and session_id in (select session from used) limit 10 * {limit})
    select json_object(
        'rows', json((select json_group_array(json_object(
            'session', session, 'model', substr(coalesce(model, 'unknown'), 1, 200),
            'provider', coalesce(provider, ''), 'url', coalesce(url, ''),
            'first', coalesce(began, ended), 'last', ended, 'calls', coalesce(calls, 0),
            'tokens', json_array(input, output, cache_read, cache_write))) from used)),
        'replies', json((select json_group_array(json_array(session_id, timestamp)) from replies)))"""


class SessionUsage(Model):
    """A session's running totals for one model at one address, from its `first` call to its `last`."""

    session: str
    model: str
    provider: str
    url: str
    first: _Time
    last: _Time
    calls: _Count
    tokens: tuple[_Count, _Count, _Count, _Count]
    """Input, output, cache reads and cache writes."""


class _Answer(Model):
    rows: list[SessionUsage]
    replies: list[tuple[str, _Time]]


@dataclass(frozen=True)
class Sessions:
    rows: list[SessionUsage]
    replies: dict[str, list[float]]
    """When the model answered, by session, oldest first."""
    is_by_address: bool = True
    """False if a row may also hold calls to other addresses than its own."""

    def call_times(self, row: SessionUsage) -> list[float]:
        """Return about when a row's calls were made. The agent keeps no record of each call."""
        between = [at for at in self.replies.get(row.session, ()) if row.first < at < row.last]
        return [row.first, *between[1:], row.last] if row.calls > 1 else [row.last]


def read_sessions(data_dir: Path, since: float, scratch: Path) -> Sessions:
    """Return the newest 100,000 rows of usage with a call since a Unix time. The agent may be running."""
    database = data_dir / layout.STATE_DATABASE
    if not os.path.lexists(database):
        return Sessions([], {})
    unreadable = InvalidFile(f"the usage in {database} cannot be read")
    tables = (
        read_value(database, _TABLES, scratch) if database.is_file() and not database.is_symlink() else ""
    )
    if not {"sessions", "messages"} <= (names := set(str(tables).split())):
        raise unreadable
    is_by_address = "session_model_usage" in names
    query = _QUERY.format(rows=_BY_MODEL if is_by_address else _BY_SESSION, since=since, limit=_MAX_ROWS)
    try:
        answer = _Answer.model_validate_json(str(read_value(database, query, scratch)))
    except ValidationError:
        raise unreadable from None
    replies = defaultdict(list)
    for session, at in sorted(answer.replies):
        replies[session].append(at)
    return Sessions(answer.rows, replies, is_by_address)
