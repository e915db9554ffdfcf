"""Decides who may call, and with which keys. The host's files are read anew for each call."""

import hashlib
import json
import shlex
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from orchestrator.relay.budgets import Limits, Standing
from orchestrator.relay.ledger import Spender
from orchestrator.relay.prices import HandPrices


class Refusal(Exception):
    """An error that the relay answers with itself, in place of the provider."""

    def __init__(self, status: int, kind: str, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.status, self.retry_after = status, retry_after
        # Both OpenAI's and Anthropic's clients read this shape.
        self.body = {
            "type": "error",
            "error": {"type": kind, "code": kind, "message": f"hermesctl: {message}"},
        }


@dataclass(frozen=True)
class Caller:
    """The holder of a virtual key: its budgets, and the account that it may use."""

    spender: Spender
    limits: Limits
    provider: str
    base_url: str
    upstream: str
    """The base URL as this container reaches it."""
    keys: dict[str, str] = field(repr=False)
    prices: HandPrices = field(default_factory=dict)
    is_public_only: bool = False


def identify(config: Path, virtual_key: str, secondary: str | None = None) -> Caller:
    """Look up a virtual key, for its main account or a `secondary` one. Refuse an invalid one."""
    digest = hashlib.sha256(virtual_key.encode(errors="replace")).hexdigest()
    issued = read_config(config / "grants" / f"{digest}.json")
    if not issued or (issued["expires"] and issued["expires"] < time.time()):
        raise Refusal(401, "authentication_error", "this virtual key is unknown or has been revoked")
    if not (target := issued.get("secondary", {}).get(secondary) if secondary else issued):
        raise Refusal(401, "authentication_error", "this virtual key is not for that account")
    prices = read_config(config / "prices.json").get("models", {})
    spender = Spender(**issued["spender"])
    owner = read_config(config / "budgets" / f"{spender.owner}.json")
    limits = owner.get("limits", {}) | issued["limits"]
    accounts = [target["lent"]] if "lent" in target else _accounts(config, owner.get("keys", ()))
    if found := [
        one for one in accounts if one["keys"] and _root(one["base_url"]) == _root(target["account"])
    ]:
        keys = {key["id"]: key["secret"] for account in found for key in account["keys"]}
        return Caller(
            spender,
            limits,
            found[0]["provider"],
            target["account"],
            target["upstream"],
            keys,
            prices,
            found[0].get("is_public_only", False),
        )
    message = f"the relay has no key for {target['account']} any more. Add one with `hermesctl keys add`"
    raise Refusal(401, "authentication_error", message)


def check_budgets(standings: Sequence[Standing], model: str, *, has_price: bool) -> None:
    """Refuse a call that is past a budget, or that a budget in dollars cannot count.

    The agent reports this 402 at once. It would retry a 429, or a 402 that speaks of a quota and waiting.
    """
    for standing in standings:
        if standing.is_spent:
            raise Refusal(402, "budget_exceeded", str(standing))
        if standing.unit == "dollars" and not has_price:
            message = (
                f"{standing.title} is in dollars, and the price of {model} is unknown. "
                f"Set it with `hermesctl price {shlex.quote(model)} --input DOLLARS --output DOLLARS`"
            )
            raise Refusal(402, "budget_exceeded", message)


def _accounts(config: Path, own: Sequence[str]) -> Iterator[dict[str, Any]]:
    """Yield the accounts of a profile that lists these kept keys: first its own, then those of all."""
    keyring = read_config(config / "keys.json")
    for account in keyring.get("kept", ()):
        yield account | {"keys": [key for name in own for key in account["keys"] if key["id"] == name]}
    yield from keyring.get("accounts", ())


def _root(url: str) -> str:
    return url.rstrip("/").removesuffix("/v1").lower()


def read_config(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except FileNotFoundError:
        return {}
