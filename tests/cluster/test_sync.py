"""The exchange between a profile's folder and its volume, with a second folder as the volume."""

import io
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings, strategies as st

from driver import plant, tree
from orchestrator.engines.kubernetes.sync import Arrival, line, listing, send
from orchestrator.engines.kubernetes.volumes import SyncState, commit_arrival
from orchestrator.errors import HermesError

pytestmark = pytest.mark.slow

FOLDER, EMPTY_FILE = ["folder", 0o700], ["file", 0o600, 0, 0]
TREES = st.recursive(
    st.binary(max_size=3) | st.sampled_from(["a", "../..", "/nowhere"]),
    lambda inner: st.dictionaries(st.sampled_from(["a", "b", "a b", "\n中"]), inner),
    max_leaves=8,
)


def roots(folder):
    return {"data": str(folder / "data")}


def create_tree(path, shape):
    if isinstance(shape, dict):
        path.mkdir(parents=True)
        for name, inner in shape.items():
            create_tree(path / name, inner)
    elif isinstance(shape, str):
        path.symlink_to(shape)
    else:
        path.write_bytes(shape)


def upload(local, volume):
    shutil.copytree(local / "data", volume / "data", symlinks=True)
    SyncState("uid", "image", {}, {"data": "/data"}, {}).after(listing(roots(local))).save(local)


def download(local, volume):
    """Sync the volume to the local folder, and return the size of what was sent."""
    with tempfile.TemporaryDirectory(dir=local) as staging:
        arrival, stream = Arrival(roots(local), Path(staging)), io.BytesIO()
        send(roots(volume), arrival.wanted, stream.write, (), quiescent=True)
        arrival.receive(io.BytesIO(stream.getvalue()))
        commit_arrival(arrival, local)
    return len(stream.getvalue())


@settings(max_examples=50)
@given(TREES, TREES)
def test_whatever_the_agent_makes_of_a_folder_is_copied_back(before, after):
    with tempfile.TemporaryDirectory() as top:
        local, volume = Path(top, "local"), Path(top, "volume")
        create_tree(local / "data", {"top": before})
        upload(local, Path(top, "unused"))
        create_tree(volume / "data", {"top": after, "large": b"x" * 100_000})

        download(local, volume)

        assert listing(roots(local)) == listing(roots(volume))
        assert download(local, volume) < 100_000


def test_the_users_edits_stay_but_a_database_is_always_the_volumes(tmp_path):
    local, volume = tmp_path / "local", tmp_path / "volume"
    plant(local / "data", dict.fromkeys(("SOUL.md", "config.yaml", "state.db", "old", "notes"), "first"))
    upload(local, volume)
    plant(local / "data", dict.fromkeys(("SOUL.md", "config.yaml", "state.db", "skills/new"), "the user's"))
    (local / "data/old").unlink()
    plant(volume / "data", dict.fromkeys(("config.yaml", "notes"), "the agent's"))

    for _ in range(2):
        download(local, volume)

        assert tree(local / "data") == {
            **dict.fromkeys(("SOUL.md", "config.yaml", "skills/new"), b"the user's"),
            "state.db": b"first",
            "notes": b"the agent's",
        }
        assert list(tree(local / "conflicts").values()) == [b"the agent's"]


def test_an_exchange_that_was_cut_short_leaves_nothing_that_counts_as_an_edit(tmp_path, monkeypatch):
    local, volume = plant(tmp_path / "local", {"data/notes": "first"}), tmp_path / "volume"
    upload(local, volume)
    plant(volume, {"data/notes": "second!"})
    with monkeypatch.context() as patch:
        patch.setattr(SyncState, "after", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            download(local, volume)
    plant(volume, {"data/notes": "the third"})

    download(local, volume)

    assert tree(local / "data") == {"notes": b"the third"}


@pytest.mark.parametrize(
    "entries",
    [
        [["profile.toml", EMPTY_FILE, True]],
        [["data", ["link", "."], False]],
        [["data", FOLDER, False], ["data/..", FOLDER, False]],
        [["data", FOLDER, False], ["data/up", ["link", ".."], False], ["data/up/x", EMPTY_FILE, True]],
        [["data", FOLDER, False], ["data/x", EMPTY_FILE, False]],
        [["data", FOLDER, False], ["data/x", ["file", 0o600, 2**60, 0], True]],
        [["data", FOLDER, False], ["data/x", ["file", 0o600, 99, 0], True]],
    ],
)
def test_a_stream_that_leaves_its_folder_or_makes_no_sense_is_refused(tmp_path, entries):
    arrival = Arrival(roots(tmp_path), tmp_path)

    with pytest.raises(ValueError, match=r"not a path|no room|cut short|without its content"):
        arrival.receive(io.BytesIO(b"".join(map(line, [*entries, None]))))


def test_a_volume_file_of_format_1_is_read():
    sample = Path(__file__).parents[1] / "samples/volume-format-1"
    assert SyncState.load(sample).edits({"data": FOLDER}, ()) == {"data/SOUL.md"}


def test_a_volume_file_of_a_newer_format_is_refused(tmp_path):
    plant(tmp_path, {"volume.json": '{"format": 2}'})
    with pytest.raises(HermesError, match="newer hermesctl"):
        SyncState.load(tmp_path)
