"""The agent's scheduled jobs."""

import re
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from orchestrator.agent import layout
from orchestrator.agent.auth import read_json
from orchestrator.agent.home import Home

# The gateway looks for due jobs once a minute.
_GRACE = timedelta(minutes=3)


class Job(NamedTuple):
    id: str
    name: str
    schedule: str
    active: bool
    follows_the_clock: bool
    """Whether it is set for a time of day, as against an interval or one moment."""
    next_run: datetime | None
    model: str
    """The model when it was made, unless it names its own. After a change the agent skips the job."""
    last_error: str

    def is_overdue(self, now: datetime) -> bool:
        return self.active and self.next_run is not None and now - self.next_run > _GRACE


def jobs(home: Home) -> list[dict[str, Any]]:
    listed = read_json(home, layout.JOBS).get("jobs")
    return [job for job in listed if isinstance(job, dict)] if isinstance(listed, list) else []


def paused(job: dict[str, Any], reason: str) -> dict[str, Any]:
    """The job as `hermes cron pause` would leave it."""
    now = datetime.now(UTC).isoformat()
    return {**job, "enabled": False, "state": "paused", "paused_at": now, "paused_reason": reason}


def scheduled(home: Home) -> list[Job]:
    return [
        Job(
            id=str(job.get("id")),
            name=str(job.get("name") or job.get("id")),
            schedule=str(job.get("schedule_display") or ""),
            active=bool(job.get("enabled", True)),
            follows_the_clock=isinstance(job.get("schedule"), dict) and job["schedule"].get("kind") == "cron",
            next_run=_moment(job.get("next_run_at")),
            model="" if job.get("model") else str(job.get("model_snapshot") or ""),
            last_error=str(job.get("last_error") or job.get("last_delivery_error") or ""),
        )
        for job in jobs(home)
    ]


def misread_keys(home: Home) -> list[str]:
    """A job reads its keys with a parser of its own, which knows quotes but no comments or variables."""
    lines = re.findall(r"(?m)^ *(?:export +)?(\w+_API_KEY) *= *(.*?) *$", home.env_text)
    seen = {name: re.sub(r"""^(["'])(.*)\1$""", r"\2", text) for name, text in lines}
    return [name for name, value in seen.items() if value != home.env.get(name)]


def _moment(text: object) -> datetime | None:
    try:
        moment = datetime.fromisoformat(str(text))
    except ValueError:
        return None
    if not 1970 < moment.year < 9999:
        return None
    return moment if moment.tzinfo else moment.astimezone()
