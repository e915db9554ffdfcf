"""Finds and removes this store's containers whose run has ended or whose profile is gone."""

from orchestrator.engines.spec import GATEWAY, PROFILE_LABEL, RUN_LABEL, role_of
from orchestrator.gateways.lifecycle import remove_container
from orchestrator.machine import Machine
from orchestrator.runs.context import sweep
from orchestrator.runs.folder import Run


def find_orphans(machine: Machine) -> list[str]:
    """Return the names of the containers that `remove_orphans` would remove."""
    containers = machine.runtime.engine.containers(machine.runtime.labels())
    of_dead_runs = [
        container.name
        for container in containers
        if RUN_LABEL in container.labels
        and not Run(machine.store.runs_dir / container.labels[RUN_LABEL]).is_live
    ]
    return [*of_dead_runs, *map(machine.runtime.container_name, _missing_profiles(machine))]


def remove_orphans(machine: Machine) -> None:
    sweep(machine)
    for name in _missing_profiles(machine):
        with machine.store.profile_locked(name):
            if not machine.store.exists(name):
                remove_container(
                    machine, name, machine.runtime.engine.find(machine.runtime.container_name(name))
                )


def _missing_profiles(machine: Machine) -> list[str]:
    """Return the profiles whose folder was removed by hand, and whose gateway is still there."""
    gateways = [
        one for one in machine.runtime.engine.containers(machine.runtime.labels()) if role_of(one) == GATEWAY
    ]
    return [
        one.labels[PROFILE_LABEL] for one in gateways if not machine.store.exists(one.labels[PROFILE_LABEL])
    ]
