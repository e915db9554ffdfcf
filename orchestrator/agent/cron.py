"""The agent's scheduled jobs."""

from datetime import UTC, datetime
from typing import Any

from orchestrator.agent import layout
from orchestrator.agent.auth import read_json
from orchestrator.agent.home import Home


def jobs(home: Home) -> list[dict[str, Any]]:
    listed = read_json(home, layout.JOBS).get("jobs")
    return [job for job in listed if isinstance(job, dict)] if isinstance(listed, list) else []


def paused(job: dict[str, Any], reason: str) -> dict[str, Any]:
    """The job as `hermes cron pause` would leave it."""
    now = datetime.now(UTC).isoformat()
    return {**job, "enabled": False, "state": "paused", "paused_at": now, "paused_reason": reason}
