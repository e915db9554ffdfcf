"""settings.toml: the machine's settings. Every key has a default."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from orchestrator.files.schema import Bytes, Model, Seconds, validate
from orchestrator.files.tomlfile import read_toml
from orchestrator.profiles.engine_settings import EngineSettings
from orchestrator.profiles.supervisor_settings import SupervisorSettings
from orchestrator.profiles.tables import Limits, NetworkSettings

MAX_CONCURRENCY = 12


class SubagentSettings(Model):
    max_concurrency: int = Field(
        3, ge=1, le=MAX_CONCURRENCY, strict=True, description="The most subagents that work at once."
    )
    model: str | None = Field(None, description="A model for subagents, in place of their profile's.")
    timeout: Seconds = Field(1800, ge=1, le=86400, description="A task's deadline, unless it sets one.")
    max_turns: int = Field(50, ge=1, description="A task's limit on model calls, unless it sets one.")
    retries: int = Field(5, ge=0, le=10, description="Further tries of a model call after a 429 or a 5xx.")
    limits: Limits = Field(default_factory=Limits, description="What each subagent may use.")
    network: Literal["model", "profile"] = Field(
        "model",
        description='What a subagent on the relay reaches: the "model" alone, or what its "profile" does.',
    )


class RelaySettings(Model):
    max_concurrency: int = Field(
        8, ge=1, le=1000, strict=True, description="The most open model calls for an account. Others wait."
    )


class SnapshotSettings(Model):
    keep_last: int = Field(5, ge=0, strict=True, description="Pruning keeps a profile's newest so many.")
    keep_daily: int = Field(7, ge=0, strict=True, description="It keeps the last one of so many days.")
    keep_weekly: int = Field(4, ge=0, strict=True, description="It keeps the last one of so many weeks.")
    max_size: Bytes = Field(64 * 2**30, ge=2**20, description="The most that an archive may hold, unpacked.")
    restic_repository: str | None = Field(None, description="Where snapshots go, in place of files.")
    restic_password_file: str | None = Field(None, description="A file with that repository's password.")


class Settings(Model):
    format: int = Field(1, description="The version of this file's format.")
    engine: EngineSettings = Field(default_factory=EngineSettings)
    network: NetworkSettings = Field(default_factory=NetworkSettings)
    subagents: SubagentSettings = Field(default_factory=SubagentSettings)
    relay: RelaySettings = Field(default_factory=RelaySettings)
    supervisor: SupervisorSettings = Field(default_factory=SupervisorSettings)
    snapshots: SnapshotSettings = Field(default_factory=SnapshotSettings)


def load_settings(path: Path) -> Settings:
    return validate(Settings, read_toml(path) if path.exists() else {}, path)
