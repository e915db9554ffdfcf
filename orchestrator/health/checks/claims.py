"""What `up` would refuse: a port, bot, key or folder that is not the profile's alone."""

from collections.abc import Iterator

from orchestrator.agent.platforms import API_KEY
from orchestrator.engines.spec import Container
from orchestrator.errors import command
from orchestrator.finding import Finding
from orchestrator.profiles import bots, mounts, ports
from orchestrator.profiles.api_key import api_key_fault
from orchestrator.profiles.edit import running_besides
from orchestrator.profiles.profile import Profile
from orchestrator.profiles.store import Store


def port(store: Store, profile: Profile) -> Iterator[Finding]:
    number = profile.record.port
    if store.has_engine:
        listening = any(number in one.ports for one in store.engine.containers(store.labels(profile.name)))
    else:
        listening = profile.wanted_marker.exists()
    ports.check(store, profile.name, number, listening=listening)
    yield Finding("ok", "claims.port", f"port {number} is its own")


def bot(store: Store, profile: Profile) -> Iterator[Finding]:
    bots.check(store, profile.name, profile.home, _neighbours(store, profile), profile.record.adopted_from)
    if bots.fingerprints(profile.home):
        yield Finding("ok", "claims.bot", "no other profile has its bots")


def folders(store: Store, profile: Profile) -> Iterator[Finding]:
    neighbours = _neighbours(store, profile)
    mounts.check_own_folders(profile, neighbours)
    mounts.check(store, profile.name, profile.record.mounts, neighbours)
    yield Finding("ok", "claims.mounts", "its folders overlap no other's")


def api_key(store: Store, profile: Profile) -> Iterator[Finding]:
    if fault := api_key_fault(store, profile.name, profile.home):
        fix = f"A start gives it a new one: {command(f'restart {profile.name}')}"
        yield Finding("warning", "claims.api-key", f"its {API_KEY} is {fault}", fix)


def _neighbours(store: Store, profile: Profile) -> list[Container]:
    return running_besides(store, profile.name) if store.has_engine else []
