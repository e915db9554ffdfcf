"""Finds and removes this store's containers whose run has ended or whose profile is gone."""

from orchestrator.engines.spec import GATEWAY, PROFILE_LABEL, RUN_LABEL, role_of
from orchestrator.gateways.lifecycle import remove_container
from orchestrator.runs.context import sweep
from orchestrator.runs.folder import Run
from orchestrator.runtime import Runtime
from orchestrator.store.store import Store


def find_orphans(store: Store, runtime: Runtime) -> list[str]:
    """Return the names of the containers that `remove_orphans` would remove."""
    containers = runtime.engine.containers(runtime.labels())
    of_dead_runs = [
        container.name
        for container in containers
        if RUN_LABEL in container.labels and not Run(store.runs_dir / container.labels[RUN_LABEL]).is_live
    ]
    return [*of_dead_runs, *map(runtime.container_name, _missing_profiles(store, runtime))]


def remove_orphans(store: Store, runtime: Runtime) -> None:
    sweep(store, runtime)
    for name in _missing_profiles(store, runtime):
        with store.profile_locked(name):
            if not store.exists(name):
                remove_container(store, runtime, name, runtime.engine.find(runtime.container_name(name)))


def _missing_profiles(store: Store, runtime: Runtime) -> list[str]:
    """Return the profiles whose folder was removed by hand, and whose gateway is still there."""
    gateways = [one for one in runtime.engine.containers(runtime.labels()) if role_of(one) == GATEWAY]
    return [one.labels[PROFILE_LABEL] for one in gateways if not store.exists(one.labels[PROFILE_LABEL])]
