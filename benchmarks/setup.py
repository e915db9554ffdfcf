"""What a cached `setup` adds to a task on a published project, up to its first model call."""

import json
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.comparison import Comparison, in_turns
from benchmarks.stage import PEERS, Stage
from scripts.rehearsal import Rehearsal, rehearsal

_ROUNDS = 9
_NAME, _VERSION = "marshmallow", "4.0.0"
_SETUP = "pip install -e '.[tests]'"
_SCRIPT = json.dumps([{"when": "Look it over.", "steps": [{"say": "Looked."}]}])
_CALLS = "from urllib.request import *; print(urlopen('http://127.0.0.1:8000/requests').read().decode())"


def second_task(stage: Stage) -> Iterator[Comparison]:
    project = _unpacked(stage)

    def task(*options: str) -> float:
        with (project / "src/marshmallow/__init__.py").open("a") as source:
            source.write("# An edit.\n")
        began = time.time()
        stage.ours("run", "Look it over.", "--repo", project, "--profile", "coder", *options)
        return min(call for call in _calls(stage, model) if call > began) - began

    with rehearsal(stage.store.root, _SCRIPT) as model:
        stage.ours("profile", "create", "coder", *model.options)
        try:
            first = task("--setup", _SETUP, "--check", "python -m pytest -q -x tests/test_fields.py")
            cached, without = in_turns(_ROUNDS, lambda: task("--setup", _SETUP), task)
        finally:
            stage.ours("image", "clear", "--json")
    if len(json.loads(stage.output)["removed"]) != 1:
        raise SystemExit(f"the environment was not built exactly once:\n{stage.output}")
    work, peer = f"task on {_NAME}, to its first model call", "with no `setup`"
    yield Comparison(f"the first {work}", peer, [first], without[:1], None, by_difference=True)
    yield Comparison(f"a second {work}", peer, cached, without, 1, by_difference=True)


def _unpacked(stage: Stage) -> Path:
    """Return the project's folder, from its sdist, which is fetched once."""
    if not (sdist := PEERS / f"{_NAME}-{_VERSION}.tar.gz").exists():
        options = "--no-deps", f"--no-binary={_NAME}", f"--dest={PEERS}"
        stage.run(sys.executable, "-m", "pip", "download", *options, f"{_NAME}=={_VERSION}", env=os.environ)
    stage.run("tar", "--extract", "--no-same-owner", f"--file={sdist}", f"--directory={stage.folder}")
    return stage.folder / f"{_NAME}-{_VERSION}"


def _calls(stage: Stage, model: Rehearsal) -> list[float]:
    """Return when each call reached the model, whose container has this machine's clock."""
    stage.run("docker", "exec", model.name, "python3", "-c", _CALLS)
    return [call["started"] for call in json.loads(stage.output)]
