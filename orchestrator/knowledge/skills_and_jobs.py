"""Lists what a profile's agent has set up for itself: its skills and its scheduled jobs."""

from zoneinfo import ZoneInfo

from orchestrator.agent.cron import Job, scheduled, timezone_of
from orchestrator.agent.skills import Skill, skills_in
from orchestrator.store.store import Store


def list_skills(store: Store, name: str) -> list[Skill]:
    return skills_in(store.profile(name).data_dir)


def list_jobs(store: Store, name: str) -> list[Job]:
    agent_config = store.profile(name).agent_config
    return scheduled(agent_config, ZoneInfo(timezone_of(agent_config)))
