"""One call to a model: the request to send on, and its entry in the ledger."""

import json
import logging
import os
import time
from collections.abc import Mapping
from dataclasses import replace
from datetime import date

from images.relay.admission import Caller, Refusal, check_budgets
from images.relay.forwarding import for_provider
from images.relay.ledger_writer import LedgerWriter
from images.relay.meter import Meter, estimate_input, tier_in
from images.relay.served import BILLED, CHAT, MESSAGES
from orchestrator.relay.ledger import MAX_MODEL_LENGTH, Entry, Tokens
from orchestrator.relay.prices import Tier, price

log = logging.getLogger("relay")

_CHECKPOINT_SECONDS = 5


class Call:
    def __init__(
        self, writer: LedgerWriter, caller: Caller, path: str, body: bytes, *, beside_api: bool = False
    ) -> None:
        """`path` is below the account's /v1, or with `beside_api` below the folder that has that."""
        self.caller, self._writer, self._path, self._beside_api = caller, writer, path, beside_api
        self.is_billed = path in BILLED
        self.model, self.body, tier = _read_request(path, body) if self.is_billed else (path, body, {})
        self.meter = Meter(estimate_input(body), tier)
        self._entry: Entry | None = None
        self._checkpoint = 0.0

    @property
    def url(self) -> str:
        root = self.caller.upstream.rstrip("/")
        if self._beside_api:
            return f"{root.removesuffix('/v1')}/{self._path}"
        return f"{root.removesuffix('/v1')}/v1/{self._path}" if self._is_anthropic else f"{root}/{self._path}"

    def headers(self, given: Mapping[str, str], key: str) -> Mapping[str, str]:
        """Return the headers for the provider: the agent's, with the real key."""
        takes: tuple[str, ...] = ("Authorization",)
        if self._path.startswith(MESSAGES) or "anthropic-version" in given:
            takes = ("x-api-key",) if self.caller.provider == "anthropic" else ("x-api-key", *takes)
        return for_provider(given, key, takes=takes)

    def begin(self) -> None:
        """Check the budgets and record an estimate, before the request leaves. Refuse if that fails."""
        if not self.is_billed:
            return
        caller, day, tokens = self.caller, str(date.today()), self.meter.tokens
        entry = Entry(os.urandom(8).hex(), day, caller.spender, self.model, tokens, self._price(tokens), True)
        standings = self._writer.tally.standings(caller.spender, caller.limits, day)
        check_budgets(standings, self.model, has_price=entry.dollars is not None)
        try:
            self._writer.write(entry)
        except OSError as error:
            raise Refusal(503, "api_error", f"the relay cannot write its ledger: {error.strerror}") from None
        self._entry, self._checkpoint = entry, time.monotonic()

    def void(self) -> None:
        """Take the call out of the count, since the provider did not accept it."""
        if self._entry:
            self._write(replace(self._entry, tokens=Tokens(), dollars=0, calls=0))
            self._entry = None

    def count_chunk(self, chunk: bytes) -> None:
        """Count a chunk of the answer. Call it before the agent gets the chunk and can call again."""
        self.meter.feed(chunk)
        if self.meter.ended or time.monotonic() > self._checkpoint + _CHECKPOINT_SECONDS:
            self.count()

    def count(self) -> None:
        """Update the call's entry with the tokens seen so far."""
        tokens, estimated = self.meter.tokens, not self.meter.is_exact
        if self._entry:
            entry = replace(self._entry, tokens=tokens, dollars=self._price(tokens), estimated=estimated)
            if entry != self._entry:
                self._write(entry)
        self._checkpoint = time.monotonic()

    @property
    def _is_anthropic(self) -> bool:
        return self._path.startswith(MESSAGES) or self.caller.provider == "anthropic"

    def _price(self, tokens: Tokens) -> float | None:
        if (billed := self.meter.billed) is not None:
            return billed
        caller = self.caller
        return price(
            caller.provider,
            caller.base_url,
            self.model,
            tokens,
            kept_an_hour=self.meter.kept_an_hour,
            by_hand=caller.prices,
            tier=self.meter.tier,
        )

    def _write(self, entry: Entry) -> None:
        try:
            self._writer.write(entry, replacing=self._entry)
        except OSError as error:
            log.error("a call keeps its estimate, since the ledger cannot be written: %s", error.strerror)
        else:
            self._entry = entry


def _read_request(path: str, body: bytes) -> tuple[str, bytes, Tier]:
    """Return the model, the body to send and the tier. A chat stream is made to ask for its token counts."""
    try:
        request = json.loads(body)
    except (ValueError, RecursionError):
        request = None
    model = request.get("model") if isinstance(request, dict) else None
    if not isinstance(model, str) or not model.isprintable() or not 0 < len(model) <= MAX_MODEL_LENGTH:
        raise Refusal(400, "invalid_request_error", "the request should be a JSON object that names a model")
    if request.get("background"):
        raise Refusal(400, "invalid_request_error", "a background response cannot be counted")
    options = request.get("stream_options") or {}
    if (
        path == CHAT
        and request.get("stream")
        and isinstance(options, dict)
        and not options.get("include_usage")
    ):
        body = json.dumps({**request, "stream_options": {**options, "include_usage": True}}).encode()
    return model, body, tier_in(request)
