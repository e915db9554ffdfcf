"""Lets us write below a profile's data directory, where its agent could turn any folder into a link."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path, PurePosixPath

from orchestrator.errors import HermesError
from orchestrator.profiles.profile import Profile
from orchestrator.profiles.store import Store


@contextmanager
def undisturbed(store: Store, profile: Profile) -> Iterator[None]:
    """Nothing of the profile runs or starts meanwhile, and the store is locked. Keep it short."""
    with store.profile_locked(profile.name), store.locked():
        container = store.container(profile)
        running = container is not None and container.state == "running"
        with store.engine.hold(store.container_name(profile.name)) if running else nullcontext():
            yield


def make_way(root: Path, relative: str) -> Path:
    """The place of a new file or folder, once every folder above it is a real one."""
    for parent in reversed(PurePosixPath(relative).parents[:-1]):
        folder = root / parent
        if folder.is_symlink() or (folder.exists() and not folder.is_dir()):
            raise HermesError(
                f"{folder} is not a plain folder",
                "Links are not followed in a folder that an agent can write.",
                "Replace it with a real folder.",
            )
        folder.mkdir(mode=0o700, exist_ok=True)
    return root / relative
