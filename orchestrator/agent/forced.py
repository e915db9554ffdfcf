"""Whenever the agent saves config.yaml, it deletes the user's own value for each key that we force.

That would cost a profile its disabled tools, its time zone or its model's address at the next start.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from orchestrator.agent.configfile import Key, lookup
from orchestrator.agent.home import Home

_MARK = "# The agent rewrote this file, and hermesctl put back the settings that it dropped.\n"


def leaves(config: Mapping[str, Any], above: Key = ()) -> Iterator[Key]:
    for name, value in config.items():
        if isinstance(value, dict) and value:
            yield from leaves(value, (*above, name))
        else:
            yield (*above, name)


def values_at(home: Home, keys: Iterable[Key]) -> dict[Key, object]:
    return {key: value for key in keys if (value := lookup(home.config, *key)) is not None}


def mended(home: Home, forced: Iterable[Key], own: Mapping[Key, object]) -> Home:
    """With the user's `own` values back, if it was the agent that took them out.

    The agent keeps no comment, and a person who deletes a line does. Where a file had none to tell by,
    a value comes back once; the mark then lets a second deletion stand.
    """
    if _has_comments(home.config_text):
        return home
    lost = {key: value for key, value in own.items() if lookup(home.config, *key) is None}
    # Of an entry of ours, such as the MCP server, the agent leaves an empty shell that it later trips over.
    shells = {key[:2]: None for key in forced if key[2:] and _is_hollow(lookup(home.config, *key[:2]))}
    edited = home.edited(config={**shells, **lost})
    return replace(edited, config_text=_MARK + edited.config_text) if lost else edited


def _is_hollow(node: object) -> bool:
    return isinstance(node, dict) and all(map(_is_hollow, node.values()))


def _has_comments(text: str) -> bool:
    """Those after the last setting do not count, since the agent puts advice there."""
    starts = "".join(re.findall(r"^\S", text, re.M))
    return "#" in starts.rstrip("#")
