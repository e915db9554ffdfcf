"""Snapshots, moves and upgrades with the real agent in its container."""

import io
import json
import logging
import os
import shutil
import sqlite3
import tarfile
import uuid
from contextlib import closing

import pytest

from driver import MODEL_KEY, docker, plant, tree
from orchestrator.app import App
from orchestrator.images.build import ensure_image, helper_image
from orchestrator.images.recipe import Recipe
from orchestrator.snapshots.take import take_snapshot
from standins import call, eventually

# Each number goes to one database, then to another, then to a file. A copy of one moment keeps that order.
WRITER = """
import itertools, os, sqlite3, time
wal, plain = sqlite3.connect('/data/busy.db'), sqlite3.connect('/workspace/busy.db')
wal.execute('pragma journal_mode=wal')
for db in (wal, plain):
    db.execute('pragma synchronous=off')
    db.execute('create table t (n integer primary key, filler unique)')
told, began = os.open('/workspace/told', os.O_WRONLY | os.O_CREAT), time.monotonic()
for n in itertools.count(1):
    for db in (wal, plain):
        db.execute('insert into t values (?, randomblob(100))', (n,))
        db.commit()
    os.write(told, b'.')
    time.sleep(max(0, began + n / 300 - time.monotonic()))
"""


def commits(path):
    with closing(sqlite3.connect(path)) as db:
        assert db.execute("pragma integrity_check").fetchall() == [("ok",)]
        count, last = db.execute("select count(*), max(n) from t").fetchone()
    assert count == last
    return count


def state_of(live, name):
    return live.inspect(name)["State"]["Status"]


@pytest.mark.guarantee(6)
def test_twenty_snapshots_of_a_busy_profile_restore_with_every_earlier_commit(live, model):
    live.create("busy", model=model)
    live.ok("up")
    docker("exec", "--detach", live.container("busy"), "python3", "-c", WRITER)
    told = live.workspace("busy") / "told"
    eventually(lambda: told.exists() and told.stat().st_size > 300)

    taken = [(told.stat().st_size, live.json("snapshot", "create", "busy")) for _ in range(20)]

    assert taken[-1][0] > taken[0][0] + 300
    docker("exec", live.container("busy"), "pkill", "--full", "busy.db")
    for before, snapshot in taken:
        live.ok("snapshot", "restore", snapshot["id"], "--as", "copy")
        first, second = commits(live.data("copy") / "busy.db"), commits(live.workspace("copy") / "busy.db")
        third = (live.workspace("copy") / "told").stat().st_size
        assert before <= third <= second <= first <= third + 1
        shutil.rmtree(live.data("copy").parent)

    restored = live.json("snapshot", "restore", taken[0][1]["id"], "--yes")
    assert restored["restarted"]
    assert live.show("busy")["state"] == "healthy"
    assert taken[0][0] <= commits(live.data("busy") / "busy.db") < taken[-1][0]


@pytest.mark.guarantee(6)
def test_a_snapshot_killed_during_the_pause_leaves_the_agent_running(gateway, caplog, engine):
    if not engine.info().has_cgroups:
        pytest.skip("the pause is then by signals, which the engine does not report; the contract tests it")
    # A file that keeps changing is copied during the pause, which makes that long enough to see.
    churn = "truncate -s 300M large; while [ -e large ] && touch -c large; do sleep 0.2; done"
    docker("exec", "--detach", gateway.container("coder"), "sh", "-c", churn)
    eventually((gateway.workspace("coder") / "large").exists)
    engine, container = gateway.runtime.engine, gateway.container("coder")

    def kill_while_paused():
        with gateway.spawn("snapshot", "create") as process:
            while process.poll() is None and engine.inspect(container).state != "paused":
                pass
            process.kill()
        return process.returncode == -9

    eventually(kill_while_paused)

    eventually(lambda: state_of(gateway, "coder") == "running")
    (gateway.workspace("coder") / "large").unlink()
    assert gateway.show("coder")["state"] == "healthy"

    class InVirtualMachine(type(engine)):
        def info(self):
            return super().info()._replace(in_vm=True)

    with caplog.at_level(logging.WARNING):
        app = App(gateway.root, InVirtualMachine())
        take_snapshot(app.store, app.runtime, "coder")
    assert caplog.text.count("never opened from this side") == 1


@pytest.fixture
def native_agent(live, model):
    """Runs Hermes Agent as if installed in the driver's home folder. It reaches the model alone."""
    network = f"hermesctl-test-native-{uuid.uuid4().hex[:8]}"
    docker("network", "create", "--internal", network)
    docker("network", "connect", network, model.name)
    options = ("--rm", f"--network={network}", f"--user={os.getuid()}:{os.getgid()}", "--workdir=/home/me")
    home = (f"--volume={live.home}:/home/me", "--env=HOME=/home/me", "--env=HERMES_HOME=/home/me/.hermes")
    yield lambda *arguments: docker("run", *options, *home, Recipe().name, "hermes", *arguments)
    docker("network", "disconnect", network, model.name)
    docker("network", "rm", network)


def test_a_profile_of_the_real_agent_moves_in_with_its_memory_and_conversations(
    live, model, native_agent, survey
):
    native_agent("profile", "create", "work", "--no-alias")
    config = {
        "model": {"provider": "custom", "default": "m", "base_url": model.base_url, "context_length": 128000,
                  "api_key": MODEL_KEY},
        "security": {"allow_lazy_installs": False, "tirith_enabled": False},
        "model_catalog": {"enabled": False},
    }  # fmt: skip
    plant(live.home / ".hermes/profiles/work", {"config.yaml": json.dumps(config)})
    model.script("Remember", call("memory", action="add", target="memory", content="CANARY-MEMORY"), "Saved.")
    model.script("What did we say", call("session_search", query="oolong"), "Found.", system="CANARY-MEMORY")
    assert "Saved." in native_agent("-p", "work", "-z", "Remember that I drink oolong CANARY-TALK")
    native_agent("profile", "export", "work", "-o", "work.tar.gz")
    native_agent("backup", "-o", "backup.zip")
    before = survey(live.home / ".hermes")

    live.ok("profile", "adopt", "work")
    live.ok("profile", "import", live.home / "work.tar.gz", "--name", "exported")
    live.ok("profile", "import", live.home / "backup.zip", "--only", "work", "--name", "backed-up")

    assert survey(live.home / ".hermes") == before
    live.ok("up", "work", "exported")
    for name in ("work", "exported"):
        assert live.ask(name, f"What did we say, {name}?") == "Found."
        assert "CANARY-TALK" in json.dumps(model.requests(f"What did we say, {name}?")[-1]["body"])
    assert b"CANARY-TALK" in tree(live.data("backed-up"))["state.db"]

    live.ok("profile", "export", "work", "--with-memory", "--with-history", "-o", live.home / "out.tar.gz")
    native_agent("profile", "import", "out.tar.gz", "--name", "returned")
    assert "oolong" in native_agent("-p", "returned", "sessions", "list")


@pytest.fixture
def broken_image(engine):
    """An agent that passes its check, but spoils real data and then exits, as a failed migration would."""
    name, context = f"hermesctl-test-broken:{uuid.uuid4().hex[:8]}", io.BytesIO()
    files = {
        "Dockerfile": f"FROM {Recipe().name}\nCOPY hermes /usr/local/sbin/hermes\n",
        "hermes": "#!/bin/sh\n"
        '[ -e /data/memories/MEMORY.md ] || [ -e /data/spoilt ] || exec /usr/local/bin/hermes "$@"\n'
        "rm -r /data/memories; touch /data/spoilt; echo migration failed; exit 3\n",
    }
    with tarfile.open(fileobj=context, mode="w") as archive:
        for file, text in files.items():
            member = tarfile.TarInfo(file)
            member.size, member.mode = len(text), 0o755
            archive.addfile(member, io.BytesIO(text.encode()))
    context.seek(0)
    engine.build(context, name, arguments={}, labels={}, progress=lambda _: None)
    yield name
    engine.remove_image(name)


def test_an_upgrade_to_a_broken_image_puts_image_and_data_back(broken_image, live, model):
    live.create("coder", model=model)
    plant(live.data("coder"), {"memories/MEMORY.md": "Likes tea."})
    upgrade = ("profile", "upgrade", "coder", "--image", broken_image)

    live.ok("up")

    refusal = live.refused(*upgrade)

    assert "migration failed" in refusal
    assert f"rolled back to {Recipe().name}" in refusal
    assert live.show("coder")["state"] == "healthy"
    assert live.store.profile("coder").config.image == Recipe().name
    assert (live.data("coder") / "memories/MEMORY.md").read_text() == "Likes tea."
    assert not (live.data("coder") / "spoilt").exists()


def test_an_image_that_fails_its_check_is_refused_before_the_profile_is_touched(live):
    live.create("coder")

    refusal = live.refused("profile", "upgrade", "coder", "--image", helper_image())

    assert "did not pass its check" in refusal
    assert live.json("snapshot", "list") == []
    assert live.show("coder")["image"] == Recipe().name


def test_a_restart_onto_an_image_that_does_not_start_brings_the_gateway_back(fake):
    broken = fake.engine.add_image("agent:broken")
    fake.engine.on_gateway_start = lambda box: box.image == broken and box.crash("migration failed")
    fake.create("coder")
    fake.ok("up")
    fake.ok("profile", "set", "coder", "--image", "agent:broken")

    refusal = fake.refused("restart")

    assert "It runs again" in refusal
    assert fake.show("coder")["state"] == "healthy"


def test_an_upgrade_that_would_drop_a_custom_image_is_refused(hermes):
    hermes.create("custom", "--image", "my/agent:1")
    hermes.create("plain")

    done = hermes.run("profile", "upgrade", "--all", "--agent-version", Recipe().agent_version)

    assert done.returncode == 1
    assert done.stdout == f"'plain' already has {Recipe().name}.\n"
    assert "--image" in done.stderr


def test_an_upgrade_that_names_no_version_is_refused(hermes):
    hermes.create("plain")

    assert "--agent-version" in hermes.refused("profile", "upgrade", "plain", code=2)


@pytest.mark.long
@pytest.mark.timeout(1800)
def test_an_upgrade_from_the_previous_release_keeps_memory_and_conversations(live, model, engine):
    ensure_image(engine, old := Recipe("0.18.2").name)
    live.create("coder", "--image", old, model=model)
    live.ok("up")
    model.script("Remember", call("memory", action="add", target="memory", content="CANARY-MEMORY"), "Saved.")
    model.script("What did we say", call("session_search", query="oolong"), "Found.", system="CANARY-MEMORY")
    assert live.ask("coder", "Remember that I drink oolong CANARY-TALK") == "Saved."

    (row,) = live.json("profile", "upgrade", "coder", "--agent-version", "0.19.0")

    assert "0.19.0" in docker("exec", live.container("coder"), "hermes", "--version")
    assert live.ask("coder", "What did we say?") == "Found."
    assert "CANARY-TALK" in json.dumps(model.requests("What did we say")[-1]["body"])

    live.ok("snapshot", "restore", row["snapshot"], "--yes")
    assert "0.18.2" in docker("exec", live.container("coder"), "hermes", "--version")
