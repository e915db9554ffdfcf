import json
import os
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

from driver import MODEL_KEY, bot_token, holds, plant, tree

pytestmark = pytest.mark.slow

SAMPLE = Path(__file__).parents[1] / "samples/snapshot-format-1"


def test_a_snapshot_is_a_private_file_that_standard_tools_open_and_check(coder, tmp_path):
    plant(coder.data("coder").parent, {"managed/config.yaml": "", "data/gateway.pid": "7"})
    plant(coder.workspace("coder"), {"back\\slash and\nnewline": "odd"})
    plant(coder.workspace("coder"), {"large": "summed in a thread of its own " * 200_000})
    os.mkfifo(coder.workspace("coder") / "pipe")

    done = coder.ok("snapshot", "create", "coder")

    (row,) = coder.json("snapshot", "list")
    assert Path(row["path"]).stat().st_mode & 0o777 == 0o600
    assert "holds secrets" in done.stdout
    assert "workspace/pipe" in done.stdout
    assert "Copying 'coder'" in done.stderr
    assert MODEL_KEY not in done.stdout + done.stderr
    (opened := tmp_path / "opened").mkdir()
    subprocess.run(["tar", "--zstd", "-xf", row["path"]], cwd=opened, check=True)
    subprocess.run(["sha256sum", "--check", "--strict", "--quiet", "SHA256SUMS"], cwd=opened, check=True)
    manifest = json.loads((opened / "manifest.json").read_text())
    assert manifest["format"] == 1
    assert manifest["agent_version"] == "0.19.0"
    assert manifest["skipped"] == {"workspace/pipe": "special file", "data/gateway.pid": "runtime state"}
    assert sorted(path.name for path in opened.iterdir()) == [
        "SHA256SUMS",
        "data",
        "manifest.json",
        "profile.toml",
        "workspace",
    ]


def test_a_restore_asks_replaces_everything_and_can_be_undone(coder, survey):
    folder = coder.data("coder").parent
    first = survey(folder)
    taken = coder.json("snapshot", "create")
    plant(folder, {"workspace/notes.txt": "second", "data/state.db-wal": "left by a crash"})
    second = survey(folder)

    assert "--yes" in coder.refused("snapshot", "restore", taken["id"])
    assert survey(folder) == second
    restored = coder.json("snapshot", "restore", taken["id"], "--yes")
    assert survey(folder) == first
    assert coder.json("snapshot", "restore", "coder", "--yes")["id"] == taken["id"]
    coder.ok("snapshot", "restore", restored["safety_snapshot"], stdin="y\n")
    assert survey(folder) == second


def test_a_profile_with_broken_files_can_be_snapshotted_and_restored_over(coder, survey):
    folder = coder.data("coder").parent
    before = survey(folder)
    taken = coder.json("snapshot", "create")
    plant(folder, {"data/config.yaml": ": broken ["})
    broken = coder.json("snapshot", "create")
    plant(folder, {"profile.toml": "port = "})
    shutil.rmtree(folder / "workspace")

    coder.ok("snapshot", "restore", taken["id"], "--yes")

    assert survey(folder) == before
    assert "config.yaml, line 1" in coder.ok("snapshot", "restore", broken["id"], "--yes").stderr


def test_one_failure_does_not_stop_a_snapshot_of_all(coder, tmp_path):
    coder.create("broken")
    coder.workspace("broken").rmdir()
    coder.workspace("broken").symlink_to(tmp_path)

    assert [row["profile"] for row in coder.json("snapshot", "create", "--all", code=1)] == ["coder"]


def test_a_user_who_is_not_root_restores_read_only_folders_and_is_told_of_unreadable_files(coder, survey):
    if os.getuid() == 0:
        coder.prefix = ["setpriv", "--bounding-set=-dac_override,-dac_read_search,-fowner"]
    plant(coder.workspace("coder"), {"cache/module": "", "locked": ""})
    (coder.workspace("coder") / "cache").chmod(0o500)
    before = survey(coder.workspace("coder"))
    coder.ok("snapshot", "create")

    coder.ok("snapshot", "restore", "coder", "--yes")

    assert survey(coder.workspace("coder")) == before
    (coder.workspace("coder") / "locked").chmod(0)
    assert f"no access to {coder.workspace('coder')}/locked" in coder.refused("snapshot", "create")


def test_a_sibling_gets_the_data_with_a_new_port_and_no_bot(coder):
    files = {
        "pairing/telegram-approved.json": "PAIRED",
        "auth.json": json.dumps({"providers": {"nous": {"refresh_token": "REFRESH"}}}),
        "cron/jobs.json": json.dumps({"jobs": [{"id": "digest", "enabled": True}]}),
    }
    plant(coder.data("coder"), files)
    coder.ok("snapshot", "create")

    said = coder.ok("snapshot", "restore", "coder", "--as", "twin").stdout

    twin = coder.data("twin")
    assert coder.show("twin")["port"] != coder.show("coder")["port"]
    assert coder.env_of("twin")["API_SERVER_KEY"] != coder.env_of("coder")["API_SERVER_KEY"]
    assert holds(twin, "Likes tea")
    assert holds(twin, MODEL_KEY)
    assert not any(holds(twin, marker) for marker in (bot_token(111), "PAIRED", "REFRESH"))
    assert json.loads((twin / "cron/jobs.json").read_text())["jobs"][0]["enabled"] is False
    assert "no bot" in said
    assert "already exists" in coder.refused("snapshot", "restore", "coder", "--as", "twin")


def test_a_bot_that_has_gone_to_another_profile_stops_the_restore(coder):
    taken = coder.json("snapshot", "create")
    coder.ok("profile", "set", "coder", "--no-bot")
    coder.create("heir", "--bot-token-stdin", stdin=bot_token(111))
    before = tree(coder.root / "profiles")

    refusal = coder.refused("snapshot", "restore", taken["id"], "--yes")

    assert "(id 111) already belongs to 'heir'" in refusal
    assert "--as NEW" in refusal
    assert tree(coder.root / "profiles") == before


def test_a_deleted_profile_returns_without_the_port_and_mount_that_others_took(coder, tmp_path):
    kept, taken = (plant(tmp_path / name, {"a": ""}) for name in ("kept", "taken"))
    for folder in (kept, taken):
        coder.ok("mount", "add", "coder", folder)
    port = coder.show("coder")["port"]
    coder.ok("snapshot", "create")
    coder.ok("profile", "delete", "coder", "--yes")
    coder.create("other", "--port", port)
    coder.ok("mount", "add", "other", taken)

    restored = coder.json("snapshot", "restore", "coder")

    assert restored["port"] != port
    assert [mount.source for mount in coder.store.profile("coder").config.mounts] == [str(kept)]
    assert "which 'other' mounts" in restored["notes"][0]


def test_a_file_restores_into_an_empty_store_but_opens_nothing_of_that_machine(coder, elsewhere, tmp_path):
    coder.ok("mount", "add", "coder", plant(tmp_path / "documents", {"a": ""}), "--writable")
    coder.ok("profile", "set", "coder", "--egress", "open", "--services", "postgres")
    file = coder.data("coder").parent / "profile.toml"
    file.write_text(file.read_text().replace("[delegation]", '[delegation]\nprofiles = ["rich"]'))
    file = shutil.copy(coder.json("snapshot", "create")["path"], elsewhere.folder / "any name")

    said = elsewhere.ok("snapshot", "restore", file).stdout

    assert tree(elsewhere.data("coder")) == tree(coder.data("coder"))
    config = elsewhere.store.profile("coder").config
    assert config.mounts == ()
    assert config.network.egress is None
    assert config.network.services is None
    assert config.delegation.profiles == ()
    assert "mount add coder" in said


def test_commits_that_are_only_in_the_log_of_a_crashed_writer_come_back(coder):
    crash = (
        "import os, sqlite3; db = sqlite3.connect('state.db'); db.execute('pragma journal_mode=wal')\n"
        "db.execute('create table t (n)'); db.execute('insert into t values (7)'); db.commit(); os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", crash], cwd=coder.data("coder"), check=True)
    before = tree(coder.data("coder"))
    coder.ok("snapshot", "create")

    coder.ok("snapshot", "restore", "coder", "--as", "twin")

    assert tree(coder.data("coder")) == before
    assert (coder.data("twin") / "state.db-wal").read_bytes() == before["state.db-wal"]
    assert sqlite3.connect(coder.data("twin") / "state.db").execute("select n from t").fetchall() == [(7,)]


def test_a_snapshot_of_format_1_still_restores(hermes):
    hermes.ok("snapshot", "restore", SAMPLE / "coder.tar.zst")

    assert (hermes.data("coder") / "memories/MEMORY.md").read_text() == "Likes tea."
    assert (hermes.workspace("coder") / "latest").readlink() == Path("笔记.txt")
    assert sqlite3.connect(hermes.data("coder") / "state.db").execute("select * from t").fetchall() == [(7,)]
    assert hermes.store.profile("coder").config.snapshot_every == 86400


def test_an_export_of_format_1_still_imports(hermes):
    (row,) = hermes.json("profile", "import", SAMPLE / "export.tar.gz")

    assert row["name"] == "coder"
    assert row["description"] == "Writes code."
    assert (hermes.data("coder") / "memories/MEMORY.md").read_text() == "Likes tea."
