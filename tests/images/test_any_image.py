"""Any image that holds Hermes Agent works, and `image check` says whether it does."""

import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest

from driver import docker, plant
from orchestrator.images.build import helper_image
from orchestrator.images.recipe import Recipe
from orchestrator.relay import container as relay
from orchestrator.runs.folder import run_locked
from orchestrator.runs.scheduler import run_tasks
from orchestrator.runs.spec import RunSpec, Task
from orchestrator.runs.submit import create_run, resolve
from standins import call

FEATURES = {
    "start", "chat", "context", "mcp", "cron", "delegation", "database", "git",
    "subagent", "usage", "model-error", "back-off", "fallback", "stopped",
}  # fmt: skip
SITE = "/opt/hermes/lib/python3*/site-packages"


def statuses(report):
    return {check["name"]: check["status"] for check in report["checks"]}


def test_the_default_image_passes_its_check_and_leaves_nothing_behind(live):
    report = live.json("image", "check")

    assert report["image"] == Recipe().name
    assert report["agent_version"] == "0.19.0"
    assert statuses(report) == dict.fromkeys(FEATURES, "ok")
    assert not (live.root / "image-check").exists()


@pytest.mark.long
@pytest.mark.timeout(1200)
def test_another_release_laid_out_like_the_official_image_passes_its_check(live, like_official):
    report = live.json("image", "check", like_official)

    assert report["agent_version"] == "0.18.2"
    assert statuses(report) == dict.fromkeys(FEATURES, "ok")


@pytest.mark.long
def test_an_agent_that_counts_no_tokens_fails_its_check_and_one_without_mcp_lacks_it(altered, live):
    image = altered(
        f"sed -i 's/session_input_tokens += /session_input_tokens += 0 * /' {SITE}/agent/conversation_loop.py"
        f" && rm -r {SITE}/mcp"
    )

    report = live.json("image", "check", image, code=1)

    troubles = {name: status for name, status in statuses(report).items() if status != "ok"}
    assert troubles == {"usage": "broken", "mcp": "missing", "delegation": "missing"}


def test_an_image_with_no_agent_is_named_as_such(live):
    live.create("coder", "--image", helper_image())

    report = live.json("image", "check", helper_image(), code=1)

    assert report["agent_version"] is None
    assert "holds no Hermes Agent" in report["checks"][0]["detail"]
    assert "image build --base" in live.refused("up")


@pytest.mark.long
def test_an_agent_whose_counters_moved_fails_its_task_before_any_call(altered, live, model):
    image = altered(f"cd {SITE} && sed -i s/session_total_tokens/tokens_so_far/g run_agent.py agent/*.py")
    live.create("coder", "--image", image, model=model)
    plant(live.folder, {"tasks.toml": '[[task]]\ngoal = "Count"\ncontext = "c"\ndone_when = "d"'})

    (task,) = live.json("fanout", "tasks.toml", code=1)["tasks"]

    assert "has no usage counter session_total_tokens" in task["reason"]
    assert model.requests("Count") == []


@pytest.mark.timeout(1200)
def test_a_profile_on_a_foreign_image_keeps_our_hardening_and_the_images_skills(like_official, live, model):
    live.create("coder", "--image", like_official, model=model)

    live.ok("up")

    container = live.inspect("coder")
    assert container["HostConfig"]["ReadonlyRootfs"]
    assert container["HostConfig"]["CapDrop"] == ["ALL"]
    assert {mount["Type"] for mount in container["Mounts"]} == {"bind"}
    assert (live.data("coder") / "skills/notes/bundled-one/SKILL.md").exists()
    listed = {row["image"]: row for row in live.json("image", "list")}
    assert listed[like_official]["agent_version"] == "0.18.2"
    assert listed[like_official]["profiles"] == ["coder"]


@pytest.mark.long
@pytest.mark.timeout(1200)
def test_a_subagent_on_a_foreign_image_works_for_a_user_who_is_not_root(
    like_official, live, model, monkeypatch
):
    live.create("coder", "--image", like_official, model=model)
    model.script("Tell", call("terminal", command="(id -u; /opt/hermes/bin/hermes --version) >told"), "Told.")
    app = live.app
    real, relay_spec = app.runtime.engine.info(), relay._spec
    app.runtime.engine.info = lambda: real._replace(user="1026:1026")
    # The relay reads the store, which still belongs to whoever runs the tests.
    monkeypatch.setattr(relay, "_spec", lambda *given: replace(relay_spec(*given), user=real.user))
    plan = RunSpec(title="t", tasks=(Task(id="tell", goal="Tell", done_when="d"),))

    run = create_run(app.store, app.runtime, resolve(app.store, app.runtime, plan))
    with run_locked(app.store, run):  # in this process, since a worker would not be told the pretence
        run_tasks(app.store, app.runtime, run, run.spec.tasks, lambda *_: None)

    assert "+1026" in run.files("tell").patch.read_text()
    assert "0.18.2" in run.files("tell").patch.read_text()


def test_a_task_image_with_another_agent_is_refused_and_not_overwritten(fake):
    fake.create("coder")
    fake.engine.add_image("agent:older", version="0.18.2")
    task = 'image = "agent:older"\n[[task]]\ngoal = "g"\ncontext = "c"\ndone_when = "d"'
    plant(fake.folder, {"tasks.toml": task})

    refusal = fake.refused("fanout", "tasks.toml")

    assert "holds Hermes Agent 0.18.2, but 'coder' runs 0.19.0" in refusal


def test_doctor_leaves_wal_databases_to_the_start_which_converts_them_for_good_after_a_snapshot(live, model):
    live.create("coder", model=model)
    with closing(sqlite3.connect(database := live.data("coder") / "memory_store.db")) as db:
        db.executescript(
            "pragma journal_mode = wal; create table facts(fact); insert into facts values ('tea')"
        )
    before = database.read_bytes()

    report = live.ok("doctor", "coder").stdout

    assert database.read_bytes() == before
    assert live.json("snapshot", "list") == []
    assert "Start it, then check again: hermes up coder" in report

    live.ok("up")
    assert "checks of the agent's own doctor pass" in live.ok("doctor", "coder").stdout
    live.ask("coder", "Hello")
    live.ok("restart")

    assert [one["reason"] for one in live.json("snapshot", "list")] == ["before-conversion"]
    versions = {path.name: path.read_bytes()[18] for path in live.data("coder").rglob("*.db")}
    assert versions["state.db"] == 1
    assert set(versions.values()) == {1}
    with closing(sqlite3.connect(database)) as db:
        assert db.execute("select fact from facts").fetchall() == [("tea",)]


def test_a_projects_own_database_may_still_use_wal(gateway):
    program = (
        "import sqlite3; print(*sqlite3.connect('app.db').execute('pragma journal_mode=wal').fetchone())"
    )

    assert docker("exec", gateway.container("coder"), "python3", "-c", program) == "wal"


def test_whatever_follows_agent_goes_to_the_agent(gateway):
    assert "usage: hermes doctor" in gateway.ok("agent", "doctor", "--help").stdout
    assert "started by `up`" in gateway.refused("agent", "gateway", "run")
