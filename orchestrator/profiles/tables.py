"""The tables that settings.toml and profile.toml have in common."""

from ipaddress import IPv4Network
from typing import Annotated

from pydantic import AfterValidator, Field

from orchestrator.engines.spec import Resources
from orchestrator.files.schema import Bytes, Model, Words
from orchestrator.profiles.egress import Egress

FIRST_PORT = 8080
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
    first_port: PortNumber = Field(
        FIRST_PORT, description="Where the search for a new profile's port starts."
    )
