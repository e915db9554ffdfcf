"""Shows a profile, and chooses the active one."""

from dataclasses import dataclass

from orchestrator.agent.cron import timezone_of
from orchestrator.agent.memory_identity import provider_of
from orchestrator.gateways.status import (
    ProfileRow,
    address_of,
    describe_profile,
    status_of,
)
from orchestrator.knowledge import memory
from orchestrator.runtime import Runtime
from orchestrator.store.profile import ExtraMount, Profile
from orchestrator.store.settings import NetworkSettings
from orchestrator.store.store import Store, choose_profile, save_active_name


@dataclass(frozen=True, kw_only=True)
class ProfileDetails:
    """One profile's state and the settings that are in force for it."""

    profile: Profile
    summary: ProfileRow
    """Its row in `profile list`."""
    address: str
    timezone: str
    network: NetworkSettings
    vault: ExtraMount | None
    memory_files: tuple[memory.Gauge, ...]
    nudge_interval: int
    memory_provider: str | None


def show_profile(store: Store, runtime: Runtime, name: str | None = None) -> ProfileDetails:
    """Return the details of the named profile, or else of the active one."""
    profile = choose_profile(store, name)
    return ProfileDetails(
        profile=profile,
        network=profile.config.network.over(store.settings.network),
        memory_files=tuple(memory.gauges(profile.agent_config)),
        summary=describe_profile(store, runtime, profile, status_of(store, runtime, profile)),
        address=address_of(runtime, profile),
        timezone=timezone_of(profile.agent_config),
        vault=profile.config.vault,
        nudge_interval=memory.nudge_interval(profile.agent_config),
        memory_provider=provider_of(profile.agent_config) or None,
    )


def use_profile(store: Store, name: str) -> Profile:
    """Make a profile the active one, which commands use when they name none."""
    with store.locked():
        profile = store.profile(name)
        save_active_name(store, profile.name)
    return profile
