"""The relay's counting, without a network."""

import json
from dataclasses import replace
from datetime import date

import pytest
from hypothesis import given, strategies as st

from images.relay.admission import Caller, Refusal
from images.relay.call import Call
from images.relay.ledger_writer import LedgerWriter
from images.relay.meter import Meter, estimate_input
from orchestrator.relay import ledger
from orchestrator.relay.ledger import Entry, Spender, Tokens
from orchestrator.relay.prices import price

SPENDER = Spender("1", "coder")
ENTRY = Entry("a", "2026-01-31", SPENDER, "gpt-4o", Tokens(10, 1), 0.5, estimated=False)
EVENTS = (
    {"type": "message_start", "message": {"usage": {"input_tokens": 7, "cache_read_input_tokens": 5}}},
    {"type": "content_block_delta", "delta": {"text": '你好\ndata: {"usage": {"input_tokens": 0}}'}},
    {"type": "message_delta", "usage": {"output_tokens": 2}},
    {"type": "message_delta", "usage": {"output_tokens": 3, "input_tokens": None}},
    {"type": "message_stop"},
)


def metered(*chunks):
    meter = Meter(1)
    meter.streams = True
    for chunk in chunks:
        meter.feed(chunk)
    return meter


@given(st.lists(st.integers(0, 400)), st.sampled_from(["\n", "\r\n"]))
def test_the_count_does_not_depend_on_where_a_stream_is_split(cuts, newline):
    text = "".join(f": ping\ndata: {json.dumps(event, ensure_ascii=False)}\n\n" for event in EVENTS)
    stream, cuts = text.replace("\n", newline).encode(), sorted(cuts)
    meter = metered(*(stream[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)))
    assert meter.tokens == Tokens(7, 3, 5, 0)
    assert meter.is_exact


@pytest.mark.parametrize("event", ["[]", "null", "{", '{"choices": [1]}', '{"choices": 1, "usage": 2}'])
def test_an_event_that_makes_no_sense_leaves_the_estimate(event):
    meter = metered(f"data: {event}\n\ndata: [DONE]\n\n".encode())
    assert meter.tokens == Tokens(1)
    assert not (meter.is_exact)


def test_an_image_is_not_estimated_by_its_size():
    assert 1000 < estimate_input(b'{"url": "data:image/png;base64,' + b"A" * 5_000_000 + b'"}') < 2000


def test_cached_tokens_are_priced_as_such():
    tokens = Tokens(10_000, 10_000, 10_000, 10_000)
    claude = ("anthropic", "https://api.anthropic.com", "claude-sonnet-4-5", tokens)
    assert price(*claude) == pytest.approx((3 + 15 + 0.3 + 3.75) / 100)
    assert price(*claude, kept_an_hour=10_000) == pytest.approx((3 + 15 + 0.3 + 6) / 100)


@pytest.mark.parametrize(
    ("provider", "decorated", "plain"),
    [
        ("openrouter", "anthropic/claude-sonnet-4.5:nitro", "anthropic/claude-sonnet-4.5"),
        ("openrouter", "openai/gpt-4o:online:floor", "openai/gpt-4o"),
        ("gemini", "models/gemini-2.5-flash", "gemini-2.5-flash"),
    ],
)
def test_a_routing_suffix_or_googles_prefix_costs_what_the_model_does(provider, decorated, plain):
    assert price(provider, "", decorated, Tokens(1000)) > 0
    assert price(provider, "", decorated, Tokens(1000)) == price(provider, "", plain, Tokens(1000))


def test_an_unknown_price_is_not_zero():
    assert price("custom", "http://llm/v1", "my-finetune", Tokens(10_000, 10_000)) is None


def test_counts_outlive_a_torn_line_and_compaction_and_end_with_their_period(tmp_path):
    writer = LedgerWriter(tmp_path)
    writer.write(replace(ENTRY, tokens=Tokens(99), estimated=True))
    writer.write(ENTRY)
    with (path := tmp_path / "2026-01-31.jsonl").open("ab") as file:
        file.write(ENTRY.line()[:40])
    writer = LedgerWriter(tmp_path)
    writer.write(replace(ENTRY, id="b"))
    writer.write(replace(ENTRY, id="c", day="2026-01-30"))
    writer.sync_and_compact(date(2026, 2, 2))

    assert ledger.read_day(path) == [replace(ENTRY, tokens=Tokens(20, 2), dollars=1, calls=2)]
    assert path.read_bytes().count(b"\n") == 1
    for tally in (writer.tally, LedgerWriter(tmp_path).tally):
        for day, spent in (("2026-01-31", [22, 1.5]), ("2026-02-01", [0, 0])):
            assert [
                one.spent for one in tally.standings(SPENDER, {"daily": 9, "monthly": "$9"}, day)
            ] == spent


def test_a_call_that_cannot_be_written_down_is_not_made(tmp_path):
    caller = Caller(SPENDER, {}, "openai", "http://llm/v1", "http://llm/v1", {})
    call = Call(LedgerWriter(tmp_path / "gone"), caller, "responses", b'{"model": "gpt-4o"}')
    with pytest.raises(Refusal, match="cannot write its ledger"):
        call.begin()
