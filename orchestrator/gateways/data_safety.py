"""The two steps of a start that put the agent's data at risk, and so take a snapshot first."""

import logging

from orchestrator.agent.releases import DataVersions
from orchestrator.errors import HermesError
from orchestrator.files import databases
from orchestrator.gateways.agent_data import data_versions, version_mismatch, wal_databases
from orchestrator.images.probe import AgentImage
from orchestrator.machine import Machine, Runtime
from orchestrator.profiles.edit import save
from orchestrator.snapshots.take import take_snapshot
from orchestrator.store.profile import Profile, last_start

log = logging.getLogger(__name__)


def check_downgrade(machine: Machine, profile: Profile, image: AgentImage, *, allow: bool) -> None:
    """Refuse to start an older agent on a newer database. Only warn if the profile is already up that way.

    `allow` takes a snapshot instead, and saves the consent in profile.toml.
    """
    data, agent = data_versions(machine.store, profile), image.agent
    if data.schema <= max(agent.schema_version, profile.config.accepted_schema):
        return
    mismatch = version_mismatch(profile, data, agent.version, agent.formats)
    if allow:
        snapshot = take_snapshot(machine, profile.name, "before-downgrade", as_file=True).snapshot
        log.warning("%s. Its data as it was is in the snapshot %s", mismatch.what, snapshot.id)
        with machine.store.locked():
            save(
                machine.store,
                machine.store.profile(profile.name),
                profile_config={"accepted_schema": data.schema},
            )
    elif _already_runs(machine.runtime, profile, image, data):
        log.warning("'%s' keeps running, but %s", profile.name, mismatch)
    else:
        raise mismatch


def convert_databases(machine: Machine, profile: Profile) -> None:
    """Move the databases out of WAL mode, after a snapshot. Call while the profile has no container.

    A failure is only a warning, unless the engine runs in a VM.
    """
    if not (found := wal_databases(profile)):
        return
    try:
        snapshot = take_snapshot(machine, profile.name, "before-conversion", as_file=True).snapshot
        for database in found:
            databases.leave_wal(database)
        log.info("The databases of '%s' now use the rollback journal. Before: %s", profile.name, snapshot.id)
    except HermesError as error:
        if machine.runtime.engine.info().in_vm:  # there WAL corrupts within minutes
            raise
        log.warning("the databases of '%s' stay in WAL mode, which can corrupt: %s", profile.name, error)


def _already_runs(runtime: Runtime, profile: Profile, image: AgentImage, data: DataVersions) -> bool:
    """Tell whether the profile is up, and was last started with this image on this database schema."""
    if not profile.wanted_marker.exists():
        return False
    if started := last_start(profile):
        return started.image_id == image.image.id and data.schema <= started.schema_version
    container = runtime.container(profile)
    return container is None or container.image_id == image.image.id
