"""Profile in, container spec out. Nothing here touches the disk or the engine."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Literal

from orchestrator.agent import health, layout, relaying
from orchestrator.agent.home import Home
from orchestrator.agent.managed import Managed, containerised, hand_down, serve_api
from orchestrator.engines.spec import (
    BOTS_LABEL,
    ROLE_LABEL,
    SHARED_LABEL,
    ContainerSpec,
    Image,
    Mount,
    Network,
    Port,
)
from orchestrator.fleet import images
from orchestrator.fleet.delegation_tools import offer_delegation
from orchestrator.fleet.localhost import point_at_host
from orchestrator.fleet.proxy import proxy_name, proxy_spec, proxy_variables
from orchestrator.fleet.relay import relay_name
from orchestrator.fleet.roles import GATEWAY, SESSION
from orchestrator.profiles import bots
from orchestrator.profiles.keyring import Route
from orchestrator.profiles.profile import Profile
from orchestrator.profiles.store import Store
from orchestrator.profiles.tables import NetworkSettings
from orchestrator.profiles.timezones import timezone_of

# Ends by itself once no command runs in it, in case the caller was killed.
_KEEPER = ("sh", "-c", "while sleep 15 && pgrep -P 0 | grep -qvx -e 1 -e $$; do :; done")
# The agent notes these in config.yaml as it runs. They call for no restart.
_BOOKKEEPING = ("_config_version", "onboarding", "command_allowlist")
_HOME_CHANNEL = "_HOME_CHANNEL"  # /sethome writes it to .env


@dataclass(frozen=True)
class Plan:
    spec: ContainerSpec
    managed_files: dict[str, str]
    """Without the stand-in key, which is new at each start."""
    network: Network
    route: Route | None
    proxy: ContainerSpec | None


def network_settings(store: Store, profile: Profile) -> NetworkSettings:
    return profile.record.network.over(store.settings.network)


def private_network(
    store: Store, name: str, labels: Mapping[str, str], settings: NetworkSettings, route: Route | None
) -> Network:
    """With an allow-list it is closed, and the proxy is its only way out."""
    gates = [relay_name(store)] if route else []
    gates += [] if isinstance(settings.egress, str) else [proxy_name(name)]
    egress: Literal["open", "none"] = "open" if settings.egress == "open" else "none"
    return Network(
        name, labels, egress, settings.pool, settings.services, tuple(gates), relaying.CATALOG_HOSTS
    )


def agent_settings(home: Home, network: NetworkSettings, image: Image) -> Managed:
    """What we force on any agent that uses this profile's settings."""
    offline = network.egress != "open"
    managed = containerised(
        home, timezone=timezone_of(home), offline=offline, has_scanner=images.has_scanner(image)
    )
    point_at_host(managed, home)
    hand_down(managed, home, proxy_variables(network))
    return managed


def gateway_plan(
    store: Store, profile: Profile, image: Image, user: str, *, delegates: bool, route: Route | None = None
) -> Plan:
    """The spec's label is a digest of all that the gateway reads at its start."""
    home, record, network = profile.home, profile.record, network_settings(store, profile)
    name, labels = store.container_name(profile.name), store.labels(profile.name)
    managed = agent_settings(home, network, image)
    serve_api(managed)
    if route:
        relaying.point_at_relay(managed, home, route.endpoint)
    if delegates:
        offer_delegation(managed)
    private = private_network(store, name, labels, network, route)
    spec = ContainerSpec(
        name=name,
        image=record.image,
        command=("hermes", "gateway", "run"),
        user=user,
        resources=record.limits.resources(),
        labels={
            **labels,
            ROLE_LABEL: GATEWAY,
            BOTS_LABEL: ",".join(bots.fingerprints(home)),
            SHARED_LABEL: "\n".join(str(PurePosixPath(mount.at)) for mount in record.mounts if mount.shared),
        },
        env={"HERMES_HOME": layout.DATA, "HOME": "/tmp", "TZ": timezone_of(home), **proxy_variables(network)},
        mounts=_mounts(profile),
        network=private,
        port=Port(record.port, layout.API_PORT),
        health_check=health.CHECK_COMMAND,
        lasting=True,
    )
    files = managed.files()
    config = {key: value for key, value in home.config.items() if key not in _BOOKKEEPING}
    env = {name: value for name, value in home.env.items() if _HOME_CHANNEL not in name}
    spec = spec.stamped(
        image.id, repr(files), repr(env), repr(config), route.account.base_url if route else ""
    )
    return Plan(spec, files, private, route, proxy_spec(profile, private, network, user))


def session_plan(gateway: Plan) -> Plan:
    """A container for commands while the profile is down. It has the gateway's name, so never both exist."""
    labels = {**gateway.spec.labels, ROLE_LABEL: SESSION, BOTS_LABEL: ""}
    spec = replace(gateway.spec, command=_KEEPER, labels=labels, port=None, health_check=(), lasting=False)
    return replace(gateway, spec=spec)


def _mounts(profile: Profile) -> tuple[Mount, ...]:
    return (
        Mount(profile.data_dir, PurePosixPath(layout.DATA), writable=True, owned=True),
        Mount(profile.workspace_dir, PurePosixPath(layout.WORKSPACE), writable=True, owned=True),
        Mount(profile.managed_dir, PurePosixPath(layout.MANAGED), owned=True),
        *(
            Mount(Path(os.path.realpath(mount.source)), PurePosixPath(mount.at), mount.writable)
            for mount in profile.record.mounts
        ),
    )
