"""kill -9 at any step leaves no key of an encrypted snapshot in clear, in the store or anywhere else."""

import itertools
import json
import subprocess
import sys
import time
from pathlib import Path
from signal import SIGKILL

import pytest
from age import age_key

from driver import holds, plant

pytestmark = pytest.mark.slow
KEY = "sk-kept-0a1b2c3d4e5f6g7h8i9j"


@pytest.fixture
def scene(hermes, tmp_path):
    """A store with a key in each kind of file that a snapshot takes."""
    hermes.create("coder")
    hermes.append("coder", ".env", f"OTHER_KEY={KEY}")
    plant(hermes.root, {"relay/kept": KEY})
    (tmp_path / "temporary").mkdir()
    hermes.env["TMPDIR"] = str(tmp_path / "temporary")
    return hermes


@pytest.fixture
def key(scene, tmp_path):
    made = age_key(tmp_path / "key.txt")
    scene.settings(snapshots={"age_recipients": [made.public], "age_identity_file": str(made.file)})
    return made


def killed_at_each_step(hermes, *arguments, stride=1):
    """Yield after each kill. The last run is left to succeed."""
    program = [sys.executable, Path(__file__).with_name("interrupter.py")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(program, env=hermes.env, **pipes) as interrupter:
        for step in itertools.count(1, stride):
            print(json.dumps([step, SIGKILL, list(map(str, arguments))]), file=interrupter.stdin, flush=True)
            code, was_sent = json.loads(interrupter.stdout.readline())
            assert code == (-SIGKILL if was_sent else 0)
            if not was_sent:
                break
            yield
    assert step > 10


def strays(hermes):
    """The files that hold the key, besides its own."""
    found = subprocess.run(["grep", "-rlsF", KEY, hermes.folder], capture_output=True, text=True).stdout
    own = (hermes.data("coder") / ".env", hermes.root / "relay/kept")
    return set(map(Path, found.splitlines())) - set(own)


def await_sweep(hermes):
    deadline = time.monotonic() + 30
    while strays(hermes) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not strays(hermes)


@pytest.mark.parametrize("whole", [False, True])
def test_a_snapshot_for_age_is_never_in_a_file_in_clear(scene, key, tmp_path, whole):
    arguments = ("store", "snapshot", "-o", tmp_path / "all.age") if whole else ("snapshot", "create")

    for _ in killed_at_each_step(scene, *arguments):
        assert not strays(scene)
        assert not list(scene.root.glob("staging/*/*.zst"))

    assert not holds(scene.root / "staging", KEY)


@pytest.mark.parametrize("arguments", [("verify",), ("restore", "coder", "--yes")])
def test_what_was_decrypted_goes_without_another_command(scene, key, arguments):
    scene.ok("snapshot", "create")

    for _ in killed_at_each_step(scene, "snapshot", *arguments):
        await_sweep(scene)
        assert KEY in (scene.data("coder") / ".env").read_text()


def test_so_does_a_decrypted_store(scene, key, tmp_path):
    scene.ok("store", "snapshot", "-o", tmp_path / "all.age")

    for _ in killed_at_each_step(scene, "store", "restore", tmp_path / "all.age", "--dry-run"):
        await_sweep(scene)


def test_so_does_the_copy_for_restic(scene, use_restic):
    use_restic(scene)

    for _ in killed_at_each_step(scene, "snapshot", "create", stride=4):  # restic takes a second each time
        await_sweep(scene)
