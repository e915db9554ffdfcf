"""What a container of ours is for, as its role label says."""

from typing import TypeGuard

from orchestrator.engines.spec import ROLE_LABEL, Container

GATEWAY = "gateway"
SESSION = "session"
"""Runs commands for a profile that is down."""
SUBAGENT = "subagent"
CHECK = "check"
"""Has a task's files and tools, and no agent."""
RELAY = "relay"
"""Holds the model keys. There is one for the store."""
PROXY = "proxy"
"""Holds one network to its allow-list."""


def role_of(container: Container | None) -> str | None:
    return container.labels.get(ROLE_LABEL) if container else None


def is_live_gateway(container: Container | None) -> TypeGuard[Container]:
    return container is not None and container.is_live and role_of(container) == GATEWAY
