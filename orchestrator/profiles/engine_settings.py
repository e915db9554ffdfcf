"""The [engine] table of settings.toml."""

from typing import Literal

from pydantic import Field

from orchestrator.engines.kubernetes.cluster import Cluster
from orchestrator.files.schema import Bytes, Model


class EngineSettings(Model):
    kind: Literal["docker", "kubernetes"] = Field(
        "docker",
        description='What runs the containers: "docker" or "kubernetes". The rest is for the latter.',
    )
    context: str | None = Field(None, description="A context of your kubeconfig; by default the current one.")
    namespace: str = Field(
        "hermesctl",
        pattern=r"^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$",
        description="It must exist. The cap and the bot claims hold over all of it.",
    )
    image: str | None = Field(
        None, min_length=1, description="The agent image in a registry that the nodes can pull from."
    )
    storage_class: str | None = Field(None, description="For profiles' volumes; by default the cluster's.")
    volume_size: Bytes = Field(10 * 2**30, ge=2**28, description='The size of a new volume, such as "10g".')
    access_mode: Literal["ReadWriteOncePod", "ReadWriteOnce"] = Field(
        "ReadWriteOncePod",
        description='Of a new volume. "ReadWriteOnce" is for a driver that lacks the other.',
    )

    def cluster(self) -> Cluster | None:
        return self.as_cluster() if self.kind == "kubernetes" else None

    def as_cluster(self) -> Cluster:
        return Cluster(**self.model_dump(exclude={"kind"}))
