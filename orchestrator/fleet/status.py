"""How profiles are doing. The engine is asked only about those that have ever been started."""

from collections.abc import Sequence

from orchestrator.agent import layout
from orchestrator.engines.protocol import EngineUnavailable
from orchestrator.fleet.judging import Status
from orchestrator.profiles.profile import Profile
from orchestrator.profiles.store import Store


def statuses(store: Store, profiles: Sequence[Profile]) -> list[Status]:
    started = [profile for profile in profiles if profile.managed_dir.exists()]
    found = dict(zip(started, _probed(store, started), strict=True)) if started else {}
    return [found.get(profile) or Status("stopped") for profile in profiles]


def status_of(store: Store, profile: Profile) -> Status:
    return statuses(store, [profile])[0]


def address_of(store: Store, profile: Profile) -> str:
    """Where its API is, for whoever can reach it."""
    if store.cluster:
        return f"http://{store.cluster.host_name(store.container_name(profile.name))}:{layout.API_PORT}"
    return f"http://127.0.0.1:{profile.record.port}"


def _probed(store: Store, profiles: Sequence[Profile]) -> list[Status]:
    from concurrent.futures import ThreadPoolExecutor

    from orchestrator.fleet.probing import probe

    try:
        containers = {one.name: one for one in store.engine.containers(store.labels())}
    except EngineUnavailable as error:
        unknown = Status("unknown", error.what, "engine")
        return [unknown if one.wanted_marker.exists() else Status("stopped") for one in profiles]
    with ThreadPoolExecutor(16) as pool:
        return list(
            pool.map(lambda one: probe(store, one, containers.get(store.container_name(one.name))), profiles)
        )
