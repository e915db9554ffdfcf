"""The real agent in its container."""

import json
import os
import shutil
import socket
import sqlite3
from pathlib import Path

import pytest

from driver import MODEL_KEY, bot_token, docker, plant
from orchestrator.images.recipe import Recipe
from standins import call, eventually

REFERENCE = Path(__file__).parents[1] / "samples/reference"


def prompts(model, containing):
    return json.dumps([request["body"]["messages"] for request in model.requests(containing)])


def reaches(live, name, host, port):
    probe = f"import socket; socket.create_connection(({host!r}, {port}), 2); print('reached')"
    return docker("exec", live.container(name), "python3", "-c", probe, check=False) == "reached"


@pytest.mark.guarantee(1, 3)
def test_coder_and_reviewer_run_together_and_share_nothing(live, model, telegram):
    tokens = {"coder": bot_token(111), "reviewer": bot_token(222)}
    for (name, token), user in zip(tokens.items(), (42, 43), strict=True):
        live.create(name, model=model)
        live.give_bot(name, token, telegram, user)
    model.script("Remember", call("memory", action="add", target="memory", content="CANARY-CODER"), "Saved.")
    model.script("Who are you", "The coder.", system="CANARY-CODER")
    model.script("Anyone there", "The reviewer.")

    rows = live.json("up", "--all")

    assert [row["state"] for row in rows] == ["healthy", "healthy"]
    assert rows[0]["port"] != rows[1]["port"]

    assert live.ask("coder", "Remember this") == "Saved."
    telegram.send(tokens["coder"], 43, "A stranger to the coder")
    telegram.send(tokens["coder"], 42, "Who are you?")
    telegram.send(tokens["reviewer"], 43, "Anyone there?")
    for name, user, answer in (("coder", 42, "The coder"), ("reviewer", 43, "The reviewer")):
        eventually(lambda: answer in json.dumps(telegram.sent(tokens[name])))  # noqa: B023
        assert {int(message["chat_id"]) for message in telegram.sent(tokens[name])} == {user}
    assert "CANARY-CODER" in prompts(model, "Who are you")
    assert "CANARY-CODER" not in prompts(model, "Anyone there")
    assert not model.requests("A stranger")

    (address,) = (
        network["IPAddress"] for network in live.inspect("coder")["NetworkSettings"]["Networks"].values()
    )
    assert reaches(live, "reviewer", model.name, 8000)
    assert not reaches(live, "reviewer", address, 8642)
    assert not reaches(live, "reviewer", "127.0.0.1", rows[0]["port"])
    search = ("sh", "-c", "grep -rl CANARY-CODER /data /workspace /etc/hermes /mnt /tmp")
    assert docker("exec", live.container("coder"), *search, check=False)
    assert not docker("exec", live.container("reviewer"), *search, check=False)

    live.ok("down", "--all")
    assert live.containers() == live.networks() == []


@pytest.mark.guarantee(3, 7)
def test_a_container_holds_nothing_of_the_callers_and_the_engine_no_secret(gateway):
    assert {mount["Destination"]: mount["RW"] for mount in gateway.inspect("coder")["Mounts"]} == {
        "/data": True, "/workspace": True, "/etc/hermes": False,
    }  # fmt: skip
    everything = docker("inspect", *gateway.containers())
    for secret in (gateway.env["CALLERS_SECRET"], MODEL_KEY, gateway.env_of("coder")["API_SERVER_KEY"]):
        assert secret not in everything


def test_a_container_is_hardened_and_set_up_as_we_ask(gateway, engine):
    if engine.info().product != "Docker":
        pytest.skip("these are Docker's own fields; `doctor --engine` tries their effects on any engine")

    found = gateway.inspect("coder")
    host = found["HostConfig"]
    assert found["Config"]["User"] == f"{os.getuid()}:{os.getgid()}"
    assert (host["ReadonlyRootfs"], host["CapDrop"], host["Init"]) == (True, ["ALL"], True)
    assert "no-new-privileges" in host["SecurityOpt"]
    assert (host["Memory"], host["PidsLimit"], host["NanoCpus"] > 0) == (2**31, 512, True)
    assert host["RestartPolicy"]["Name"] == "unless-stopped"
    assert host["LogConfig"]["Config"]["max-size"]
    docker("exec", found["Id"], *found["Config"]["Healthcheck"]["Test"][1:])
    assert docker("exec", found["Id"], "date", "+%Z") == "JST"
    assert "dispatch_in_gateway: false" in docker("exec", found["Id"], "cat", "/etc/hermes/config.yaml")
    published = docker("ps", "--format={{.Ports}}", f"--filter=label=hermesctl.store={gateway.runtime.id}")
    assert published == f"127.0.0.1:{gateway.show('coder')['port']}->8642/tcp"


def test_up_leaves_a_current_container_and_replaces_a_stale_one(live, model, tmp_path):
    live.create("coder", model=model)
    plant(live.data("coder"), {"gateway.pid": "7", "gateway.lock": "7"})
    live.ok("up")
    first = live.inspect("coder")["Id"]
    live.ask("coder", "Hello")
    live.ok("up")
    assert live.inspect("coder")["Id"] == first

    notes = plant(tmp_path / "notes", {"a.md": "A note."})
    assert "hermes up coder" in live.ok("mount", "add", "coder", notes).stdout
    live.ok("up")
    second = live.inspect("coder")["Id"]
    assert docker("exec", second, "sh", "-c", "touch /mnt/notes/b; ls /mnt/notes") == "a.md"

    config = (live.data("coder") / "config.yaml").read_text()
    live.append("coder", "config.yaml", "  : broken [")
    live.refused("restart")
    assert live.inspect("coder")["Id"] == second

    plant(live.data("coder"), {"config.yaml": config})
    live.ok("profile", "rename", "coder", "writer")
    assert live.show("writer")["state"] == "healthy"
    live.ok("profile", "delete", "writer", "--yes")
    assert live.containers() == live.networks() == []


def test_the_configuration_from_the_guide_works_as_windows_saves_it(live, model):
    live.create("guide")
    data, requested = live.data("guide"), live.first_port + 9
    shutil.copy(REFERENCE / "config.yaml", data)
    live.append(
        "guide", "config.yaml", f"model: {{provider: custom, default: m, base_url: '{model.base_url}',"
    )
    live.append("guide", "config.yaml", "  api_key: '${FIRST_KEY}', context_length: 128000}")
    env = (REFERENCE / "dot.env").read_text().replace("8080", str(requested))
    text = f"export FIRST_KEY='pa$$#word' # first\n{env}API_SERVER_PORT=9000\n"
    (data / ".env").write_bytes(text.replace("\n", "\r\n").encode("utf-16"))
    model.script("Use your tools", call("terminal", command="echo $PWD >proof"), "Done.")

    (row,) = live.json("up")

    assert (row["port"], row["state"]) == (requested, "degraded")
    assert "telegram" in row["reason"]
    assert live.ask("guide", "Use your tools") == "Done."
    assert (live.workspace("guide") / "proof").read_text() == "/workspace\n"
    assert model.requests("Use your tools")[0]["authorization"] == "Bearer pa$$#word"


@pytest.mark.guarantee(7)
def test_a_rejected_token_fails_the_start_with_its_cause_and_without_the_token(live, model, telegram):
    token = bot_token(333)
    live.create("bot", model=model)
    live.give_bot("bot", token, telegram)
    telegram.revoke(token)

    refusal = live.refused("up")

    assert "telegram" in refusal
    assert "rejected" in refusal
    assert token not in refusal + live.ok("ps").stdout


def test_a_gateway_that_exits_fails_the_start_with_its_log_and_leaves_nothing(live, model):
    live.create("coder", model=model)
    plant(live.data("coder"), {"logs": "a file where the agent needs a folder"})

    refusal = live.refused("up")

    assert "'coder' cannot start: its gateway exited" in refusal
    assert "/data/logs" in refusal
    assert live.containers() == live.networks() == []
    assert live.show("coder")["state"] == "stopped"


def test_a_listener_on_the_port_and_a_missing_service_are_named(live, model):
    live.create("coder", model=model)

    with socket.create_server(("127.0.0.1", live.show("coder")["port"])):
        assert f"(pid {os.getpid()})" in live.refused("up")
    live.ok("profile", "set", "coder", "--services", "no-such-service")
    assert "the service 'no-such-service' is not a running container" in live.refused("up")
    assert live.containers() == live.networks() == []


@pytest.mark.guarantee(2)
def test_a_foreign_container_on_the_same_folder_refuses_and_on_a_parent_warns(live, model, tmp_path):
    live.create("coder", model=model)
    notes = plant(tmp_path / "files/notes", {"a.md": ""})
    run = ("run", "--detach", "--rm", "--init", "--network=none", f"--label=hermesctl.test={tmp_path.name}")

    for mounted, code, said in (
        (notes.parent, 0, "warning: the container"),
        (notes, 1, "the running container"),
    ):
        foreign = docker(*run, f"--volume={mounted}:/x", Recipe().name, "sleep", "600")
        try:
            if code:
                assert said in live.refused("up")
                live.ok("mount", "remove", "coder", notes)
            done = live.run("mount", "add", "coder", notes)
            assert (done.returncode, said in done.stderr) == (code, True)
        finally:
            docker("rm", "--force", foreign)


@pytest.fixture
def busy(gateway):
    """The shared gateway, while a program in its container commits to busy.db."""
    writer = (
        "import sqlite3; db = sqlite3.connect('/data/busy.db'); db.execute('pragma journal_mode=wal')\n"
        "db.execute('create table t (n, filler)')\n"
        "for n in range(10**9):\n"
        "    db.execute('insert into t values (?, randomblob(500))', (n,)); db.commit()"
    )
    docker("exec", "--detach", gateway.container("coder"), "python3", "-c", writer)
    eventually(lambda: (path := gateway.data("coder") / "busy.db").exists() and path.stat().st_size > 10**5)
    yield gateway
    docker("exec", gateway.container("coder"), "pkill", "--full", "busy.db")
    for file in gateway.data("coder").glob("busy.db*"):
        file.unlink()


def test_clone_all_of_a_busy_profile_has_a_sound_database(busy):
    for attempt in range(3):
        busy.create(f"copy{attempt}", "--clone-all", "--clone-from", "coder")
        copy = sqlite3.connect(busy.data(f"copy{attempt}") / "busy.db")
        assert copy.execute("pragma integrity_check").fetchall() == [("ok",)]
        count, last = copy.execute("select count(*), max(n) from t").fetchone()
        assert count == last + 1
        busy.ok("profile", "delete", f"copy{attempt}", "--yes")
    assert busy.inspect("coder")["State"]["Status"] == "running"
