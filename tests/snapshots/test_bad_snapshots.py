"""A bad archive is refused, with its cause and with nothing changed."""

import os
import random
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import pytest

from driver import plant, tree

pytestmark = pytest.mark.slow


@pytest.fixture
def file(coder):
    plant(coder.workspace("coder"), {"noise": random.Random(0).randbytes(50_000)})
    return Path(coder.json("snapshot", "create")["path"])


@pytest.fixture
def refusal_of(coder):
    def restore(path):
        profiles, snapshots = tree(coder.root / "profiles"), tree(coder.root / "snapshots")
        refusal = coder.refused("snapshot", "restore", path, "--yes")
        assert tree(coder.root / "profiles") == profiles
        assert tree(coder.root / "snapshots") == snapshots
        assert not list((coder.root / "staging").iterdir())
        return refusal

    return restore


def test_a_file_that_is_cut_short_or_has_a_changed_byte_is_refused(coder, file, refusal_of):
    whole = file.read_bytes()
    cuts = [whole[:length] for length in (0, 3, 200, len(whole) // 2, len(whole) - 1)]
    flips = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at:][1:] for at in (0, len(whole) // 2, -1)]

    for content in cuts + flips:
        file.write_bytes(content)
        assert "damaged or cut short" in refusal_of(file)
    (row,) = coder.json("snapshot", "verify", code=1)
    assert row["ok"] is False


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        ({"workspace/notes.txt": lambda _: b"forged"}, "do not match, for workspace/notes.txt"),
        ({"workspace/notes.txt": None}, "do not match, for workspace/notes.txt"),
        ({"SHA256SUMS": lambda sums: sums[1:]}, "does not match its manifest"),
        ({"manifest.json": None}, "not a snapshot"),
        ({"manifest.json": lambda _: b"[" * 100_000}, "unreadable"),
        ({"manifest.json": lambda text: text.replace(b'"format": 1', b'"format": 2')}, "newer hermesctl"),
        ({"manifest.json": lambda text: text.replace(b'"coder"', b'"../coder"')}, "profile: String should"),
        ({"manifest.json": lambda text: text.replace(b'"size": ', b'"size": 999999999')}, "max_size"),
    ],
)
def test_contents_that_disagree_with_the_manifest_are_refused(file, repack, refusal_of, contents, cause):
    assert cause in refusal_of(repack(file, contents))


def test_no_entry_reaches_outside_the_folder(file, repack, refusal_of, tmp_path):
    outside = plant(tmp_path / "outside", {"kept": "kept"})
    link = {"name": "data/link", "type": tarfile.SYMTYPE, "linkname": str(outside)}
    cases = [
        ([{"name": "../../../../outside/new"}], "leaves the folder"),
        ([{"name": f"{outside}/new"}], "leaves the folder"),
        ([link, {"name": "data/link/new"}], "lead through it"),
        ([link, {"name": "data/link", "type": tarfile.DIRTYPE}], "lead through it"),
        ([link | {"linkname": f"{outside}/kept"}, {"name": "data/link", "size": 4}], "there twice"),
        ([link | {"type": tarfile.LNKTYPE, "linkname": f"{outside}/kept"}], "not a file"),
        ([{"name": "data/pipe", "type": tarfile.FIFOTYPE}], "not a file"),
        ([{"name": "managed/config.yaml"}], "belongs in no snapshot"),
        ([link], "where its manifest counts"),
        ([{"name": "data/a", "pax_headers": {"comment": "x" * 9 * 2**20}}], "header is too large"),
    ]

    for entries, cause in cases:
        assert cause in refusal_of(repack(file, extra=entries))
    assert tree(outside) == {"kept": b"kept"}


def test_the_size_limit_holds_when_the_manifest_understates(coder, file, repack, refusal_of):
    coder.settings(snapshots={"max_size": "1m"})
    assert "limit of 1.0 MiB" in refusal_of(repack(file, extra=[{"name": "data/a", "size": 2**21}]))


def test_the_size_limit_holds_when_a_snapshot_is_taken(coder):
    coder.settings(snapshots={"max_size": "1m"})
    os.truncate(coder.workspace("coder") / "notes.txt", 2**24)

    assert "limit of 1.0 MiB" in coder.refused("snapshot", "create")


def test_a_corrupt_database_fails_verify_and_is_restored_only_when_asked(coder, make_database, refusal_of):
    make_database(coder.data("coder") / "state.db", corrupt=True)
    taken = coder.json("snapshot", "create")

    assert "data/state.db was already corrupt" in coder.refused("snapshot", "verify", taken["id"])
    assert "--despite-corruption" in refusal_of(taken["id"])
    coder.ok("snapshot", "restore", taken["id"], "--yes", "--despite-corruption")


def test_a_projects_broken_or_unusual_database_is_only_a_warning(coder, make_database):
    make_database(coder.workspace("coder") / "fixture.sqlite", corrupt=True)
    with closing(sqlite3.connect(coder.data("coder") / "plugin.db")) as db:
        db.create_collation("special", lambda a, b: 0)
        db.executescript("create table t (a text collate special unique); insert into t values ('a')")
    coder.ok("snapshot", "create")

    warnings = coder.ok("snapshot", "verify").stderr

    assert "workspace/fixture.sqlite was already corrupt" in warnings
    assert "data/plugin.db could not be checked" in warnings


def test_an_unknown_id_and_a_pipe_are_refused(coder):
    os.mkfifo(coder.folder / "pipe")

    for reference in ("coder-20260101-000000-000", "coder", "./pipe"):
        assert "snapshot list" in coder.refused("snapshot", "restore", reference)
