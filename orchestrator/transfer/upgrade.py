"""Moves profiles to another image. A new agent migrates the data, so a rollback restores image and data."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, partial

from orchestrator.agent import releases
from orchestrator.doctor.image_check import prove_image
from orchestrator.errors import HermesError, Unsupported, UsageError, command
from orchestrator.gateways import lifecycle
from orchestrator.gateways.agent_data import data_versions, upgrade_command
from orchestrator.gateways.lifecycle import stopped
from orchestrator.gateways.status import status_of
from orchestrator.images.build import agent_image
from orchestrator.images.recipe import Recipe, recipe_named
from orchestrator.profiles.change import change, change_profile
from orchestrator.profiles.draft import Draft
from orchestrator.runtime import Runtime
from orchestrator.snapshots.snapshot import Snapshot
from orchestrator.snapshots.sweeper import sweep_if_killed
from orchestrator.snapshots.take import capture, take_snapshot
from orchestrator.snapshots.verify import stage_snapshot
from orchestrator.store.profile import Profile
from orchestrator.store.selection import Selection, for_each_profile
from orchestrator.store.store import Store
from orchestrator.transfer.access import keep_access, replacing

log = logging.getLogger(__name__)
_CONNECT_SECONDS = 45


@dataclass(frozen=True)
class Upgraded:
    old_image: str
    image: str
    snapshot: Snapshot | None
    """Taken just before the upgrade. None if the profile already had the image."""


def upgrade_profiles(
    store: Store,
    runtime: Runtime,
    selection: Selection,
    image: str | None,
    agent_version: str | None = None,
    *,
    allow_downgrade: bool = False,
) -> Iterator[tuple[str, Upgraded | HermesError]]:
    """Upgrade the profiles one at a time, and yield each outcome. Each image is checked only once.

    A profile gets a snapshot, is started on the new image even if it was down, and is rolled back on failure.
    """
    if bool(agent_version) == bool(image):
        raise UsageError(
            "give either --agent-version or --image",
            fix=f"For example: {command('profile upgrade --all --agent-version latest')}",
        )
    recipe = Recipe(agent_version) if agent_version else None
    prove = cache(partial(prove_image, store, runtime))

    def upgrade_one(name: str) -> Upgraded:
        new = _default_image(store.profile(name), recipe) if recipe else str(image)
        return _upgrade(store, runtime, name, new, prove, allow_downgrade=allow_downgrade)

    return for_each_profile(selection.resolve(store), upgrade_one)


def _upgrade(
    store: Store,
    runtime: Runtime,
    name: str,
    image: str,
    prove: Callable[[str], str],
    *,
    allow_downgrade: bool = False,
) -> Upgraded:
    """Move a profile to an image. A stopped one is started too, to try it, and is then stopped again.

    `prove` refuses an image that does not work, or returns the name by which to keep it.
    """
    old_image = store.profile(name).config.image
    try:
        is_current = old_image == image and image != releases.official_image(releases.LATEST)
        if is_current or (image := prove(image)) == old_image:
            return Upgraded(old_image, image, None)
        with store.profile_locked(name):
            profile = runtime.synced_profile(name)
            accepted = _accepted_schema(store, runtime, profile, image, allow_downgrade)
            was_healthy = status_of(store, runtime, profile).state == "healthy"
            with stopped(store, runtime, profile) as ran:
                snapshot = take_snapshot(store, runtime, name, "before-upgrade", as_file=True).snapshot
                changes = {"image": image, "accepted_schema": accepted}
                _start_or_roll_back(store, runtime, profile, changes, snapshot, was_healthy)
            if not ran:
                lifecycle.down(store, runtime, name)
    except HermesError as error:
        raise error.within(f"'{name}' was not upgraded") from None
    return Upgraded(old_image, image, snapshot)


def _default_image(profile: Profile, recipe: Recipe) -> str:
    """Return a release's default image. Refuse a profile on a custom one, which would lose its tools."""
    if recipe_named(profile.config.image) is None and not releases.is_official(profile.config.image):
        raise Unsupported(
            f"'{profile.name}' runs {profile.config.image}, which is not a version's default image",
            fix=f"Build an equivalent image: {upgrade_command(profile, recipe.agent_version)}",
        )
    return recipe.name


def _accepted_schema(
    store: Store, runtime: Runtime, profile: Profile, image: str, allow_downgrade: bool
) -> int | None:
    """Refuse an agent that is too old for the database. With `allow_downgrade`, return the schema instead."""
    agent, data = agent_image(runtime.engine, image).agent, data_versions(store, profile)
    if data.schema <= agent.schema_version:
        return None
    if not allow_downgrade:
        raise Unsupported(
            f"Hermes Agent {agent.version} is older than its data",
            f"Its database has schema {data.schema}, and that agent knows {agent.schema_version}.",
            f"Choose {releases.release_for(data)}, or restore a snapshot from before its last upgrade.\n"
            "To go on anyway, after a snapshot, add --allow-downgrade.",
        )
    return data.schema


def _start_or_roll_back(
    store: Store,
    runtime: Runtime,
    profile: Profile,
    changes: Mapping[str, object],
    snapshot: Snapshot,
    was_healthy: bool,
) -> None:
    """Save the changes and start the profile. On any failure, put its image and its data back."""
    old_image, was_wanted = profile.config.image, profile.wanted_marker.exists()
    # The snapshot is unpacked first, so that a rollback is known to work and needs no more disk space.
    with store.staging() as staging:
        if snapshot.encrypted:  # its key may be elsewhere, and the stopped profile is still the same
            sweep_if_killed(store.root, staging)
            capture(store, runtime, profile, folder := staging / "before")
        else:
            folder = stage_snapshot(store, runtime, snapshot, staging, despite_corruption=True).folder
        before = Profile(profile.name, folder)
        try:
            changed = change_profile(store, runtime, profile.name, lambda draft: draft.with_settings(changes))
            lifecycle.up(store, runtime, profile.name)
            if was_healthy:
                _await_health(store, runtime, changed)
        except BaseException as error:
            log.info("Putting back %s and the data of %s ...", old_image, snapshot.id)
            lifecycle.remove_container(store, runtime, profile.name, None)
            change(store, runtime, {before: partial(_rolled_back, store)})
            if not was_wanted:
                profile.wanted_marker.unlink(missing_ok=True)
            if isinstance(error, HermesError):
                fix = f"It was rolled back to {old_image} and the data that it had before."
                raise HermesError(f"on {changes['image']}, {error.what}", error.detail, fix) from None
            raise


def _rolled_back(store: Store, before: Draft) -> Draft:
    """The user may have taken some access away meanwhile. No clash may stop a rollback."""
    today = store.profile(before.name)
    return replacing(keep_access(before, today) if today.is_readable else before, today, bots="keep")


def _await_health(store: Store, runtime: Runtime, profile: Profile) -> None:
    """Wait until the profile is healthy. `up` alone accepts a bot that is still trying to connect."""
    deadline = time.monotonic() + _CONNECT_SECONDS
    while (status := status_of(store, runtime, profile)).state != "healthy":
        if time.monotonic() > deadline:
            raise HermesError(f"it is {status.state}", status.reason)
        time.sleep(1)
