"""The agent's scheduled jobs, and the time zone that they run in."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo, available_timezones

import tzlocal

from orchestrator.agent import layout
from orchestrator.agent.auth import load_json
from orchestrator.agent.config import AgentConfig
from orchestrator.agent.configfile import lookup
from orchestrator.digest import short_digest
from orchestrator.errors import HermesError, InvalidFile, UsageError, did_you_mean

TIMEZONE_VARIABLE = "HERMES_TIMEZONE"

# The gateway looks for due jobs once a minute.
_GRACE = timedelta(minutes=3)
_MINUTES = {"m": 1, "h": 60, "d": 1440}
_CRON_FIELDS = {"minute": (0, 59), "hour": (0, 23), "day": (1, 31), "month": (1, 12), "weekday": (0, 7)}
_CRON_PART = re.compile(r"(?:\*|(\d+)(?:-(\d+))?)(?:/0*[1-9]\d*)?", re.ASCII)
_MEANT_AS_FALSE = ("false", "no", "off", "0")


class Job(NamedTuple):
    id: str
    name: str
    schedule: str
    active: bool
    follows_the_clock: bool
    """Whether it is set for a time of day, as against an interval or one moment."""
    next_run: datetime | None
    model: str
    """The profile's model when the job was made; after a change the agent skips the job.

    Empty if the job names its own model.
    """
    provider: str
    """The profile's provider when the job was made, with the same rules as `model`."""
    last_error: str

    def is_overdue(self, now: datetime) -> bool:
        return self.active and self.next_run is not None and now - self.next_run > _GRACE


def timezone_of(agent_config: AgentConfig) -> str:
    """Return the time zone in .env, else in config.yaml, else the host's. Refuse an unknown name."""
    chosen = agent_config.env.get(TIMEZONE_VARIABLE, "").strip() or agent_config.setting("timezone")
    return check_timezone(chosen) if chosen else _host_timezone()


def check_timezone(name: str) -> str:
    """Return the name, or raise if it is no IANA time zone."""
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        hint = did_you_mean(name, available_timezones())
        raise HermesError(
            f"unknown time zone {name[:80]!r}",
            fix=f"{hint}Use a name such as Europe/Lisbon or Asia/Shanghai.",
        ) from None
    return name


def jobs_file(agent_config: AgentConfig) -> dict[str, Any]:
    """Return the jobs file as an object. The agent also takes a bare list, and line breaks in strings."""
    content = load_json(agent_config, layout.JOBS, strict=False)
    if not isinstance(content, dict | list):
        raise InvalidFile(
            f"{agent_config.folder / layout.JOBS} should hold a JSON object",
            fix="Correct or remove the file.",
        )
    return content if isinstance(content, dict) else {"jobs": content}


def jobs(agent_config: AgentConfig) -> list[dict[str, Any]]:
    """Return each job as it is stored. In a file that keys them by id, the key is the id of one with none."""
    listed = jobs_file(agent_config).get("jobs")
    if isinstance(listed, dict):
        return [job | {"id": job.get("id") or key} for key, job in listed.items() if isinstance(job, dict)]
    return [job for job in listed if isinstance(job, dict)] if isinstance(listed, list) else []


def is_keyed(agent_config: AgentConfig) -> bool:
    """Tell whether the file holds its jobs by id, which only agents after 0.19 can read."""
    return isinstance(jobs_file(agent_config).get("jobs"), dict)


def paused(job: dict[str, Any], reason: str) -> dict[str, Any]:
    """Return the job as `hermes cron pause` would leave it."""
    now = datetime.now(UTC).isoformat()
    return {**job, "enabled": False, "state": "paused", "paused_at": now, "paused_reason": reason}


def parse_schedule(text: str) -> dict[str, Any]:
    """Return a repeating schedule as the agent stores it. Raise ValueError for any other text."""
    words = text.lower().split()
    if every := re.fullmatch(r"every ([1-9][0-9]{,5}) ?(m|h|d)(?:in|inute|r|our|ay)?s?", " ".join(words)):
        minutes = int(every[1]) * _MINUTES[every[2]]
        return {"kind": "interval", "minutes": minutes, "display": f"every {minutes}m"}
    if len(words) != len(_CRON_FIELDS):
        raise ValueError('should be five fields of cron, such as "30 7 * * 1-5", or like "every 2h"')
    for word, (field, (least, most)) in zip(words, _CRON_FIELDS.items(), strict=True):
        for part in map(_CRON_PART.fullmatch, word.split(",")):
            if not part or not all(least <= int(number) <= most for number in part.groups() if number):
                raise ValueError(f"its {field} should be *, or numbers from {least} to {most}")
    return {"kind": "cron", "expr": " ".join(words), "display": " ".join(words)}


def schedule_text(job: dict[str, Any]) -> str | None:
    """Return a job's schedule as `parse_schedule` takes it, or None if the job does not repeat for ever."""
    kind = None if lookup(job, "repeat", "times") else lookup(job, "schedule", "kind")
    if kind == "interval":
        return f"every {lookup(job, 'schedule', 'minutes')}m"
    return " ".join(str(lookup(job, "schedule", "expr")).split()) if kind == "cron" else None


def recurring(stored: list[dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """Return the jobs that repeat, sorted by name. Of several with one name, the first counts."""
    return dict(sorted({_name(job): job for job in reversed(stored) if schedule_text(job)}.items()))


def repeated_names(stored: list[dict[str, Any]]) -> list[str]:
    """Return the names that several repeating jobs have."""
    names = Counter(_name(job) for job in stored if schedule_text(job))
    return [name for name, times in names.items() if times > 1]


def with_job(
    stored: list[dict[str, Any]], name: str, fields: Mapping[str, Any] | None
) -> list[dict[str, Any]]:
    """Return the jobs with the repeating job `name` updated or added, or removed if `fields` is None."""
    if fields is None:
        return [job for job in stored if not (schedule_text(job) and _name(job) == name)]
    old = recurring(stored).get(name)
    if old is None and not (fields.get("schedule") and (fields.get("prompt") or fields.get("skills"))):
        raise UsageError(f"the new job {name!r} needs a schedule and a prompt")
    blank = {
        "repeat": {"times": None, "completed": 0},
        "enabled": True,
        "state": "scheduled",
        "deliver": "local",
    }
    job = {**(old or {"id": short_digest(name + repr(stored), 12), **blank}), "name": name, **fields}
    if "schedule" in fields:  # the agent works out the next run of a job that has none
        job |= {
            "schedule": parse_schedule(job["schedule"]),
            "schedule_display": job["schedule"],
            "next_run_at": None,
        }
    if "skills" in fields:
        job["skill"] = next(iter(job["skills"]), None)
    if fields.get("enabled"):
        job |= {"state": "scheduled", "paused_at": None, "paused_reason": None, "next_run_at": None}
    elif "enabled" in fields:
        job = paused(job, "enabled = false in the fleet file")
    return [job if one is old else one for one in stored] if old else [*stored, job]


def jobs_text(agent_config: AgentConfig, stored: list[dict[str, Any]]) -> str:
    """Return the text of the jobs file, in the shape that it has, with these jobs in place of its own."""
    content = jobs_file(agent_config)
    if not isinstance(old := content.get("jobs"), dict):
        return json.dumps(content | {"jobs": stored}, indent=2)
    keyed = {key: value for key, value in old.items() if not isinstance(value, dict)}
    ids = {key: str(job.get("id") or key) for key, job in old.items() if key not in keyed}
    for job in stored:
        own_keys = (key for key in ids if ids[key] == _id(job) and key not in keyed)
        keyed[next(own_keys, _id(job))] = job
    return json.dumps(content | {"jobs": keyed}, indent=2)


def scheduled(agent_config: AgentConfig, zone: tzinfo | None = None) -> list[Job]:
    """Return the parsed jobs. A time with no offset is in `zone`, as the container's clock is."""
    return [
        Job(
            id=_id(job),
            name=_name(job),
            schedule=_schedule(job),
            active=bool(job.get("enabled", True)),
            follows_the_clock=isinstance(job.get("schedule"), dict) and job["schedule"].get("kind") == "cron",
            next_run=_parse_time(job.get("next_run_at"), zone),
            model="" if job.get("model") else str(job.get("model_snapshot") or ""),
            provider="" if job.get("provider") else str(job.get("provider_snapshot") or ""),
            last_error=str(job.get("last_error") or job.get("last_delivery_error") or ""),
        )
        for job in jobs(agent_config)
    ]


def misread(agent_config: AgentConfig) -> Iterator[tuple[str, str]]:
    """Yield each thing that the agent misreads in the jobs file, with what to write instead."""
    listed = jobs_file(agent_config).get("jobs", [])
    listed = list(listed.values()) if isinstance(listed, dict) else listed
    if not isinstance(listed, list) or not all(isinstance(job, dict) for job in listed):
        yield 'no job runs: "jobs" is not a list of objects', '{"jobs": [{...}, {...}]}'
    for job in jobs(agent_config):
        if isinstance(flag := job.get("enabled"), str) and flag.strip().lower() in _MEANT_AS_FALSE:
            yield f'job {_name(job)!r} runs: its "enabled" is text, which counts as true', '"enabled": false'
        if isinstance(job.get("schedule"), str):
            what = f'job {_name(job)!r} does not repeat: its "schedule" is text, which the agent discards'
            yield what, '"schedule": {"kind": "cron", "expr": "0 9 * * *"}'


def _host_timezone() -> str:
    try:
        return check_timezone(tzlocal.get_localzone_name() or "UTC")
    except (KeyError, ValueError, OSError, HermesError):
        return "UTC"


def _id(job: dict[str, Any]) -> str:
    return str(job.get("id") or job.get("job_id") or "unknown")


def _name(job: dict[str, Any]) -> str:
    label = str(job.get("prompt") or job.get("script") or _id(job))[:50]
    return str(job.get("name") or "").strip() or label.strip()


def _schedule(job: dict[str, Any]) -> str:
    parts = (lookup(job, "schedule", key) for key in ("display", "value", "expr", "run_at"))
    return str(job.get("schedule_display") or next(filter(None, parts), ""))


def _parse_time(text: object, zone: tzinfo | None) -> datetime | None:
    try:
        moment = datetime.fromisoformat(str(text))
    except ValueError:
        return None
    if not 1970 < moment.year < 9999:
        return None
    return moment if moment.tzinfo else moment.replace(tzinfo=zone).astimezone(zone)
