"""Subagents of a profile that logs in by OAuth."""

import json

import pytest

from driver import holds, needs_two_slots, plant
from standins import LoginServer, call, eventually, fail

EXPIRED = {"providers": {"nous": {"access_token": "expired", "refresh_token": "refresh-token-0"}}}
NOUS = "model: {provider: nous, default: scripted, context_length: 128000}"


@pytest.fixture
def portal(live, model):
    """The login server of the profile `coder`, whose access token has expired."""
    with LoginServer() as server:
        live.join(server)
        live.create("coder")
        plant(live.data("coder"), {"config.yaml": NOUS, "auth.json": json.dumps(EXPIRED)})
        live.append("coder", ".env", f"NOUS_PORTAL_BASE_URL={server.base_url}")
        live.append("coder", ".env", f"NOUS_INFERENCE_BASE_URL={model.base_url}")
        yield server


def test_a_dry_run_renews_nothing(hermes, task_file):
    hermes.create("coder")
    plant(hermes.data("coder"), {"config.yaml": NOUS, "auth.json": json.dumps(EXPIRED)})

    hermes.ok("fanout", task_file("g", profile="coder"), "--dry-run")

    assert json.loads((hermes.data("coder") / "auth.json").read_text()) == EXPIRED


def test_a_profile_that_never_logged_in_is_told_how(hermes, task_file):
    hermes.create("coder")
    plant(hermes.data("coder"), {"config.yaml": NOUS})

    assert "-p coder auth add nous" in hermes.refused("fanout", task_file("g", profile="coder"))


def test_a_revoked_login_is_refused_before_anything_is_spent(live, model, portal, task_file):
    portal.state(revoked=True)

    refusal = live.refused("fanout", task_file("g", profile="coder"))

    assert "has expired or was revoked" in refusal
    assert "-p coder auth add nous" in refusal
    assert model.requests() == []
    assert live.json("runs", "list") == []


@needs_two_slots
def test_two_runs_and_the_gateway_share_a_login_that_is_renewed_while_they_work(
    live, model, portal, task_file, tmp_path
):
    leak = (
        "cat /data/*.json; until grep -q access-2 /data/access-token.json; do sleep 1; done;"
        "cat /data/*.json | tee leak.txt; env; grep -rs 'refresh-token-[0-9]' /data /tmp"
    )
    model.script("[leak]", call("terminal", command=leak), "It said {tool_result}")
    model.script("[hello]", "Still here.")
    project = plant(tmp_path / "project", {"app.py": "old\n"})
    tasks = task_file("[leak]", profile="coder", workspace=str(project))
    portal.state(lifetimes=[320])
    live.ok("up", "coder")

    runs = [live.spawn("fanout", tasks, "--json") for _ in range(2)]
    eventually(lambda: len(model.requests("[leak]")) >= 2, seconds=180)
    portal.state(lifetimes=[3600, 3600])
    during = live.ask("coder", "[hello]")
    reports = [json.loads(run.communicate()[0]) for run in runs]

    for report in reports:
        assert report["tasks"][0]["status"] == "succeeded"
        assert "leak.txt" in report["tasks"][0]["reason"]
    calls = model.requests("[leak]")
    assert [one["authorization"].rpartition(".")[2] for one in calls] == 2 * ["access-1"] + 2 * ["access-2"]
    assert "refresh-token-0" not in json.dumps(calls)
    assert "refresh_token" not in json.dumps(calls)
    for token in {one["authorization"].removeprefix("Bearer ") for one in calls}:
        assert all(name.endswith(".patch") for name in holds(live.root / "runs", token))
    assert during == "Still here."
    assert live.ask("coder", "[hello]") == "Still here."
    assert portal.state() == {"lifetimes": [3600], "renewals": 2, "revoked": False}


def test_a_task_whose_token_is_rejected_says_how_to_log_in(live, model, portal, task_file):
    portal.state(lifetimes=[3600])
    model.script("[rejected]", fail(401))

    report = live.json("fanout", task_file("[rejected]", profile="coder"), code=1)

    assert "-p coder auth add nous" in report["tasks"][0]["reason"]
    assert portal.state()["renewals"] == 1
