"""Settings that decide who may use an agent, and what it may do unasked."""

import re
from collections.abc import Iterator
from typing import Any

from orchestrator.agent.configfile import lookup
from orchestrator.agent.home import Home
from orchestrator.agent.platforms import PLATFORMS, Platform, bots, config_blocks

APPROVAL_MODES = ("manual", "smart", "off")
# These take signed calls from programs, and have no users.
_WITHOUT_USERS = ("webhook", "msgraph_webhook", "homeassistant", "relay", "raft")
_SECRET_SETTING = re.compile(r"(^|[_-])(api_?key|token|secret|password|authorization)$", re.I)


def is_on(value: str) -> bool:
    return value.strip().lower() in ("true", "1", "yes", "on")


def platforms_with_users(home: Home) -> list[Platform]:
    in_use = {bot.platform for bot in bots(home)}
    return [one for one in PLATFORMS if one.name in in_use and one.name not in _WITHOUT_USERS]


def users_variable(platform: Platform) -> str:
    return f"{'SMS_' if platform.name == 'sms' else platform.prefix}ALLOWED_USERS"


def opened_by(home: Home, platform: Platform) -> str | None:
    """The setting that lets everyone in."""
    own = users_variable(platform).replace("ALLOWED", "ALLOW_ALL")
    switches = [name for name in (own, "GATEWAY_ALLOW_ALL_USERS") if is_on(home.env.get(name, ""))]
    wildcards = [
        name for name, users in _allow_lists(home, platform) if "*" in re.split(r"[\s,'\[\]]+", users)
    ]
    return next(iter(switches + wildcards), None)


def has_allow_list(home: Home, platform: Platform) -> bool:
    return any(users.strip(" ,") for _, users in _allow_lists(home, platform))


def approval_mode(home: Home) -> str:
    """As written, where YAML reads a bare `off` as false."""
    mode = lookup(home.config, "approvals", "mode")
    if mode is False or is_on(home.env.get("HERMES_YOLO_MODE", "")):
        return "off"
    return "smart" if mode is None else str(mode).strip().lower()


def texts(node: Any, key: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], str]]:
    """Every string of config.yaml, with the keys and indexes that lead to it."""
    if isinstance(node, str):
        yield key, node
    elif isinstance(node, dict | list):
        for part, inner in node.items() if isinstance(node, dict) else enumerate(node):
            yield from texts(inner, (*key, part))


def keys_in_config(home: Home) -> dict[tuple[Any, ...], str]:
    return {
        key: text
        for key, text in texts(home.config)
        if _SECRET_SETTING.search(str(key[-1])) and len(text) >= 8 and "${" not in text
    }


def _allow_lists(home: Home, platform: Platform) -> Iterator[tuple[str, str]]:
    groups = (f"{platform.prefix}GROUP_ALLOWED_USERS", f"{platform.prefix}ALLOWED_ROLES")
    for name in (users_variable(platform), *groups, "GATEWAY_ALLOWED_USERS"):
        yield name, home.env.get(name, "")
    for block in config_blocks(platform.name):
        for key in ((*block, "allow_from"), (*block, "extra", "allow_from")):
            yield ".".join(key), str(lookup(home.config, *key) or "")
