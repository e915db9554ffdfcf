"""Estimates a call's cost from the list in genai-prices. This file also runs in the relay's container."""

import re
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache

from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import ModelInfo, Provider, Usage

from orchestrator.relay.ledger import Tokens

# Google's prefix and OpenRouter's routing suffixes name the same model, and the list has only that.
_DECORATION = re.compile(r"^models/|:(nitro|floor|exacto|online)(?=:|$)")
HandPrices = Mapping[str, Mapping[str, float]]
"""By model, the dollars for a million tokens of each kind."""
Tier = Mapping[str, str]
"""A call's `service_tier` and `speed`, as the providers name them."""
_DEAREST = {("service_tier", "priority"): 2.5, ("service_tier", "fast"): 2.5, ("speed", "fast"): 6}
"""For a model whose price in a dearer tier is not listed, the highest published multiple of the usual one."""


def price(
    provider: str,
    base_url: str,
    model: str,
    tokens: Tokens,
    *,
    kept_an_hour: int = 0,
    by_hand: HandPrices | None = None,
    tier: Tier | None = None,
) -> float | None:
    """Return the cost in dollars, or None if the price is unknown. A price set by hand wins.

    `kept_an_hour` is the part of the cache writes that is kept for an hour, which costs more.
    """
    plain = _DECORATION.sub("", model)
    listed = _listed(provider, base_url, plain)
    usual = _by_list(listed, tokens, kept_an_hour, {}) if listed else None
    multiple = 1.0
    if tier and listed and usual:
        multiple = (_by_list(listed, tokens, kept_an_hour, tier) or usual) / usual
    if tier and multiple == 1:
        # Anthropic's priority tier is capacity that was paid for beforehand, with no surcharge on a token.
        kinds = ("speed",) if "claude" in plain else ("service_tier",)
        multiple = max(_DEAREST.get((kind, tier.get(kind, "")), 1) for kind in kinds)
    if by_hand and (rates := hand_price(model, by_hand)):
        return multiple * sum(rates[kind] * count for kind, count in tokens._asdict().items()) / 1e6
    if usual is None:
        return 0.0 if listed and plain.endswith(":free") else None
    return multiple * usual


def hand_price(model: str, by_hand: HandPrices) -> Mapping[str, float] | None:
    return by_hand.get(model) or by_hand.get(_DECORATION.sub("", model))


def _by_list(
    listed: tuple[Provider, ModelInfo], tokens: Tokens, kept_an_hour: int, tier: Tier
) -> float | None:
    usage = Usage(
        input_tokens=tokens.input + tokens.cache_read + tokens.cache_write,
        output_tokens=tokens.output,
        cache_read_tokens=tokens.cache_read,
        cache_write_tokens=tokens.cache_write,
        cache_write_1h_tokens=min(kept_an_hour, tokens.cache_write),
    )
    calculation = listed[1].calc_price(usage, listed[0], price_context=tier)
    # The list has models without any price, and only a few of those are free.
    has_prices = any(vars(calculation.model_price).values())
    return float(calculation.total_price) if has_prices else None


@lru_cache(maxsize=1024)
def _listed(provider: str, base_url: str, model: str) -> tuple[Provider, ModelInfo] | None:
    """Find a model in the price list: by the address, else by the provider's name, else by its maker."""
    for name, url in ((None, base_url), (provider, None), (None, None)):
        with suppress(LookupError):
            return get_snapshot().find_provider_model(model, None, name, url)
    return None
