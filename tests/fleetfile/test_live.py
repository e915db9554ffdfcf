"""A fleet file on the real engine, with the real agent."""

import json

import pytest

from driver import MODEL_KEY, plant
from standins import eventually

JOB = 'jobs.hourly = { schedule = "every 1h", prompt = "Hi." }'


@pytest.fixture
def applying(live, model):
    """applying(a, b) writes a file for two running profiles, and returns the command that applies it."""

    def write(a, b):
        defaults = f'[defaults]\nrunning = true\nmodel = "scripted"\nbase_url = "{model.base_url}"\n'
        plant(live.folder, {"fleet.toml": f"{defaults}[profiles.a]\n{a}\n[profiles.b]\n{b}\n"})
        return "fleet", "apply", live.folder / "fleet.toml", "--yes"

    return write


def starts(live):
    return {name: live.inspect(name)["State"]["StartedAt"] for name in ("a", "b")}


def test_only_the_profile_whose_model_changes_is_restarted(live, applying):
    live.ok(*applying(JOB, ""))
    first = starts(live)

    assert live.ok(*applying(JOB, "")).stdout == "No changes.\n"
    assert starts(live) == first

    live.ok(*applying(f'{JOB}\nmodel = "other"', 'description = "New."'))
    assert [name for name, time in starts(live).items() if time != first[name]] == ["a"]


def test_the_agent_schedules_a_job_from_the_file(live, applying):
    live.ok(*applying(JOB, "running = false"))

    jobs = live.data("a") / "cron/jobs.json"
    assert eventually(lambda: json.loads(jobs.read_text())["jobs"][0]["next_run_at"], 180, pause=1)


def test_a_swap_of_ports_that_is_killed_is_completed_by_the_next_apply(live, applying):
    ports = [live.first_port, live.first_port + 1]
    live.ok(*applying(*(f"port = {port}" for port in ports)))
    swap = applying(*(f"port = {port}" for port in reversed(ports)))
    with live.spawn(*swap) as process:
        eventually(lambda: live.store.profile("a").config.port == ports[1])
        process.kill()

    assert "Changed a" in live.ok(*swap).stdout

    assert [row["port"] for row in live.json("ps") if row["running"]] == ports[::-1]
    assert live.ok(*swap).stdout == "No changes.\n"


def test_the_agent_answers_with_the_files_soul_through_the_relay(live, model, applying):
    live.env["MODEL_KEY"] = MODEL_KEY
    model.script("Who are you", "The poet.", system="CANARY-POET")
    relayed = 'relay = true\napi_key.env = "MODEL_KEY"\nbudget.daily = "1m"\nsoul_text = "CANARY-POET"'

    live.ok(*applying(relayed, "running = false"))

    assert live.ask("a", "Who are you?") == "The poet."
    assert MODEL_KEY not in live.env_of("a").values()
