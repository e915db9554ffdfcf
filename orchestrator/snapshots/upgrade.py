"""Moves a profile to another image. A new agent migrates its data, so a rollback restores both."""

import logging
import time
from dataclasses import dataclass

from orchestrator.errors import HermesError, command
from orchestrator.fleet import images, lifecycle
from orchestrator.fleet.images.recipe import recipe_named
from orchestrator.fleet.status import status_of
from orchestrator.profiles.edit import save
from orchestrator.profiles.profile import Profile
from orchestrator.profiles.store import Store
from orchestrator.snapshots.downtime import stopped
from orchestrator.snapshots.restore import swap
from orchestrator.snapshots.snapshot import Snapshot
from orchestrator.snapshots.take import take_snapshot
from orchestrator.snapshots.verify import stage

log = logging.getLogger(__name__)
_CONNECT_SECONDS = 45


@dataclass(frozen=True)
class Upgraded:
    old_image: str
    image: str
    snapshot: Snapshot | None
    """From just before; None when there was nothing to do."""


def image_for(profile: Profile, recipe: images.Recipe) -> str:
    """A version's default image. A profile on any other would lose its extras and packages to it."""
    if recipe_named(profile.record.image) is None:
        raise HermesError(
            f"'{profile.name}' runs {profile.record.image}, which is not a version's default image",
            fix=f"Build its like: {command(f'image build --agent-version {recipe.agent_version} ...')}\n"
            f"Then: {command(f'profile upgrade {profile.name} --image IMAGE')}",
        )
    return recipe.name


def upgrade_profile(store: Store, name: str, image: str) -> Upgraded:
    """A stopped profile is started too, to prove the image, and is then stopped again."""
    if (old_image := store.profile(name).record.image) == image:
        return Upgraded(old_image, image, None)
    try:
        images.ensure_image(store.engine, image)
        with store.profile_locked(name):
            profile = store.profile(name)
            was_healthy = status_of(store, profile).state == "healthy"
            with stopped(store, profile) as ran:
                snapshot = take_snapshot(store, name, "before-upgrade", as_file=True).snapshot
                _try_image(store, profile, image, snapshot, was_healthy)
            if not ran:
                lifecycle.down(store, name)
    except HermesError as error:
        raise error.within(f"'{name}' was not upgraded") from None
    return Upgraded(old_image, image, snapshot)


def _try_image(store: Store, profile: Profile, image: str, snapshot: Snapshot, was_healthy: bool) -> None:
    old_image, was_wanted = profile.record.image, profile.wanted_marker.exists()
    # The way back is unpacked first, so that it is known to work and needs no more room on the disk.
    with store.staging() as staging:
        before = Profile(profile.name, stage(store, snapshot, staging, despite_corruption=True))
        try:
            with store.locked():
                changed = save(store, profile, record={"image": image})
            lifecycle.up(store, profile.name)
            if was_healthy:
                _await_health(store, changed)
        except BaseException as error:
            log.info("Putting back %s and the data of %s ...", old_image, snapshot.id)
            lifecycle.remove_container(store, profile.name, None)
            swap(store, before)
            if not was_wanted:
                profile.wanted_marker.unlink(missing_ok=True)
            if isinstance(error, HermesError):
                fix = f"It was rolled back to {old_image} and the data that it had before."
                raise HermesError(f"on {image}, {error.what}", error.detail, fix) from None
            raise


def _await_health(store: Store, profile: Profile) -> None:
    """`up` accepts a bot that is still retrying. One that worked before the upgrade must work after it."""
    deadline = time.monotonic() + _CONNECT_SECONDS
    while (status := status_of(store, profile)).state != "healthy":
        if time.monotonic() > deadline:
            raise HermesError(f"it is {status.state}", status.reason)
        time.sleep(1)
