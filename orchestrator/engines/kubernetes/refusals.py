"""What cannot be done on a cluster, and what to do in its place."""

from orchestrator.errors import HermesError, command


def no_host_folders(folder: object) -> HermesError:
    return HermesError(
        f"{folder} cannot be mounted on Kubernetes",
        "That folder is on this machine, and pods run on others.",
        "Copy its files into the profile's workspace/ and restart it, or let the agent clone them with git.\n"
        f"A mount that the profile already has goes with: {command('mount remove NAME PATH')}",
    )


def no_gates() -> HermesError:
    return HermesError(
        "the key relay and egress allow-lists do not work on Kubernetes",
        fix='Give the profile a key of its own, and set egress to "open" or "none".',
    )


def no_builds(what: str) -> HermesError:
    return HermesError(
        f"{what} does not work on Kubernetes",
        "A cluster builds no images.",
        "Build one with Docker, push it to your registry, and name it as the profile's or the task's image.",
    )
