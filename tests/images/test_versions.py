"""Choosing a release of the agent, and never starting an older one on newer data unasked."""

import sqlite3
from contextlib import closing

import pytest

from driver import plant, tree
from orchestrator.agent import releases

CONFIG = "model: {default: m, provider: custom, base_url: 'http://model.invalid/v1'}\n_config_version: 50\n"


def set_schema(folder, version, mode="delete"):
    with closing(sqlite3.connect(folder / "state.db")) as db:
        db.executescript(
            f"pragma journal_mode = {mode}; create table if not exists schema_version(version);"
            f"delete from schema_version; insert into schema_version values ({version})"
        )


@pytest.fixture
def newer_home(hermes):
    folder = plant(hermes.home / ".hermes", {"config.yaml": CONFIG})
    set_schema(folder, 31)
    return folder


@pytest.mark.parametrize(
    ("version", "image"),
    [
        ("0.18.2", "hermesctl-agent:0.18.2"),
        ("0.21.5", "nousresearch/hermes-agent:v2026.9.24"),
        ("v0.23.5", "nousresearch/hermes-agent:v0.23.5"),
        ("latest", "nousresearch/hermes-agent:latest"),
    ],
)
def test_a_version_names_the_image_that_its_makers_publish_it_by(hermes, version, image):
    hermes.create("coder", "--agent-version", version)

    assert hermes.show("coder")["image"] == image


def test_a_version_that_is_none_is_refused(hermes):
    assert "0.22.2, or latest" in hermes.refused("profile", "create", "a", "--agent-version", "new", code=2)
    assert hermes.names() == []


def test_a_finished_image_takes_no_extras(hermes):
    refusal = hermes.refused("image", "build", "--agent-version", "0.22.2", "--extras", "voice", code=2)

    assert "FROM nousresearch/hermes-agent:v0.22.2" in refusal


def test_update_gives_our_advice_without_starting_anything(hermes):
    hermes.create("coder")

    assert "profile upgrade coder --agent-version latest" in hermes.refused("-p", "coder", "update")


@pytest.mark.parametrize(
    ("sqlite", "can_corrupt"),
    [
        ("3.40.1", True),
        ("3.44.6", False),
        ("3.46.1", True),
        ("3.50.7", False),
        ("3.51.2", True),
        ("3.51.3", False),
    ],
)
def test_the_fixed_releases_of_sqlite_are_known(sqlite, can_corrupt):
    assert releases.can_corrupt_wal(sqlite) is can_corrupt


def test_adopting_newer_data_gives_the_command_that_fits(hermes, newer_home):
    said = hermes.ok("profile", "adopt").stdout

    assert "hermes profile upgrade default --agent-version 0.22.2" in said
    assert "Next:" not in said


def test_adopting_onto_a_fitting_version_needs_no_warning(hermes, newer_home):
    (row,) = hermes.json("profile", "adopt", "--agent-version", "0.22.2")

    assert row["notes"] == ["'default' may reach its model at model.invalid, even on a private network."]


@pytest.mark.parametrize("mode", ["--clone", "--clone-all"])
def test_a_clone_of_newer_data_says_so(hermes, newer_home, mode):
    assert "--agent-version 0.22.2" in hermes.create("twin", mode).stderr


def test_an_import_and_a_restore_of_newer_data_say_so(hermes, newer_home):
    hermes.ok("profile", "adopt")
    hermes.ok("profile", "export", "default", "--with-history")
    hermes.ok("snapshot", "create", "default")

    assert (
        "upgrade copy --agent-version"
        in hermes.ok("profile", "import", "default.tar.gz", "--name", "copy").stdout
    )
    assert (
        "upgrade twin --agent-version" in hermes.ok("snapshot", "restore", "default", "--as", "twin").stdout
    )


def test_a_clone_leaves_a_newer_homes_runtime_files_and_platform_tokens_behind(hermes, newer_home):
    left = dict.fromkeys(("runtime/x.json", "spawn-ledger.json", "state.db.fts.lock"), "")
    plant(newer_home, {**left, ".env": "A2A_BEARER_TOKEN=a-secret\nBUZZ_PRIVATE_KEY=b-secret\n"})

    hermes.create("twin", "--clone-all")

    assert not left.keys() & tree(hermes.data("twin")).keys()
    assert "-secret" not in (hermes.data("twin") / ".env").read_text()


@pytest.mark.parametrize("command", [("up",), ("cron", "list")])
def test_an_older_agent_is_refused_a_newer_database_and_no_byte_changes(live, command):
    live.create("coder")
    plant(live.data("coder"), {".env": ""})
    with closing(sqlite3.connect(live.data("coder") / "state.db")) as open_elsewhere:
        open_elsewhere.execute("pragma journal_mode = wal").execute("select * from sqlite_master")
        set_schema(live.data("coder"), 31, "wal")  # so this is in the -wal file alone
        before = tree(live.data("coder"))

        refusal = live.refused(*command)

        assert tree(live.data("coder")) == before
    assert "schema 31; this agent knows 22" in refusal
    assert "up coder --allow-downgrade" in refusal


def test_a_downgrade_that_is_allowed_takes_a_snapshot_and_is_remembered(fake):
    fake.create("coder")
    set_schema(fake.data("coder"), 31)

    fake.ok("up", "--allow-downgrade")
    fake.ok("down")
    fake.ok("up")

    assert [one["reason"] for one in fake.json("snapshot", "list")] == ["before-downgrade"]


def test_a_profile_that_already_runs_on_newer_data_keeps_running_with_a_warning(fake):
    fake.create("coder")
    fake.ok("up")
    (fake.root / "profiles/coder/started.json").unlink()  # as the first release leaves it
    set_schema(fake.data("coder"), 31)

    assert "keeps running" in fake.ok("restart").stderr
    assert "keeps running" in fake.ok("restart").stderr
