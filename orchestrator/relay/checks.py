"""What `doctor` says of the relay, its keys and the budgets."""

from collections.abc import Iterator
from contextlib import suppress

from orchestrator.agent.account import model_keys
from orchestrator.agent.providers import model_name
from orchestrator.engines.protocol import EngineUnavailable
from orchestrator.errors import HermesError, command
from orchestrator.finding import Finding
from orchestrator.fleet.grants import checked_route
from orchestrator.fleet.relay import relay_name
from orchestrator.profiles.keyring import load_keyring, route_of
from orchestrator.profiles.profile import Profile
from orchestrator.profiles.store import Store
from orchestrator.relay.keys import list_keys
from orchestrator.relay.limits import require_price
from orchestrator.relay.usage import standings


def findings(store: Store) -> Iterator[Finding]:
    """Nothing for a user who has no key in the relay."""
    try:
        has_keys = bool(load_keyring(store).accounts)
    except HermesError as error:
        yield Finding("error", "relay.keys", error.what, error.fix)
        return
    if has_keys:
        with suppress(EngineUnavailable):  # another check reports that
            yield _container(store)
        yield from _keys(store)


def _budgets(store: Store, profile: Profile) -> Iterator[Finding]:
    for standing in standings(store, profile):
        fix = f"To raise it: {command(f'budget {profile.name} --{standing.period} AMOUNT')}"
        check = f"budget.{standing.period}"
        if standing.is_low:
            yield Finding("error" if standing.is_spent else "warning", check, str(standing), fix)
        else:
            yield Finding("ok", check, str(standing))


def _container(store: Store) -> Finding:
    if (found := store.engine.find(relay_name(store))) and found.state == "running":
        return Finding("ok", "relay.running", "the relay runs")
    if any(store.survey(lambda one: one.wanted_marker.exists() and route_of(store, one.home)).values()):
        what = "the relay is not running, so its profiles reach no model"
        return Finding("error", "relay.running", what, f"Start it: {command('up NAME')}")
    return Finding("ok", "relay.running", "the relay starts with the first profile that needs it")


def _keys(store: Store) -> Iterator[Finding]:
    for key in list_keys(store):
        if key.state in ("rejected", "exhausted"):
            fix = f"Add another, then: {command(f'keys remove {key.id}')}"
            yield Finding("warning", "relay.keys", f"the {key.provider} key {key.id} is {key.state}", fix)


def profile_findings(store: Store, profile: Profile) -> Iterator[Finding]:
    name, route, budget = profile.name, route_of(store, profile.home), profile.record.budget
    try:
        checked_route(store, profile)
        if route and any(isinstance(limit, str) for _, limit in budget):
            require_price(route, model_name(profile.home))
    except HermesError as error:
        yield Finding("error", "budget.enforced", error.what, error.fix)
    if route and model_keys(profile.home):
        what = f"'{name}' uses the relay's key, not its own, which it can still read"
        yield Finding("warning", "relay.own-key", what, f"Move it: {command(f'keys move {name}')}")
    yield from _budgets(store, profile)
