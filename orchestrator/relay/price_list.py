"""Lists models' prices, and keeps those set by hand in a file that the relay reads for every call."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from orchestrator.agent.account import endpoint_of
from orchestrator.agent.providers import model_name
from orchestrator.errors import NotFound, UsageError, command, did_you_mean
from orchestrator.files.atomic import make_private_folder, write_file
from orchestrator.files.schema import Model, load_json
from orchestrator.relay.keyring import prices_file, route_of
from orchestrator.relay.ledger import MAX_MODEL_LENGTH, Tokens
from orchestrator.relay.prices import HandPrices, hand_price, price
from orchestrator.store.profile import Profile
from orchestrator.store.store import Store

MAX_PRICE = 100_000
_Dollars = Annotated[float, Field(ge=0, le=MAX_PRICE)]


class Price(Model):
    """Dollars for a million tokens of each kind."""

    input: _Dollars
    output: _Dollars
    cache_read: _Dollars
    cache_write: _Dollars


class PriceList(Model):
    """The content of prices.json."""

    format: int = 1
    models: dict[str, Price] = Field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class ModelPrice:
    model: str
    price: Price | None
    source: Literal["hand", "list"] | None


def load_prices(path: Path) -> HandPrices:
    listed = (
        load_json(PriceList, path, "Remove it, and set the prices again.") if path.exists() else PriceList()
    )
    return {model: one.model_dump() for model, one in listed.models.items()}


def list_prices(store: Store, model: str | None = None) -> list[ModelPrice]:
    """Return one model's price, or those of the profiles' models and all that were set by hand."""
    by_hand = load_prices(prices_file(store))
    used = dict(store.survey(lambda one: (model_name(one.agent_config), priced_at(store, one))).values())
    return [
        _model_price(name, *used.get(name, ("openrouter" if "/" in name else "", "")), by_hand)
        for name in ([model] if model else sorted({*used, *by_hand} - {""}))
    ]


def set_price(store: Store, model: str, new: Price) -> None:
    """Set a model's price, from the next call on. It wins over the list price."""
    if model != model.strip() or not model.isprintable() or not 0 < len(model) <= MAX_MODEL_LENGTH:
        raise UsageError("that is not a model's name", fix=f"Write it as it is in: {command('price')}")
    _save_price(store, model, new)


def remove_price(store: Store, model: str) -> None:
    """Remove a price that was set by hand."""
    if model not in (by_hand := load_prices(prices_file(store))):
        fix = f"{did_you_mean(model, by_hand)}See the prices: {command('price')}"
        raise NotFound(f"no price was set by hand for {model!r}", fix=fix)
    _save_price(store, model, None)


def priced_at(store: Store, profile: Profile) -> tuple[str, str]:
    """Return the provider and base URL by which a profile's calls are priced."""
    if route := route_of(store, profile):
        return route.account.provider, route.account.base_url
    endpoint = endpoint_of(profile.agent_config)
    return (endpoint.provider, endpoint.url) if endpoint else ("", "")


def price_of_calls(
    provider: str, base_url: str, model: str, tokens: Tokens, calls: int, by_hand: HandPrices
) -> float | None:
    """Return the cost of several calls from their total. Priced as one, they would reach a dearer tier."""
    mean = Tokens(*(-(-count // max(calls, 1)) for count in tokens))
    dollars = price(provider, base_url, model, mean, by_hand=by_hand)
    return dollars and dollars * sum(tokens) / sum(mean)


def _save_price(store: Store, model: str, new: Price | None) -> None:
    """Set a model's price, or with None remove it."""
    path = prices_file(store)
    with store.locked():
        models = {**load_prices(path), model: new}
        listed = PriceList.model_validate({"models": {name: one for name, one in models.items() if one}})
        make_private_folder(path.parent)
        write_file(path, listed.model_dump_json(indent=1))


def _model_price(model: str, provider: str, url: str, by_hand: HandPrices) -> ModelPrice:
    if rates := hand_price(model, by_hand):
        return ModelPrice(model=model, price=Price(**rates), source="hand")
    # A thousand tokens, since a call with a million would be in a dearer tier.
    costs = {kind: price(provider, url, model, Tokens(**{kind: 1000})) for kind in Tokens._fields}
    known = {kind: round(cost * 1000, 6) for kind, cost in costs.items() if cost is not None}
    return ModelPrice(model=model, price=Price(**known) if known else None, source="list" if known else None)
