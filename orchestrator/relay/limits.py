"""Sets a profile's budgets, so that they hold from its next model call on."""

import logging
from collections.abc import Mapping

from orchestrator.agent.providers import model_name
from orchestrator.errors import HermesError, command
from orchestrator.fleet import grants
from orchestrator.profiles.edit import save
from orchestrator.profiles.keyring import Route, route_of
from orchestrator.profiles.profile import Profile
from orchestrator.profiles.store import Store
from orchestrator.relay.ledger import Tokens

log = logging.getLogger(__name__)


def set_budget(store: Store, name: str, changes: Mapping[str, int | str | None]) -> Profile:
    with store.locked():
        before = store.profile(name)
        route = route_of(store, before.home)
        if any(changes.values()):
            if route is None:
                raise grants.not_relayed(name, "would have a budget")
            grants.require_no_fallback(before)
            if any(isinstance(limit, str) for limit in changes.values()) and model_name(before.home):
                require_price(route, model_name(before.home))
        profile = save(store, before, record={f"budget.{period}": limit for period, limit in changes.items()})
        grants.publish_budget(store, profile)
    if (
        profile.record.budget.is_set
        and profile.wanted_marker.exists()
        and not grants.started_on_relay(before)
    ):
        log.warning("'%s' is not held to it until it restarts: %s", name, command(f"restart {name}"))
    return profile


def require_price(route: Route, model: str) -> None:
    from orchestrator.relay.prices import price

    if price(route.account.provider, route.account.base_url, model, Tokens()) is None:
        raise HermesError(
            f"the price of {model} is unknown, so a budget in dollars cannot be kept", fix="Set it in tokens."
        )
