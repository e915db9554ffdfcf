"""Cloning, backing up and restoring 400 MB: 5,000 files and a 200 MB database."""

import json
import os
import random
import shutil
import sqlite3
import string
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from benchmarks.comparison import Comparison, in_turns
from benchmarks.stage import Stage, discard, stopping
from scripts.rehearsal import rehearsal

_ROUNDS = 5
_MB = 10**6
_WRITER = """
import sqlite3, time
database = sqlite3.connect("/data/history.db", isolation_level=None)
while True:
    database.execute("insert into messages values ('still writing')")
    time.sleep(0.05)
"""


def large_profile(stage: Stage) -> Iterator[Comparison]:
    with rehearsal(stage.store.root, "[]") as model, stopping(stage):
        stage.ours("profile", "create", "big", *model.options)
        data = stage.store.profile("big").data_dir
        _fill(data)
        shutil.copytree(data, stage.agent_home / "profiles/big")
        yield _clone_all(stage, data)
        stage.ours("up", "big")
        stage.run(
            "docker",
            "exec",
            "--detach",
            stage.runtime.container_name("big"),
            "python3",
            "-c",
            _WRITER,
        )
        yield from _snapshot(stage)
    yield _restore(stage)


def _clone_all(stage: Stage, data: Path) -> Comparison:
    copy = stage.store.profiles_dir / "copy"

    def settled(seconds: float) -> float:
        discard(copy)
        return seconds

    ours, peer = in_turns(
        _ROUNDS,
        lambda: settled(stage.ours("profile", "create", "copy", "--clone-all")),
        lambda: settled(stage.run("cp", "-a", data, copy)),
    )
    return Comparison("`--clone-all`, 400 MB", "`cp -a`", ours, peer, 3.5)


def _snapshot(stage: Stage) -> Iterator[Comparison]:
    taken, backup = [], stage.folder / "backup.zip"

    def snapshot() -> float:
        seconds = stage.ours("snapshot", "create", "big", "--json")
        taken.append(json.loads(stage.output))
        return seconds

    def back_up() -> float:
        seconds = stage.agent("backup", "--output", backup)
        os.sync()  # it leaves that to the kernel, which would do it during our turn
        return seconds

    ours, peer = in_turns(_ROUNDS, snapshot, back_up)
    sizes, pauses = (
        [Path(one["path"]).stat().st_size / _MB for one in taken],
        [one["paused_seconds"] for one in taken],
    )
    yield Comparison("snapshot of the same, live", "`hermes backup`", ours, peer, 0.3)
    yield Comparison(
        "its size", "`hermes backup`", sizes, [backup.stat().st_size / _MB] * _ROUNDS, 1, unit="MB"
    )
    yield Comparison("its pause of the agent", "the limit", pauses, [0.5] * _ROUNDS, 1)


def _restore(stage: Stage) -> Comparison:
    export = stage.folder / "export.tar.gz"
    stage.agent("profile", "export", "big", "--output", export)
    stage.ours("snapshot", "create", "big", "--json")
    snapshot = json.loads(stage.output)["id"]

    def restore() -> float:
        seconds = stage.ours("snapshot", "restore", snapshot, "--as", "back")
        discard(stage.store.profiles_dir / "back")
        return seconds

    def import_() -> float:
        seconds = stage.agent("profile", "import", export, "--name", "back")
        discard(stage.agent_home / "profiles/back")
        return seconds

    ours, peer = in_turns(_ROUNDS, restore, import_)
    return Comparison("restore, verified", "`hermes profile import`", ours, peer, 0.5)


def _fill(data: Path) -> None:
    """Seeded prose from a vocabulary with a long tail. Its sentences recur, but too rarely to help zstd."""
    chance = random.Random(0)
    words = ["".join(chance.choices(string.ascii_lowercase, k=chance.randint(2, 9))) for _ in range(20_000)]
    stream = chance.choices(words, [1 / rank for rank in range(1, len(words) + 1)], k=6_000_000)
    sentences = [" ".join(stream[start : start + 15]) for start in range(0, len(stream), 15)]

    def prose(size: int) -> str:
        return ".\n".join(chance.choices(sentences, k=size // 60))[:size]

    for number in range(5000):
        (folder := data / "sessions" / str(number // 100)).mkdir(parents=True, exist_ok=True)
        (folder / f"{number}.txt").write_text(prose(40_000))
    with closing(sqlite3.connect(data / "history.db")) as database, database:
        database.execute("pragma journal_mode=wal")
        database.execute("create table messages (text)")
        database.executemany("insert into messages values (?)", ((prose(4000),) for _ in range(49_000)))
    os.sync()
