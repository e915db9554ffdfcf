"""Describes the guard: the container that keeps another to public addresses.

It joins the network in the other's place, and the other shares its network namespace. So the rules need
nothing of the host, and without its guard a container has no network at all.
"""

import json
from dataclasses import replace

from orchestrator import bundled
from orchestrator.engines.addresses import closed_ranges
from orchestrator.engines.spec import GUARD, ROLE_LABEL, ContainerSpec, Network, Port, Resources, guard_name

# An engine that restarts both does not wait for the rules. The guard binds this socket once they hold.
_AWAIT_RULES = (
    'tries=0; until case "$(cat /proc/net/unix)" in *@hermesctl-guard*) ;; *) false ;; esac; do '
    '[ $((tries += 1)) -lt 300 ] || { echo "its network has no guard" >&2; exit 69; }; sleep 0.2; done; '
    'exec "$@"'
)


def guard_spec(network: Network, port: Port | None = None, *, restart: bool = False) -> ContainerSpec:
    """Describe a guarded network's guard, which also publishes the guarded container's port."""
    assert network.guard is not None
    given = {"closed": closed_ranges(), "openings": network.guard.openings}
    return ContainerSpec(
        name=guard_name(network.name),
        image=network.guard.image,
        command=_command(given),
        user="0:0",  # the engine gives a capability to no other user
        resources=Resources(memory=64 * 2**20, cpus=1, pids=32),
        labels={**network.labels, ROLE_LABEL: GUARD},
        network=replace(network, guard=None),
        port=port,
        restart=restart,
    )


def guard_of(spec: ContainerSpec) -> ContainerSpec | None:
    """Return the guard that must run before this container does, if it needs one."""
    if spec.network is None or spec.network.guard is None:
        return None
    return guard_spec(spec.network, spec.port, restart=spec.restart)


def once_guarded(command: tuple[str, ...]) -> tuple[str, ...]:
    """Return a command that waits for the guard's rules, and fails without them."""
    return "sh", "-c", _AWAIT_RULES, "sh", *command


def closing_command(ranges: tuple[str, ...]) -> tuple[str, ...]:
    """Return the command that makes a running guard close these ranges too."""
    return *_command({"closed": ranges}), "add"


def _command(given: object) -> tuple[str, ...]:
    return "python3", "-I", "-S", "-c", (bundled.IMAGES / "guard/main.py").read_text(), json.dumps(given)
