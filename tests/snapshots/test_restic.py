import json
import os
import random
import shutil
import signal

import psutil
import pytest

from driver import MODEL_KEY, Hermes, holds, plant, tree
from orchestrator.snapshots.catalog import latest_snapshot_times
from orchestrator.store.identity import id_of
from standins import eventually

pytestmark = pytest.mark.slow


@pytest.mark.slow
def test_restic_keeps_one_encrypted_copy_that_another_machine_restores_but_never_prunes(
    coder, use_restic, tmp_path
):
    restic, repository = use_restic(coder), tmp_path / "restic/repository"
    plant(coder.workspace("coder"), {"large": random.Random(0).randbytes(2_000_000)})
    first, second = coder.json("snapshot", "create"), coder.json("snapshot", "create")
    other = Hermes(tmp_path / "other", f"unix://{tmp_path}/no-engine.sock")
    use_restic(other)

    assert sum(map(len, tree(repository).values())) < 2_200_000
    assert not holds(repository, MODEL_KEY)
    assert latest_snapshot_times(coder.store, coder.runtime)["coder"].isoformat() == second["created"]
    assert [row["id"] for row in other.json("snapshot", "list")] == [first["id"], second["id"]]
    other.ok("snapshot", "restore", first["id"])
    assert tree(other.workspace("coder")) == tree(coder.workspace("coder"))

    assert other.json("snapshot", "prune", "--keep-last", 1, "--yes")["removed"] == []
    coder.ok("snapshot", "prune", "--keep-last", 1, "--yes")
    (left,) = json.loads(restic("snapshots", "--json"))
    assert left["id"].startswith(second["restic_id"])
    restic("check")


@pytest.mark.slow
def test_a_wrong_password_is_named_and_files_still_work(coder, use_restic, tmp_path):
    use_restic(coder)
    plant(tmp_path, {"restic/password": "mistyped"})

    assert "wrong password" in coder.refused("snapshot", "create")
    taken = coder.json("snapshot", "create", "--file")
    listed = coder.ok("snapshot", "list")
    assert taken["id"] in listed.stdout
    assert "only files are listed" in listed.stderr
    coder.ok("snapshot", "restore", taken["id"], "--yes")


@pytest.fixture
def name_host(coder, tmp_path):
    """Sets the host name that restic records from now on, as a Mac's changes with the network."""
    wrapper = (
        f'#!/bin/sh\n[ "$1" = backup ] && set -- "$@" --host "$HOST"\nexec {shutil.which("restic")} "$@"'
    )
    (plant(tmp_path / "bin", {"restic": wrapper}) / "restic").chmod(0o700)
    coder.env["PATH"] = f"{tmp_path / 'bin'}:{coder.env['PATH']}"
    return lambda name: coder.env.update(HOST=name)


def test_a_change_of_host_name_neither_stops_pruning_nor_drops_a_mount(
    coder, use_restic, name_host, tmp_path
):
    use_restic(coder)
    coder.ok("mount", "add", "coder", plant(tmp_path / "notes", {"a": "a"}))
    name_host("laptop.home")
    first = coder.json("snapshot", "create")["id"]
    name_host("laptop.office")
    second = coder.json("snapshot", "create")["id"]

    pruned = coder.json("snapshot", "prune", "--keep-last", 1, "--yes")

    assert [snapshot["id"] for snapshot in pruned["removed"]] == [first]
    coder.ok("profile", "delete", "coder", "--yes")
    coder.ok("snapshot", "restore", second)
    assert len(coder.store.profile("coder").config.mounts) == 1


def test_a_snapshot_from_an_earlier_release_is_known_by_its_receipt(coder, use_restic, name_host):
    restic = use_restic(coder)
    name_host("laptop.home")
    coder.ok("snapshot", "create")
    restic("tag", f"--remove=origin:{(coder.root / 'restic-origin').read_text()}")
    (coder.root / "restic-origin").unlink()

    assert "another store" not in coder.ok("snapshot", "list").stdout


def test_a_machine_with_the_same_host_name_and_path_is_another_store(coder, use_restic):
    use_restic(coder)
    coder.ok("snapshot", "create")
    shutil.rmtree(coder.root)
    use_restic(coder)

    assert "from another store" in coder.ok("snapshot", "list").stdout


def test_a_missing_password_or_program_is_named(coder, empty_repository):
    coder.settings(snapshots={"restic_repository": str(empty_repository / "repository")})

    assert "restic_password_file" in coder.refused("snapshot", "create")
    coder.env["PATH"] = str(coder.home)
    assert "restic is not installed" in coder.refused("snapshot", "create")


@pytest.mark.long
@pytest.mark.parametrize("command", ["create", "prune", "restore"])
def test_a_power_cut_while_restic_holds_its_lock_loses_nothing_and_blocks_nothing(
    coder, use_restic, tmp_path, command
):
    restic, locks = use_restic(coder), tmp_path / "restic/repository/locks"
    arguments = {"create": (), "prune": ("--keep-last=1", "--yes"), "restore": ("coder", "--yes")}[command]
    for seed in range(2):
        plant(coder.workspace("coder"), {"large": random.Random(seed).randbytes(20_000_000)})
        newest = coder.json("snapshot", "create")["id"]
    before = tree(coder.workspace("coder"))

    process = coder.spawn("snapshot", command, *arguments, start_new_session=True)
    # A restore takes no lock, so its moment is when the first file has come.
    begun = (coder.root / "staging").glob if command == "restore" else locks.glob
    eventually(lambda: any(begun("*/unpacked/*" if command == "restore" else "?" * 64)), pause=0.002)
    children = psutil.Process(process.pid).children()
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    # Until init has reaped it, restic's `unlock` takes a killed restic for alive.
    eventually(lambda: not any(child.is_running() for child in children))

    assert tree(coder.workspace("coder")) == before
    coder.ok("snapshot", "verify", newest)
    coder.ok("snapshot", "create")
    coder.ok("snapshot", "prune", "--keep-last=1", "--yes")
    restic("check")


def test_a_snapshot_without_an_id_tag_follows_its_profile(coder, use_restic):
    restic = use_restic(coder)
    taken = coder.json("snapshot", "create")["id"]
    restic("tag", f"--remove=profile-id:{id_of(coder.store.profile('coder'))}")
    coder.ok("profile", "rename", "coder", "writer")
    coder.create("coder")

    assert [row["id"] for row in coder.json("snapshot", "list", "writer")] == [taken]
    assert list(latest_snapshot_times(coder.store, coder.runtime)) == ["writer"]
