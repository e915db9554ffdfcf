"""A cluster's settings, and the errors for what cannot be done on a cluster."""

from dataclasses import dataclass

from orchestrator.agent import layout, releases
from orchestrator.engines.kubernetes.objects import slug
from orchestrator.engines.spec import EngineInfo
from orchestrator.errors import Unsupported, command

USER = "10000:10000"
"""No folder is shared with a host, so any uid but root's will do."""
ENGINE_INFO = EngineInfo(USER, in_vm=False, selinux=False, cpus=0, architecture="", remote=True)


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
        """Return the name by which nodes pull an image.

        The `image` setting stands for our default image. Other versions are tags of the same repository.
        """
        repository, _, tag = name.partition(":")
        if not self.image or repository != layout.default_image("").rstrip(":"):
            return name
        folder, slash, last = self.image.partition("@")[0].rpartition("/")
        theirs = folder + slash + last.partition(":")[0]
        return self.image if tag == releases.DEFAULT_RELEASE and theirs != self.image else f"{theirs}:{tag}"


def no_host_folders(folder: object) -> Unsupported:
    return Unsupported(
        f"{folder} cannot be mounted on Kubernetes",
        "That folder is on this machine, and pods run on others.",
        "Copy its files into the profile's workspace/ and restart it, or let the agent clone them with git.\n"
        f"A mount that the profile already has goes with: {command('mount remove NAME PATH')}",
    )


def no_sidecars() -> Unsupported:
    return Unsupported(
        "the key relay for profiles and egress allow-lists do not work on Kubernetes",
        fix='Give the profile a key of its own, and set egress to "open" or "none".',
    )


def no_budgets() -> Unsupported:
    return Unsupported(
        "budgets do not work on Kubernetes",
        "A run's relay takes its counts with it when it ends.",
        "Leave it out. Limit the tasks with `max_turns` and `timeout`, or the key at its provider.",
    )


def no_builds(what: str) -> Unsupported:
    return Unsupported(
        f"{what} does not work on Kubernetes",
        "A cluster builds no images.",
        "Build one with Docker, push it to your registry, and name it as the profile's or the task's image.",
    )
