"""Any tree comes back as it was, from a file and from restic."""

import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, example, given, settings, strategies as st

from driver import Hermes
from orchestrator.files.atomic import remove_tree

pytestmark = pytest.mark.slow
NAMES = st.one_of(
    st.text(st.characters(codec="utf-8", exclude_characters="/\0"), min_size=1, max_size=12),
    st.sampled_from(["记" * 85, "x" * 255, "-rf", " ", "a\nb", "a\\b", "e\u0301", "manifest.json", "\udcff"]),
).filter(lambda name: name not in (".", ".."))
TARGETS = st.sampled_from(["/etc/passwd", "../../..", "nowhere", "a//b/", ".", "链" * 300])
LEAVES = st.one_of(
    st.tuples(
        st.just("file"), st.integers(0, 0o777).map(lambda mode: mode | 0o400), st.binary(max_size=2000)
    ),
    st.tuples(st.just("link"), st.just(0), TARGETS),
    st.tuples(st.sampled_from(["pipe", "socket"]), st.just(0), st.none()),
)
NODES = st.recursive(
    LEAVES,
    lambda inner: st.tuples(
        st.just("folder"),
        st.sampled_from([0o500, 0o700, 0o755, 0o777]),
        st.dictionaries(NAMES, inner, max_size=4),
    ),
    max_leaves=12,
)
TREES = st.dictionaries(NAMES, NODES, min_size=3, max_size=8)
ONE_OF_EACH = {
    "记" * 85: ("folder", 0o500, {"x" * 255: ("file", 0o751, b"deep"), "empty": ("folder", 0o755, {})}),
    "\udcff\n": ("file", 0o400, b""),
    "out": ("link", 0, "/etc/passwd"),
    "pipe": ("pipe", 0, None),
    "socket": ("socket", 0, None),
}
SPECIAL = {"pipe": 0o010600, "socket": 0o140600}
SHARED_FIXTURES = [HealthCheck.function_scoped_fixture, HealthCheck.too_slow]


def grow(folder, nodes):
    for name, (kind, mode, content) in nodes.items():
        path = folder / name
        if kind in SPECIAL:
            os.mknod(path, SPECIAL[kind])
        elif kind == "link":
            path.symlink_to(content)
        else:
            path.write_bytes(content) if kind == "file" else grow(made(path), content)
            path.chmod(mode)


def made(folder):
    folder.mkdir()
    return folder


def check_round_trip(nodes, tmp_path, survey, prepare=lambda _: None):
    hermes = Hermes(Path(tempfile.mkdtemp(dir=tmp_path)), f"unix://{tmp_path}/no-engine.sock")
    prepare(hermes)
    hermes.create("coder")
    grow(hermes.workspace("coder"), nodes)
    before = survey(hermes.workspace("coder"))
    special = {path for path, (mode, _) in before.items() if mode in SPECIAL.values()}

    taken = hermes.json("snapshot", "create")
    remove_tree(hermes.data("coder").parent)
    hermes.ok("snapshot", "restore", taken["id"])

    assert survey(hermes.workspace("coder")) == {path: before[path] for path in before.keys() - special}
    assert len(taken["skipped"]) == len(special)
    return taken


@pytest.mark.slow
@settings(max_examples=15, suppress_health_check=SHARED_FIXTURES)
@example(nodes=ONE_OF_EACH)
@given(nodes=TREES)
def test_any_tree_comes_back_from_a_file(nodes, tmp_path, survey):
    assert check_round_trip(nodes, tmp_path, survey)["path"]


@pytest.mark.slow
@settings(max_examples=2, suppress_health_check=SHARED_FIXTURES)
@example(nodes=ONE_OF_EACH)
@given(nodes=st.lists(TREES, min_size=4, max_size=4).map(
    lambda trees: {str(index): ("folder", 0o700, tree) for index, tree in enumerate(trees)}
))  # fmt: skip
def test_any_tree_comes_back_from_restic(nodes, tmp_path, survey, use_restic):
    """Several trees share a snapshot, since each run of restic spends half a second on its key."""
    assert check_round_trip(nodes, tmp_path, survey, use_restic)["restic_id"]
