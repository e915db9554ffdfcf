"""profile.toml: what we keep about a profile. It is never mounted and holds no secret."""

from datetime import datetime
from pathlib import Path

from pydantic import Field

from orchestrator.files.schema import Model, Words, validate
from orchestrator.files.tomlfile import parse_toml
from orchestrator.profiles.settings import Egress, Limits, NetworkSettings, PortNumber


class ExtraMount(Model):
    source: str = Field(description="A folder on the host.")
    at: str = Field(description="Where the agent sees it.")
    writable: bool = Field(False, description="Whether the agent may change it.")
    shared: bool = Field(False, description="Whether other profiles may read it too.")


class NetworkOverride(Model):
    egress: Egress | None = Field(None, description="In place of the machine's setting.")
    services: Words | None = Field(None, description="In place of the machine's setting.")

    def over(self, machine: NetworkSettings) -> NetworkSettings:
        return machine.model_copy(update={key: value for key, value in self if value is not None})


class Record(Model):
    format: int = Field(1, description="The version of this file's format.")
    port: PortNumber = Field(description="The agent's API port on the host's loopback.")
    image: str = Field(min_length=1, description="The agent image.")
    created: datetime | None = Field(None, description="When the profile was made.")
    description: str = Field("", description="What the profile is for.")
    adopted_from: str | None = Field(None, description="The native profile whose bot this one took over.")
    limits: Limits = Field(default_factory=Limits)
    network: NetworkOverride = Field(default_factory=NetworkOverride)
    mounts: tuple[ExtraMount, ...] = Field((), description="Extra folders.")


def parse_record(text: str, path: Path) -> Record:
    return validate(Record, parse_toml(text, path), path)


def render_record(record: Record) -> str:
    import tomli_w

    return tomli_w.dumps({"format": record.format, **record.model_dump(exclude_defaults=True)})
