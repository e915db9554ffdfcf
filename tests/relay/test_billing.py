"""A call counts with the cost that its provider reports, or else with the price of its service tier."""

import json

import pytest

from images.relay.admission import Caller
from images.relay.call import Call
from images.relay.ledger_writer import LedgerWriter
from orchestrator.relay.ledger import Spender, day_files, read_day
from standins import eventually

TOKENS = {"prompt_tokens": 1000, "completion_tokens": 1000}
OF_CLAUDE = {"input_tokens": 1000, "output_tokens": 1000}
UPSTREAM = {"cost_details": {"upstream_inference_cost": 2}}


def counted(folder, provider, request, answer):
    caller = Caller(Spender("id", "coder"), {}, provider, "http://model", "http://model", {"id": "key"})
    call = Call(LedgerWriter(folder), caller, "chat/completions", json.dumps(request).encode())
    call.begin()
    call.count_chunk(json.dumps(answer).encode())
    call.meter.finish()
    call.count()
    [entry] = read_day(*day_files(folder))
    return entry.dollars


@pytest.mark.parametrize(
    ("usage", "dollars"),
    [
        ({"cost": 0.5}, 0.5),
        ({"cost": 0}, 0),
        ({"cost": 0.5, "is_byok": False} | UPSTREAM, 0.5),
        ({"cost": 0.1, "is_byok": True} | UPSTREAM, 2.1),
        ({"cost": 0, "is_byok": True}, 0.018),
        *(({"cost": nonsense}, 0.018) for nonsense in (-1, float("nan"), "0.5", True, None)),
    ],
)
def test_the_billed_cost_wins_over_the_list(tmp_path, usage, dollars):
    request = {"model": "anthropic/claude-sonnet-4.5"}

    assert counted(tmp_path, "openrouter", request, {"usage": TOKENS | usage}) == pytest.approx(dollars)


@pytest.mark.parametrize(
    ("model", "asked", "served", "dollars"),
    [
        ("gpt-5", None, "default", 0.01125),
        ("gpt-5", "priority", "priority", 0.0225),
        ("gpt-5", "priority", None, 0.0225),
        ("gpt-5", "auto", "priority", 0.0225),
        ("gpt-5", "priority", "default", 0.01125),
        ("gpt-5", "flex", "flex", 0.005625),
        ("o3-mini", "priority", "priority", 2.5 * 0.0055),
    ],
)
def test_openai_is_priced_by_the_tier_that_served_the_call(tmp_path, model, asked, served, dollars):
    request, answer = {"model": model, "service_tier": asked}, {"usage": TOKENS, "service_tier": served}

    assert counted(tmp_path, "openai", request, answer) == pytest.approx(dollars)


@pytest.mark.parametrize(
    ("model", "served", "dollars"),
    [
        ("claude-opus-4-8", {"speed": "fast"}, 0.06),
        ("claude-opus-4-6", {"speed": "fast"}, 0.18),
        ("claude-opus-4-6", {"speed": "standard"}, 0.03),
        ("claude-opus-4-6", {"speed": "standard", "service_tier": "priority"}, 0.03),
    ],
)
def test_anthropic_is_priced_by_the_speed_that_served_the_call(tmp_path, model, served, dollars):
    request = {"model": model, "speed": "fast"}

    assert counted(tmp_path, "anthropic", request, {"usage": OF_CLAUDE | served}) == pytest.approx(dollars)


def test_the_call_during_which_a_task_is_cancelled_counts_in_usage_and_in_its_result(relayed, provider):
    relayed.keyless("coder")
    relayed.add_key("sk-real-0123456789")
    fanout = relayed.spawn("fanout", relayed.tasks("HANG"), "--json")
    eventually(lambda: provider.calls("HANG"), 120)

    relayed.ok("runs", "cancel", "last")

    [task] = json.loads(fanout.communicate()[0])["tasks"]
    total = relayed.json("usage")["total"]
    assert task["status"] == "cancelled"
    assert task["usage"]["api_calls"] == total["calls"] == 1
    assert task["usage"]["input_tokens"] == total["input_tokens"] > 0
