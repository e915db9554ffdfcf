"""Which cluster is meant, and how we use it."""

from dataclasses import dataclass

from orchestrator.agent import layout
from orchestrator.engines.kubernetes.naming import slug

USER = "10000:10000"
"""No folder is shared with a host, so any uid but root's will do."""


@dataclass(frozen=True)
class Cluster:
    namespace: str
    context: str | None
    image: str | None
    storage_class: str | None
    volume_size: int
    access_mode: str

    def host_name(self, container: str) -> str:
        return f"{slug(container)}.{self.namespace}.svc"

    def image_for(self, name: str) -> str:
        """Where nodes get an image. `image` stands for the default one; other versions lie beside it."""
        repository, _, tag = name.partition(":")
        if not self.image or repository != layout.default_image("").rstrip(":"):
            return name
        folder, slash, last = self.image.partition("@")[0].rpartition("/")
        theirs = folder + slash + last.partition(":")[0]
        return self.image if tag == layout.VERSION and theirs != self.image else f"{theirs}:{tag}"
