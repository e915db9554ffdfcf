"""Snapshots, runs, spend and grants follow a profile, and not its name."""

import json
import os
import shutil
from pathlib import Path

import pytest

from driver import MODEL_KEY, plant, tree
from orchestrator.errors import Conflict, HermesError
from orchestrator.host.incidents import is_alerted, set_alerted
from orchestrator.roster.remove import delete_profile, rename_profile
from orchestrator.runs.folder import Run, new_run_id, run_locked
from orchestrator.runs.inputs.inherit import inherited_configs
from orchestrator.snapshots.catalog import latest_snapshot_times
from orchestrator.store.identity import id_of
from orchestrator.store.profile import last_start
from orchestrator.store.store import active_name

SAMPLES = Path(__file__).parents[1] / "samples"
SAMPLE_ID = "1798200000.000000"
WITH_KEY = ("--model", "m", "--base-url", "http://model.invalid/v1", "--api-key-stdin")


@pytest.fixture
def work(hermes):
    hermes.create("work", *WITH_KEY, stdin=MODEL_KEY)
    plant(hermes.workspace("work"), {"owner": "first"})
    return hermes


@pytest.fixture
def boss(work):
    work.create("boss")
    work.append("boss", "../profile.toml", '[delegation]\n# trusted\nprofiles = ["work"]')
    return work


def reuse_name(hermes):
    hermes.ok("profile", "rename", "work", "client")
    hermes.create("work", *WITH_KEY, stdin=MODEL_KEY)
    plant(hermes.workspace("work"), {"owner": "second"})


def granted(hermes):
    return hermes.store.profile("boss").config.delegation.profiles


def spender(hermes, name):
    return id_of(hermes.store.profile(name))


def record_run(hermes, run_id=None, **more):
    folder = shutil.copytree(SAMPLES / "run-format-1", hermes.root / "runs" / (run_id or new_run_id()))
    plan = json.loads((folder / "plan.json").read_text().replace('"coder"', '"work"'))
    plant(folder, {"plan.json": json.dumps(plan | more)})
    return Run(folder)


def test_a_snapshot_follows_a_rename_and_leaves_the_new_holder_of_the_name_alone(work):
    taken = work.json("snapshot", "create", "work")["id"]
    reuse_name(work)
    plant(work.workspace("client"), {"owner": "changed"})

    assert "snapshots of client" in work.refused("snapshot", "restore", "work", "--yes")
    assert list(latest_snapshot_times(work.store, work.runtime)) == ["client"]
    assert work.json("snapshot", "restore", taken, "--yes")["name"] == "client"
    assert tree(work.workspace("client")) == {"owner": b"first"}
    assert tree(work.workspace("work")) == {"owner": b"second"}


def test_a_deleted_profiles_snapshot_never_replaces_its_successor(work):
    taken = work.json("snapshot", "create", "work")["id"]
    work.ok("profile", "delete", "work", "--yes")
    work.create("work")

    assert "another profile" in work.refused("snapshot", "restore", taken, "--yes")
    work.ok("profile", "rename", "work", "other")
    work.ok("snapshot", "restore", taken)
    assert tree(work.workspace("work")) == {"owner": b"first"}


def test_pruning_a_name_spares_the_snapshots_of_its_former_holder(work):
    first = work.json("snapshot", "create", "work")["id"]
    reuse_name(work)
    work.ok("snapshot", "create", "work")

    assert work.json("snapshot", "prune", "--all", "--keep-last", 1, "--yes")["removed"] == []
    assert [row["id"] for row in work.json("snapshot", "list", "client")] == [first]


def test_a_snapshot_without_an_id_finds_its_renamed_profile(hermes):
    name = hermes.json("snapshot", "restore", SAMPLES / "snapshot-format-1/coder.tar.zst")["name"]
    (hermes.data(name).parent / "identity.json").unlink()
    hermes.data(name).parent.rename(hermes.root / "profiles/client")
    hermes.create(name)

    restored = hermes.json("snapshot", "restore", SAMPLES / "snapshot-format-1/coder.tar.zst", "--yes")

    assert restored["name"] == "client"


def test_no_copy_shares_the_id(work):
    work.ok("snapshot", "create", "work")
    work.create("clone", "--clone-all")
    work.ok("snapshot", "restore", "work", "--as", "sibling")
    work.ok("profile", "export", "work")
    work.ok("profile", "import", "work.tar.gz", "--name", "imported")

    assert len({spender(work, name) for name in ("work", "clone", "sibling", "imported")}) == 4


def test_an_undeleted_profile_does_not_share_the_id_of_its_restored_snapshot(work):
    before = spender(work, "work")
    work.ok("snapshot", "create", "work")
    work.ok("profile", "delete", "work", "--yes")
    work.ok("snapshot", "restore", "work")
    work.ok("profile", "rename", "work", "restored")
    work.ok("profile", "undelete", "work")

    assert spender(work, "restored") == before
    assert spender(work, "work") != before


def test_a_grant_follows_a_rename_and_keeps_its_comment(boss):
    reuse_name(boss)

    assert granted(boss) == ("client",)
    assert "# trusted" in (boss.data("boss").parent / "profile.toml").read_text()


@pytest.mark.parametrize("way_back", ["profile undelete work", "snapshot restore work"])
def test_a_grant_waits_for_a_deleted_profile(boss, way_back):
    boss.ok("snapshot", "create", "work")
    boss.ok("profile", "delete", "work", "--yes")
    boss.create("work")
    assert granted(boss) == ()
    boss.ok("profile", "rename", "work", "other")

    boss.ok(*way_back.split())

    assert granted(boss) == ("work",)


def test_a_restored_grant_means_the_profile_that_it_meant_then(boss):
    boss.ok("snapshot", "create", "boss")
    reuse_name(boss)

    boss.ok("snapshot", "restore", "boss", "--yes")

    assert granted(boss) == ("client",)


def test_an_alert_that_was_sent_stays_with_its_profile(work):
    set_alerted(work.store, "work.snapshots", True)
    reuse_name(work)
    work.ok("profile", "delete", "client", "--yes")
    assert not is_alerted(work.store, "client.snapshots")

    work.ok("profile", "undelete", "client")

    assert is_alerted(work.store, "client.snapshots")
    assert not is_alerted(work.store, "work.snapshots")


@pytest.mark.parametrize("has_ids", [True, False])
def test_a_run_follows_a_rename(work, has_ids):
    run = record_run(work, profile_ids={"work": spender(work, "work")} if has_ids else None)
    reuse_name(work)

    assert inherited_configs(work.store, work.runtime, run.spec)["work"].profile.name == "client"


@pytest.mark.parametrize("recorded", [{"profile_ids": {"work": "1.0"}}, {"run_id": "20200101-120000-0a1b2c"}])
def test_a_resumed_run_does_not_use_a_newer_profile_of_the_name(work, recorded):
    run = record_run(work, **recorded)

    assert "knew as 'work' is gone" in work.refused("runs", "resume", run.id, "--failed")


def test_a_run_that_begins_while_the_profile_stops_prevents_its_deletion(work, monkeypatch, request):
    run = record_run(work)
    claim = run_locked(work.store, run)
    request.addfinalizer(lambda: claim.__exit__(None, None, None))
    monkeypatch.setattr("orchestrator.roster.remove.down", lambda *_: claim.__enter__())

    with pytest.raises(HermesError, match="at work in run"):
        delete_profile(work.store, work.runtime, "work", confirm=lambda question: None)

    assert work.names() == ["work"]


def test_a_profile_that_took_the_name_during_the_question_is_not_deleted(work):
    with pytest.raises(Conflict, match="has become another profile"):
        delete_profile(work.store, work.runtime, "work", confirm=lambda question: reuse_name(work))

    assert work.names() == ["client", "work"]


@pytest.mark.parametrize("survived", range(9))
def test_a_killed_rename_happens_whole_or_not_at_all(boss, survived):
    boss.ok("profile", "use", "work")
    if (child := os.fork()) == 0:
        replace, allowed = os.replace, iter(range(survived))
        os.replace = lambda *paths: os._exit(9) if next(allowed, None) is None else replace(*paths)
        try:
            rename_profile(boss.store, boss.runtime, "work", "client")
        finally:
            os._exit(0)
    os.waitpid(child, 0)

    (name,) = set(boss.store.names()) - {"boss"}
    assert active_name(boss.store) == name
    assert granted(boss) == (name,)


def test_a_format_1_profile_keeps_its_spend_through_a_rename(hermes):
    shutil.copytree(SAMPLES / "store-format-1/profiles", hermes.root / "profiles")
    assert spender(hermes, "coder") == SAMPLE_ID

    hermes.ok("profile", "rename", "coder", "writer")

    assert spender(hermes, "writer") == SAMPLE_ID


def test_the_sample_store_with_ids_opens_whole(hermes):
    shutil.copytree(SAMPLES / "store-with-ids", hermes.root, dirs_exist_ok=True)
    writer, run = hermes.store.profile("writer"), Run(hermes.root / "runs/20261225-120000-0a1b2c")

    assert id_of(writer) == SAMPLE_ID
    assert writer.config.delegation.suspended == ("1798100000.000000",)
    assert last_start(writer).missing_programs == {"files": "npx"}
    assert run.spec.profile_ids == {"coder": SAMPLE_ID}
    assert hermes.json("runs", "show", "last")["total"] == 3
    (snapshot,) = hermes.json("snapshot", "verify", "writer")
    assert snapshot["profile"] == "coder"
    assert snapshot["current_profile"] == "writer"
