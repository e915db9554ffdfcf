import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from driver import MODEL_KEY, NOWHERE, bot_token, plant
from orchestrator.deploy.compose_export import HOST_KEYS
from orchestrator.engines.spec import Mount

EXAMPLE = Path(__file__).parents[2] / "compose/coder-and-reviewer.yaml"
FETCHED = Path(sys.prefix, "compose/bin/docker-compose")
COMPOSE = [FETCHED] if FETCHED.exists() else ["docker", "compose"]


def errors(hermes, text, files=None, code=1):
    folder = plant(hermes.folder / "project", {"compose.yaml": text, **(files or {})})
    report = hermes.json("compose", "check", folder / "compose.yaml", code=code)
    return [(one["check"], one["what"]) for one in report["findings"] if one["level"] == "error"]


def test_the_example_is_what_the_exporter_writes(live, engine):
    """With UPDATE_EXAMPLES=1 it rewrites the example."""
    (live.root / "settings.toml").unlink()
    for name in ("coder", "reviewer"):
        live.create(name, "--template", name, *NOWHERE)
        live.ok("profile", "set", name, "--cpus", 1)

    text = live.ok("compose", "export").stdout

    for row, port in zip(live.json("ps"), (8080, 8081), strict=True):
        text = text.replace(f"127.0.0.1:{row['port']}:", f"127.0.0.1:PORT{port}:")
    text = text.replace("PORT", "").replace(str(live.root), "/srv/hermesctl")
    text = re.sub(r"(hermesctl\.store: )\S+", r"\1STORE", text).replace(live.runtime.id, "STORE")
    text = re.sub(r"(hermesctl\.spec: )\S+", r"\1DIGEST", text).replace(
        engine.info().user + "'", "1000:1000'"
    )
    if os.environ.get("UPDATE_EXAMPLES"):
        EXAMPLE.write_text(text)
    assert text == EXAMPLE.read_text()
    live.ok("compose", "check", EXAMPLE)


def test_an_export_passes_the_claims_of_a_start_and_holds_no_secret(live, model):
    for name in ("coder", "reviewer"):
        live.create(name, model=model)
    live.append("coder", ".env", f"TELEGRAM_BOT_TOKEN={bot_token(111)}\nTELEGRAM_ALLOWED_USERS=42")

    done = live.ok("compose", "export", "-o", "compose.yaml")

    text = (live.folder / "compose.yaml").read_text()
    assert not [
        one for one in (MODEL_KEY, bot_token(111), live.env_of("coder")["API_SERVER_KEY"]) if one in text
    ]
    assert f"Compose cannot join {model.name}" in done.stderr
    live.ok("compose", "check", "compose.yaml")

    live.append("reviewer", ".env", f"TELEGRAM_BOT_TOKEN={bot_token(111)}\nTELEGRAM_ALLOWED_USERS=42")
    assert "already belongs to 'reviewer'" in live.refused("compose", "export")
    assert "same Telegram bot (id 111)" in live.run("compose", "check", "compose.yaml").stdout
    live.ok("profile", "set", "reviewer", "--no-bot", "--egress", "example.org")
    assert "'reviewer' cannot be exported: it has an egress allow-list" in live.refused("compose", "export")


@pytest.mark.long
def test_real_compose_brings_the_export_up_just_as_up_would(live, model):
    notes = plant(live.folder / "costs in $USD", {"a.md": "a"})
    live.create("coder", model=model)
    live.ok("mount", "add", "coder", notes)
    model.script("Hello", "Composed.")
    live.ok("up")
    ours = live.inspect("coder")
    live.ok("down")
    live.ok("compose", "export", "-o", "compose.yaml")

    subprocess.run([*COMPOSE, "up", "--wait"], cwd=live.folder, env=live.env, check=True)

    theirs = live.inspect("coder")
    assert theirs["State"]["Health"]["Status"] == live.json("ps")[0]["state"] == "healthy"
    for side in (ours, theirs):
        side["HostConfig"]["ExtraHosts"].sort()  # Compose gives them in no fixed order
    for key in {*HOST_KEYS, "NanoCpus", "Tmpfs", "RestartPolicy", "LogConfig", "Privileged"}:
        assert (theirs["HostConfig"][key] or None) == (ours["HostConfig"][key] or None), key
    mounts = [
        {Mount(one["Source"], one["Destination"], one["RW"]) for one in side["Mounts"]}
        for side in (ours, theirs)
    ]
    assert mounts[0] == mounts[1]

    live.ok("up")

    assert live.inspect("coder")["Id"] == theirs["Id"]
    assert live.ask("coder", "Hello") == "Composed."
    live.ok("down")
    assert live.containers() == live.networks() == []


def test_check_finds_folders_shared_through_nesting_links_and_volumes(hermes):
    project = plant(hermes.folder / "project", {"data/inner/x": "", "docs/x": ""})
    (project / "alias").symlink_to("data")
    text = """
x-base: &base {image: agent}
services:
  a: {<<: *base, volumes: ["./data:/data", "./docs:/docs:ro", "cache:/cache", /anonymous]}
  b: {<<: *base, volumes: ["./alias/inner:/data:ro", "./docs:/docs:ro,z", /anonymous]}
  c: {volumes: [{type: volume, source: cache, target: /cache}]}
  d: {volumes_from: [c]}
"""
    assert [what for _, what in errors(hermes, text)] == [
        f"'a' and 'b' mount {project}/data and {project}/data/inner, which overlap",
        "'a' and 'c' both mount the volume cache",
        "'a' and 'd' both mount the volume cache",
        "'c' and 'd' both mount the volume cache",
    ]


@pytest.mark.parametrize(
    ("one", "other", "clash"),
    [
        ("8080:8642", "'127.0.0.1:8080:80'", 8080),
        ("2222:22", "2222:22  # ssh", 2222),
        ("8080-8085:8080-8085", "{published: '8083', target: 1}", 8083),
        ("${PORT:-9000}:1", "'[::]:9000:2'", 9000),
        ("127.0.0.1:80:80", "127.0.0.2:80:80", None),
        ("53:53/udp", "53:53", None),
        ("8642", "127.0.0.1::8642", None),
    ],
)
def test_check_finds_a_port_published_twice_however_it_is_written(hermes, one, other, clash):
    text = f"services:\n  a:\n    ports:\n      - {one}\n  b:\n    ports:\n      - {other}\n"
    expected = [("port", f"'a' and 'b' both publish port {clash}")] if clash else []
    assert errors(hermes, text, code=int(bool(clash))) == expected


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_check_finds_one_bot_in_variables_env_files_and_data_folders(hermes, encoding):
    token = bot_token(7012)
    services = {
        "a": {"environment": ["TELEGRAM_BOT_TOKEN=${TOKEN}"]},
        "b": {"env_file": "b.env"},
        "c": {"volumes": ["./c:/data"]},
        "d": {"environment": {"TELEGRAM_BOT_TOKEN": bot_token(1)}, "deploy": {"replicas": 2}},
    }
    files = {
        ".env": f"TOKEN={token}",
        "b.env": f'TELEGRAM_BOT_TOKEN="{token}"',
        "c/.env": f"export TELEGRAM_BOT_TOKEN={token}",
    }
    text = yaml.safe_dump({"services": services}).replace("\n", "\r\n")

    found = errors(hermes, text.encode(encoding), {name: one.encode(encoding) for name, one in files.items()})

    assert [check for check, _ in found] == ["replicas", "bot", "bot", "bot"]
    assert token not in json.dumps(found)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "has no services"),
        ("services:\n\ta: 1", "line 2"),
        ("services: {a: {ports: ['x:1']}}", "'a' is malformed"),
        ("services: {a: 3}", "'a' is malformed"),
    ],
)
def test_check_refuses_what_is_no_compose_file(hermes, text, cause):
    plant(hermes.folder, {"compose.yaml": text})
    assert cause in hermes.refused("compose", "check", "compose.yaml")


def test_check_warns_of_what_it_cannot_follow_and_still_passes(hermes):
    plant(hermes.folder, {"compose.yaml": "services: {a: {extends: b}}"})

    report = hermes.json("compose", "check", "compose.yaml")

    assert report["ok"]
    assert [finding["check"] for finding in report["findings"]] == ["unread"]
