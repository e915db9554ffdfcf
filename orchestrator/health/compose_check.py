"""Finds what Compose accepts without a word: two services on one folder, port or bot."""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import combinations, product
from pathlib import Path

from orchestrator.engines.docker.endpoint import engine_sockets
from orchestrator.files.places import Place
from orchestrator.finding import Finding
from orchestrator.health.compose_reading import Published, Service, Volume

_EVERY_ADDRESS = ("", "0.0.0.0", "::")
_place = cache(Place.of)


def check_services(services: Sequence[Service]) -> list[Finding]:
    found = [finding for service in services for finding in _alone(service)]
    found += [finding for pair in combinations(services, 2) for finding in _between(*pair)]
    return list(dict.fromkeys(found))


def _alone(service: Service) -> Iterator[Finding]:
    name = f"'{service.name}'"
    if service.replicas > 1 and (service.bots or any(volume.writable for volume in service.volumes)):
        what = f"the {service.replicas} replicas of {name} share its folders and bots"
        yield Finding("error", "replicas", what, "Write one service for each profile.")
    for volume, socket in product(service.volumes, engine_sockets()):
        if isinstance(volume.source, Path) and _place(volume.source).contains(_place(socket)):
            what = f"{name} can reach the engine's socket through {volume.source}, and so control the machine"
            yield Finding("warning", "socket", what, "If it is an agent, remove that mount.")
    if service.on_host_network:
        what = f"{name} is on the host's network, so it shares every port"
        yield Finding("warning", "port", what, "Remove network_mode, and publish one port on 127.0.0.1.")
    for unread in service.unread:
        fix = "Check the file as Compose resolves it: docker compose config > resolved.yaml"
        yield Finding("warning", "unread", f"not checked for {name}: {unread}", fix)


def _between(one: Service, other: Service) -> Iterator[Finding]:
    both = f"'{one.name}' and '{other.name}'"
    for ours, theirs in product(one.volumes, other.volumes):
        if (ours.writable or theirs.writable) and (shared := _overlap(ours, theirs)):
            fix = "Give each its own, or make it read-only for both."
            yield Finding("error", "mount", f"{both} {shared}", fix)
    for mine, yours in product(one.ports, other.ports):
        if port := _common_port(mine, yours):
            yield Finding("error", "port", f"{both} both publish port {port}", "Give each its own.")
    for bot in one.bots:
        if bot in other.bots:
            fix = "Two gateways polling one bot knock each other offline. Give each its own token."
            yield Finding("error", "bot", f"{both} use the same {bot.label}", fix)


def _overlap(one: Volume, other: Volume) -> str | None:
    if isinstance(one.source, str) or isinstance(other.source, str):
        return f"both mount the volume {one.source}" if one.source == other.source else None
    ours, theirs = _place(one.source), _place(other.source)
    if ours.path == theirs.path:
        return f"both mount {ours.path}"
    return f"mount {ours.path} and {theirs.path}, which overlap" if ours.overlaps(theirs) else None


def _common_port(one: Published, other: Published) -> int | None:
    meet = one.address == other.address or one.address in _EVERY_ADDRESS or other.address in _EVERY_ADDRESS
    first = max(one.ports.start, other.ports.start)
    return (
        first
        if meet and one.protocol == other.protocol and first in one.ports and first in other.ports
        else None
    )
