"""settings.toml: the machine's settings. Every key has a default."""

from ipaddress import IPv4Network
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from orchestrator.engines.spec import Resources
from orchestrator.files.schema import Bytes, Model, Seconds, Words, validate
from orchestrator.files.tomlfile import read_toml
from orchestrator.profiles.egress import Egress
from orchestrator.profiles.engine_settings import EngineSettings
from orchestrator.profiles.supervisor_settings import SupervisorSettings

MAX_CONCURRENCY = 12
PortNumber = Annotated[int, Field(ge=1024, le=65535, strict=True)]


def _address_range(text: str) -> str:
    if not (pool := IPv4Network(text)).is_private or not 8 <= pool.prefixlen <= 24:
        raise ValueError('should be a private range from /8 to /24, such as "10.214.0.0/16"')
    return text


class Limits(Model):
    memory: Bytes = Field(2 * 2**30, ge=256 * 2**20, description='Memory, such as "2g".')
    cpus: float = Field(2.0, ge=0.1, le=1024, description="Processor cores.")
    pids: int = Field(512, ge=32, description="Processes and threads.")

    def resources(self) -> Resources:
        return Resources(self.memory, self.cpus, self.pids)


class NetworkSettings(Model):
    egress: Egress = Field(
        "open", description='What agents may reach outside: "open", "none", or a list of hosts and presets.'
    )
    services: Words = Field((), description="Containers of yours that join each private network.")
    pool: Annotated[str, AfterValidator(_address_range)] = Field(
        "10.213.0.0/16", description="The range that private networks take their subnets from."
    )
    first_port: PortNumber = Field(8080, description="Where the search for a new profile's port starts.")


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
