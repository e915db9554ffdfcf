"""Budgets stop the real agent. Each call to the provider costs 10,000 tokens."""

import pytest

from driver import docker
from orchestrator.doctor.relay import check_profile_relay, check_relay
from standins import eventually

KEY = "sk-real-0123456789"


def kill_relay(relayed):
    """kill -9 of its process. The engine starts it again."""
    before = relayed.runtime.engine.inspect(relayed.relay).restarts
    docker("exec", relayed.relay, "sh", "-c", "kill -KILL -1", check=False)  # all but its init
    eventually(lambda: docker("logs", relayed.relay).count("ready") > before + 1)


def test_an_endless_tool_loop_is_stopped_within_one_call_even_across_a_kill(relayed, provider, inbox):
    relayed.settings(supervisor={"alerts": [inbox.url]})
    relayed.keyless("coder")
    relayed.keyless("other")
    relayed.add_key(KEY)
    relayed.ok("up", "coder", "other")
    relayed.ok("budget", "coder", "--daily", "35k")

    assert "the daily budget of 'coder' is spent" in relayed.ask("coder", "LOOP")
    assert len(provider.calls("LOOP")) == 4

    kill_relay(relayed)
    assert "40,000 of 35,000 tokens" in relayed.ask("coder", "LOOP")
    assert len(provider.calls("LOOP")) == 4
    assert relayed.post("other")[0] == 200
    log = (relayed.data("coder") / "logs" / "agent.log").read_text()
    assert "attempt 1/" in log
    assert "attempt 2/" not in log
    assert [row["state"] for row in relayed.json("ps")] == ["degraded", "healthy"]
    eventually(lambda: inbox.about("The daily budget of 'coder' is spent"))

    assert "80% spent" in relayed.ok("budget", "coder", "--daily", "50000").stderr
    assert [
        one.level
        for one in check_profile_relay(relayed.store, relayed.runtime, relayed.store.profile("coder"))
    ] == ["warning"]

    # A call that is open at the kill still counts, by its estimate.
    relayed.ok("budget", "coder", "--daily", "40050")
    body = '{"model": "gpt-4o", "stream": true, "messages": [{"role": "user", "content": "HANG' + "." * 200
    docker(
        *(
            "exec",
            "-d",
            relayed.container("coder"),
            "curl",
            "http://hermesctl-relay:8790/v1/chat/completions",
        ),
        *("-H", f"Authorization: Bearer {relayed.virtual_key('coder')}", "-d", body + '"}]}'),
    )
    eventually(lambda: provider.calls("HANG"))
    kill_relay(relayed)
    assert relayed.post("coder")[0] == 402
    assert relayed.json("usage", "-p", "coder")["total"]["estimated_calls"] == 1

    relayed.ok("budget", "coder", "--daily", "off", "--monthly", "$5")
    assert relayed.ask("coder", "hello").startswith("chat")
    status, said, _ = relayed.post("coder", model="nobody-knows")
    assert status == 402
    assert "price of nobody-knows is unknown" in said
    relayed.ok("budget", "coder", "--monthly", "$0.05")
    assert "the monthly budget of 'coder' is spent" in relayed.post("coder")[1]

    relayed.kill_supervisor()  # it would start the relay again
    docker("rm", "--force", relayed.relay)
    assert [
        one.level for one in check_relay(relayed.store, relayed.runtime) if one.check == "relay.running"
    ] == ["error"]
    relayed.ok("up", "coder")
    assert relayed.post("other")[0] == 200


def test_no_task_starts_once_the_run_has_spent_its_budget_and_its_profile_is_charged(relayed, provider):
    relayed.keyless("coder")
    relayed.add_key(KEY)
    tasks = relayed.tasks(*["LOOP"] * 4, head="budget = 20000")

    done = relayed.json("fanout", tasks, "--budget", "30k", "--concurrency", 1, code=1)

    endings = sorted((task["status"], task["reason"].rpartition(": ")[2]) for task in done["tasks"])
    assert endings == [
        ("failed", "the run's budget is spent (30,000 of 30,000 tokens)"),
        ("failed", "the task's budget is spent (20,000 of 20,000 tokens)"),
        *[("skipped", "the run's budget is spent (30,000 of 30,000 tokens)")] * 2,
    ]
    assert "warning: the run's budget is spent" in relayed.refused("runs", "resume", done["run"])
    assert len(provider.calls()) == 3
    usage = relayed.json("usage")
    assert [(row["name"], row["total_tokens"]) for row in usage["by_run"]] == [(done["run"], 30_000)]
    assert relayed.json("budget", "coder", "--daily", "1m")["daily"]["spent"] == 30_000
    assert list((relayed.root / "relay" / "config" / "grants").iterdir()) == []

    relayed.refused("runs", "resume", done["run"], "--budget", "40k")
    assert len(provider.calls()) == 4


@pytest.mark.long
def test_a_pair_stops_at_its_budget(relayed, provider, tmp_path):
    relayed.keyless("coder")
    relayed.keyless("reviewer")
    relayed.add_key(KEY)
    (tmp_path / "repo").mkdir()

    done = relayed.json("pair", "Say hello.", "--repo", tmp_path / "repo", "--budget", "$0.01", code=1)

    assert [task["status"] for task in done["tasks"]] == ["succeeded", "skipped"]
    assert not (done["approved"])
    assert "the run's budget is spent ($0.0" in done["reason"]
    assert len(provider.calls()) == 1


def test_a_budget_that_nothing_would_enforce_is_refused(relayed, provider):
    relayed.keyless("coder", model="nobody-knows")
    assert "keys move coder" in relayed.refused("budget", "coder", "--daily", "1m")
    relayed.ok(
        "fanout", relayed.tasks("hello"), "--budget", "1m", "--dry-run"
    )  # a subagent is always relayed

    relayed.add_key(KEY)
    assert "price of nobody-knows is unknown" in relayed.refused("budget", "coder", "--daily", "$2")
    assert "price of nobody-knows is unknown" in relayed.refused("fanout", "tasks.toml", "--budget", "$2")

    relayed.ok("budget", "coder", "--daily", "1m")
    relayed.ok("keys", "remove", "custom", "--yes")
    assert "does not go through the relay" in relayed.refused("up", "coder")
    assert provider.calls() == []
