"""Containers and networks of this store that nothing owns any more."""

from orchestrator.engines.spec import PROFILE_LABEL, RUN_LABEL
from orchestrator.fleet.lifecycle import remove_container
from orchestrator.fleet.roles import GATEWAY, role_of
from orchestrator.profiles.store import Store
from orchestrator.subagents.bench import sweep
from orchestrator.subagents.journal import Run


def find_orphans(store: Store) -> list[str]:
    containers = store.engine.containers(store.labels())
    of_dead_runs = [
        container.name
        for container in containers
        if RUN_LABEL in container.labels and not Run(store.runs_dir / container.labels[RUN_LABEL]).is_live
    ]
    return [*of_dead_runs, *map(store.container_name, _vanished(store))]


def collect_orphans(store: Store) -> None:
    sweep(store)
    for name in _vanished(store):
        with store.profile_locked(name):
            if not store.exists(name):
                remove_container(store, name, store.engine.find(store.container_name(name)))


def _vanished(store: Store) -> list[str]:
    """Profiles whose folder was removed by hand, and whose gateway still holds a port and a bot."""
    gateways = [one for one in store.engine.containers(store.labels()) if role_of(one) == GATEWAY]
    return [one.labels[PROFILE_LABEL] for one in gateways if not store.exists(one.labels[PROFILE_LABEL])]
