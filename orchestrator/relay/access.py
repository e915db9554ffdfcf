"""All that starting a gateway needs from the relay. The start imports no other module of this package.

`checked_route` decides whether a profile goes through the relay. `point_at_relay` then shapes its settings,
`open_route` starts the relay, and a `VirtualKey` lets it in until `revoke_profile`.
"""

from contextlib import suppress

from orchestrator.agent import layout
from orchestrator.agent.config import AgentConfig
from orchestrator.errors import HermesError
from orchestrator.files.atomic import write_file
from orchestrator.files.untrusted import make_parents
from orchestrator.relay import periods
from orchestrator.relay.container import await_relay, ensure_relay, relay_name
from orchestrator.relay.keyring import Route, route_of
from orchestrator.relay.routing import (
    CATALOG_HOSTS,
    OPENROUTER_HOST,
    RELAY_HOST,
    VIRTUAL_KEY_VARIABLE,
    jobs_with_own_provider,
    point_at_relay,
    started_routes,
)
from orchestrator.relay.virtual_keys import (
    VirtualKey,
    checked_route,
    has_virtual_key,
    publish_budget,
    revoke_profile,
)
from orchestrator.runtime import Runtime
from orchestrator.store.profile import Profile
from orchestrator.store.store import Store

__all__ = [
    "CATALOG_HOSTS", "VIRTUAL_KEY_VARIABLE", "Route", "VirtualKey", "await_relay", "checked_route",
    "has_virtual_key", "point_at_relay", "relay_name", "revoke_profile", "route_of",
]  # fmt: skip

RELAY_HOSTS = (RELAY_HOST, OPENROUTER_HOST)
"""The names that an agent must reach without a proxy."""


def open_route(store: Store, runtime: Runtime, profile: Profile, route: Route) -> None:
    """Give the relay the profile's budgets, and start it. Call `await_relay` before the agent works."""
    publish_budget(store, profile)
    ensure_relay(store, runtime, route)


def mend_cron_jobs(profile: Profile) -> None:
    """Take the relay out of jobs that have it as a provider. Call before writing the managed folder."""
    with suppress(HermesError):  # a broken jobs file is doctor's to report, and keeps no bot offline
        if jobs := jobs_with_own_provider(profile.agent_config, AgentConfig.load(profile.managed_dir)):
            write_file(profile.data_dir / layout.JOBS, jobs)


def note_period(profile: Profile) -> None:
    """Note which addresses go through the relay from now on. Call after writing the managed folder."""
    if note := periods.Periods(profile.data_dir).from_now(started_routes(profile.managed_dir)):
        with suppress(HermesError):  # it serves only `usage`, and keeps no bot offline
            write_file(make_parents(profile.data_dir, periods.NOTE), note)
