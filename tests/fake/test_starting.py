"""`up`, `restart` and `down`: a working gateway stays until its successor is known to work."""

import re
import socket
import sqlite3
from contextlib import closing, suppress

import pytest
import yaml

from driver import plant, tree
from fake.command import MODEL_URL

NPX_SERVER = "mcp_servers:\n  files: {command: npx, args: [server-filesystem]}"
either_command = pytest.mark.parametrize("command", ["restart", "up"])


@pytest.fixture
def running(coder):
    coder.ok("up", "coder")
    return coder


def set_in_record(hermes, key, value):
    path = hermes.data("coder").with_name("profile.toml")
    path.write_text(re.sub(rf"(?m)^{key} = .*", f"{key} = {value!r}", path.read_text()))


def write_database(hermes, schema, journal="delete"):
    with closing(sqlite3.connect(hermes.data("coder") / "state.db")) as database:
        database.executescript(
            f"pragma journal_mode={journal}; create table if not exists schema_version (version);"
            f"insert into schema_version values ({schema});"
        )


def move_to_crashing_image(hermes, first=lambda: None):
    image = hermes.engine.add_image("agent:next", version="0.22.2", schema_version=31)
    set_in_record(hermes, "image", "agent:next")

    def crash(box):
        if box.image == image:
            first()
            box.crash("ImportError: no module named telegram")

    hermes.engine.on_gateway_start = crash


def state_of(hermes):
    [row] = hermes.json("ps")
    return row["state"]


def test_up_starts_a_gateway_and_down_leaves_nothing(coder):
    assert "'coder' is healthy" in coder.ok("up", "coder").stdout

    coder.ok("down", "coder")

    assert coder.engine.leftovers() == []


def test_up_keeps_a_current_container_and_restart_replaces_it(running):
    first = running.gateway("coder")

    running.ok("up", "coder")
    assert running.gateway("coder") is first

    running.ok("restart", "coder")
    assert running.gateway("coder") is not first
    assert state_of(running) == "healthy"


def test_up_says_why_it_replaces_a_container(running, tmp_path_factory):
    running.ok("mount", "add", "coder", tmp_path_factory.mktemp("notes"))

    assert "is replaced: its mounts changed" in running.ok("up", "coder").stderr


def test_a_start_fails_if_the_gateway_crashed_once_before_it_answered(coder):
    coder.engine.on_gateway_start = lambda box: setattr(box, "restarts", 1)

    assert "its gateway exited" in coder.refused("up", "coder")


def test_up_keeps_a_gateway_that_was_restarted_some_time_ago(running):
    first = running.gateway("coder")
    first.restarts = 2

    running.ok("up", "coder")

    assert running.gateway("coder") is first


def test_a_gateway_that_never_answers_is_removed_at_the_deadline(coder):
    coder.engine.on_gateway_start = lambda box: setattr(box, "health", None)

    assert "did not answer within 180 s" in coder.refused("up", "coder")
    assert coder.engine.leftovers() == []


def test_a_relay_that_never_listens_fails_a_restart_before_the_gateway_is_removed(running, monkeypatch):
    first = running.gateway("coder")
    monkeypatch.setattr(running.engine, "logs", lambda name, lines: "")
    running.refused(
        "keys", "add", "local", "--base-url", MODEL_URL, "--stdin", stdin="sk-relay-0123456789abcdef"
    )

    assert "the relay did not start" in running.refused("restart", "coder")
    assert running.gateway("coder") is first


@either_command
def test_a_latin_1_soul_leaves_the_container_running(running, command):
    first = running.gateway("coder")
    plant(running.data("coder"), {"SOUL.md": "Tu es un développeur.".encode("latin-1")})

    assert "SOUL.md" in running.refused(command, "coder")
    assert running.gateway("coder") is first


@either_command
def test_a_mistyped_service_leaves_the_container_running(running, command):
    first = running.gateway("coder")
    running.settings(network={"services": ["olama"]})

    assert "'olama'" in running.refused(command, "coder")
    assert running.gateway("coder") is first


@either_command
def test_a_missing_image_leaves_the_container_running(running, command):
    first = running.gateway("coder")
    set_in_record(running, "image", "agent:mistyped")

    assert "agent:mistyped is not on this engine" in running.refused(command, "coder")
    assert running.gateway("coder") is first


@either_command
def test_a_taken_port_leaves_the_container_running(running, command):
    first = running.gateway("coder")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        set_in_record(running, "port", listener.getsockname()[1])

        assert "is in use" in running.refused(command, "coder")
    assert running.gateway("coder") is first


def test_a_folder_in_place_of_the_pid_file_leaves_the_container_running(running):
    first = running.gateway("coder")
    (running.data("coder") / "gateway.pid").mkdir()

    assert "gateway.pid is a folder" in running.refused("restart", "coder")
    assert running.gateway("coder") is first


def test_a_full_disk_leaves_the_container_running(running, mount):
    first, data = running.gateway("coder"), running.data("coder")
    files = {name: (data / name).read_bytes() for name in (".env", "config.yaml")}
    plant(mount(data, "-t", "tmpfs", "-o", "size=2m,mode=700", "tmpfs"), files)
    with suppress(OSError):
        plant(data, {"filler": bytes(2**22)})

    assert "No space left" in running.refused("restart", "coder")
    assert running.gateway("coder") is first


@either_command
def test_a_start_that_still_fails_brings_the_gateway_back_as_it_was(running, tmp_path, command):
    first = running.gateway("coder")
    running.ok("mount", "add", "coder", plant(tmp_path / "notes", {"a.md": "A note."}))
    move_to_crashing_image(running)

    said = running.refused(command, "coder")

    assert "no module named telegram" in said
    assert "It runs again" in said
    assert running.gateway("coder").image == first.image
    assert running.gateway("coder").spec.mounts == first.spec.mounts
    assert state_of(running) == "healthy"


def test_a_gateway_comes_back_without_a_mount_that_was_removed(coder, tmp_path):
    kept, removed = (plant(tmp_path / name, {"a.md": "A note."}) for name in ("kept", "removed"))
    coder.ok("mount", "add", "coder", kept)
    coder.ok("mount", "add", "coder", removed)
    coder.ok("up", "coder")
    coder.ok("mount", "remove", "coder", removed)
    move_to_crashing_image(coder)

    coder.refused("restart", "coder")

    sources = [mount.source for mount in coder.gateway("coder").spec.mounts]
    assert kept in sources
    assert removed not in sources


def test_the_old_agent_does_not_come_back_on_a_database_that_the_new_one_migrated(coder):
    write_database(coder, 22)
    coder.ok("up", "coder")
    move_to_crashing_image(coder, first=lambda: write_database(coder, 31))

    assert "already migrated its database" in coder.refused("restart", "coder")
    assert coder.gateway("coder") is None


@pytest.mark.parametrize(("in_vm", "journal"), [(True, "delete"), (False, "wal")])
def test_a_database_leaves_wal_mode_only_on_an_engine_in_a_vm(coder, in_vm, journal):
    coder.engine.in_vm = in_vm
    write_database(coder, 22, "wal")

    coder.ok("up", "coder")

    with closing(sqlite3.connect(coder.data("coder") / "state.db")) as database:
        assert database.execute("pragma journal_mode").fetchone() == (journal,)


@pytest.mark.parametrize(
    ("has_setting", "file", "text"),
    [(True, "config.yaml", "journal_mode"), (False, "no_wal.py", "sqlite3")],
)
def test_in_a_vm_an_agent_of_any_release_is_kept_from_wal_mode(coder, has_setting, file, text):
    coder.engine.in_vm = True
    coder.engine.add_image("agent:other", has_journal_setting=has_setting)
    set_in_record(coder, "image", "agent:other")

    coder.ok("up", "coder")

    assert text in coder.gateway("coder").host_path(f"/etc/hermes/{file}").read_text()


def test_an_npx_server_without_node_is_switched_off_and_the_profile_reads_degraded(coder):
    coder.append("coder", "config.yaml", NPX_SERVER)

    assert "the MCP server 'files' of 'coder' is switched off" in coder.ok("up", "coder").stderr

    forced = yaml.safe_load(coder.gateway("coder").host_path("/etc/hermes/config.yaml").read_text())
    assert forced["mcp_servers"]["files"]["enabled"] is False
    assert state_of(coder) == "degraded"
    findings = coder.json("doctor", "coder", code=1)["findings"]
    assert "it is degraded: MCP server 'files' lacks npx" in [finding["what"] for finding in findings]


def test_an_npx_server_stays_on_where_the_image_has_node(coder):
    coder.engine.add_image("agent:node", programs=["node", "npx"])
    set_in_record(coder, "image", "agent:node")
    coder.append("coder", "config.yaml", NPX_SERVER)

    assert "'coder' is healthy" in coder.ok("up", "coder").stdout


def test_a_refused_start_changes_no_file_of_the_profile(coder):
    requested = coder.first_port + 50
    coder.append("coder", ".env", f"GATEWAY_PORT={requested}\nAPI_SERVER_KEY=short")
    write_database(coder, 99)
    before = tree(coder.data("coder").parent)

    assert "--allow-downgrade" in coder.refused("up", "coder")
    assert tree(coder.data("coder").parent) == before

    coder.ok("up", "coder", "--allow-downgrade")
    assert coder.show("coder")["port"] == requested
    assert coder.env_of("coder")["API_SERVER_KEY"] != "short"
    assert [one["reason"] for one in coder.json("snapshot", "list")] == ["before-downgrade"]


def test_looking_at_a_running_profile_changes_none_of_its_files(running):
    folder = running.data("coder").parent
    (folder / "engine-id").unlink()
    before = tree(folder)

    running.ok("ps")
    running.ok("profile", "show", "coder")

    assert tree(folder) == before
