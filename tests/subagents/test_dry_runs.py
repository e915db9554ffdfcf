"""A dry run of any command writes nothing."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from driver import PROGRAM, plant

pytestmark = pytest.mark.slow
SAMPLE = Path(__file__).parents[1] / "samples/run-format-1"


def modified(root):
    """The store's scratch folder is left out, but not what is left in it."""
    return {path: path.lstat().st_mtime_ns for path in (root, *root.rglob("*")) if path.name != "staging"}


@pytest.mark.parametrize(
    "arguments",
    [
        "fanout tasks.toml",
        "runs apply last --to project",
        "runs prune --keep 0",
        "snapshot prune coder --keep-last 1",
        "service install",
    ],
)
def test_a_dry_run_leaves_every_file_and_folder_as_it_was(hermes, task_file, arguments):
    hermes.create("coder", "--model", "any", "--base-url", "http://model.invalid/v1")
    for _ in range(2 * arguments.startswith("snapshot")):
        hermes.ok("snapshot", "create", "coder")
    task_file("Think")
    plant(hermes.folder, {"project/lines.txt": "".join(f"{number}\n" for number in range(1, 21))})
    plant(hermes.data("coder").parent, {"place": "Docker", "managed/config.yaml": "a: 1\n"})
    plant(shutil.copytree(SAMPLE, hermes.root / "runs/20200101-120000-0a1b2c"), {"cancel": ""})
    before = modified(hermes.folder)

    hermes.ok(*arguments.split(), "--dry-run")

    assert modified(hermes.folder) == before


@pytest.mark.slow
def test_briefs_are_printed_as_json_without_holding_them_all(hermes, task_file):
    hermes.create("coder")
    path = task_file(*["Think"] * 300, context="x" * 900_000)
    measure = (
        "import resource, subprocess, sys; "
        "subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    command = [sys.executable, "-c", measure, PROGRAM, "fanout", path, "--dry-run", "--json"]

    peak = int(subprocess.check_output(command, env=hermes.env)) * (1 if sys.platform == "darwin" else 1024)

    assert peak < 150 * 2**20


def test_streamed_json_is_laid_out_like_any_other(hermes, task_file):
    hermes.create("coder")

    printed = hermes.ok("fanout", task_file("One", "Two"), "--dry-run", "--json").stdout

    assert printed == json.dumps(json.loads(printed), indent=2) + "\n"
