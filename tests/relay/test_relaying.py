"""Rotation, waiting and counting, as a provider sees them."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from orchestrator.relay.keyring import key_id
from standins import eventually

FIRST, SECOND, THIRD = (f"sk-real-{word}-0123456789" for word in ("first", "second", "third"))
PATHS = ("chat/completions", "responses", "messages")


@pytest.mark.parametrize("count", [4, pytest.param(12, marks=pytest.mark.long)])
def test_a_fan_out_loses_no_task_to_a_rate_limited_key(relayed, provider, count):
    relayed.settings(subagents={"retries": 0})
    relayed.keyless("coder")
    relayed.add_key(FIRST, status=429, headers={"Retry-After": "3600"})
    relayed.add_key(SECOND)

    done = relayed.json("fanout", relayed.tasks(*(f"Say {number}." for number in range(count))))

    assert [task["status"] for task in done["tasks"]] == ["succeeded"] * count
    keys = [call["key"] for call in provider.calls()]
    assert keys.count(SECOND) == count
    assert 1 <= keys.count(FIRST) <= 2  # two tasks may start at once
    assert [key["state"] for key in relayed.json("keys", "list")] == ["rate-limited", "ready"]
    assert relayed.json("usage")["total"]["total_tokens"] == count * provider.tokens_a_call


def test_usage_is_the_providers_count_and_a_cut_stream_is_an_estimate(relayed, provider):
    relayed.keyless("coder")
    relayed.add_key(FIRST)
    relayed.hold_open("coder")

    for path in PATHS:
        for stream in (False, True):
            assert relayed.post("coder", path=path, stream=stream)[::2] == (200, 0)
    exact = relayed.json("usage")["total"]
    assert exact | {"dollars": None} == {
        "name": "total",
        "calls": 6,
        "input_tokens": 6 * 4000 + 2 * 900,  # the responses protocol has no count of cache writes
        "output_tokens": 6 * 100,
        "cache_read_tokens": 6 * 5000,
        "cache_write_tokens": 4 * 900,
        "total_tokens": 6 * provider.tokens_a_call,
        "estimated_calls": 0,
        "estimated_tokens": 0,
        "dollars": None,
        "unpriced_calls": 0,
        "sources": ["relay"],
    }
    assert exact["dollars"] == pytest.approx(6 * (4900 * 2.5 + 5000 * 1.25 + 100 * 10) / 1e6)

    relayed.add_key(SECOND)
    for path in PATHS:
        for ending, seconds, curl_exit in (("HANG", 1, 28), ("CUT", 60, 18)):
            status, text, code = relayed.post(
                "coder", ending, path, stream=True, seconds=seconds, model=ending
            )
            assert status == 200
            assert "data: " in text
            assert code == curl_exit
    eventually(lambda: all(call["ended"] for call in provider.calls()))
    assert [call["key"] for call in provider.calls()] == [FIRST] * 12

    rows = {row["name"]: row for row in relayed.json("usage", "--by", "model")["by_model"]}
    for row in (rows["HANG"], rows["CUT"]):
        assert row["calls"] == 3
        assert row["estimated_calls"] == 3
        assert row["output_tokens"] == 300
        assert row["dollars"] is None
    table = relayed.ok("usage").stdout
    assert all(sign in table for sign in ("~", "+ unknown", "█", "PROFILE", "MODEL", "DAY"))

    assert relayed.post("coder", path="files")[0] == 404
    assert relayed.post("coder", key="sk-made-up")[0] == 401
    assert relayed.post("coder", model=None)[0] == 400
    assert relayed.post("coder", path="responses", background=True)[0] == 400
    assert len(provider.calls()) == 12


def test_keys_take_turns_and_calls_wait_for_the_account(relayed, provider):
    relayed.settings(relay={"max_concurrency": 2})
    relayed.keyless("coder")
    relayed.keyless("other")
    relayed.add_key(FIRST, status=429, headers={"Retry-After": "2"}, times=1)
    relayed.hold_open("coder", "other")

    assert relayed.post("coder")[0] == 200
    refused, served = provider.calls()
    assert served["started"] - refused["started"] >= 2

    with ThreadPoolExecutor(6) as pool:
        assert {one[0] for one in pool.map(relayed.post, ["coder", "other"] * 3, ["SLOW"] * 6)} == {200}
    assert max(call["beside"] for call in provider.calls("SLOW")) <= 1

    provider.accept(FIRST, status=401)
    status, said, _ = relayed.post("coder")
    assert status == 401
    assert FIRST not in said
    assert "[redacted]" in said
    relayed.add_key(SECOND, status=429, message="insufficient_quota")
    relayed.add_key(THIRD)
    assert [relayed.post("coder", "turns")[0] for _ in range(2)] == [200, 200]
    assert [call["key"] for call in provider.calls("turns")] == [SECOND, THIRD, THIRD]
    assert [key["state"] for key in relayed.json("keys", "list")] == ["rejected", "exhausted", "ready"]

    relayed.ok("keys", "remove", key_id(THIRD), "--yes")
    provider.accept(SECOND)
    assert relayed.post("coder")[0] == 200

    later = time.strftime("%a, %d %b %Y %H:%M:%S GMT", time.gmtime(time.time() + 3600))
    provider.accept(SECOND, status=429, headers={"Retry-After": later})
    relayed.ok("keys", "remove", key_id(FIRST), "--yes")
    for _ in range(2):
        status, said, _ = relayed.post("coder", "limited")
        assert status == 429
        assert "Retry-After: " in said
    assert len(provider.calls("limited")) == 1
    served = [call for call in provider.calls() if call["status"] == 200]
    assert relayed.json("usage")["total"]["calls"] == len(served)
