"""What a large checkout adds to a task that changes one file."""

import json
from collections.abc import Iterator

from benchmarks.comparison import Comparison, in_turns
from benchmarks.stage import Stage, discard
from scripts.rehearsal import rehearsal

_ROUNDS = 5
_TASK = '[[task]]\ngoal = "Change a file."\ncontext = "A benchmark."\ndone_when = "It is changed."\n'
_STEPS = [{"call": "terminal", "arguments": {"command": "echo '# new' >> 0/0.py"}}, {"say": "Changed."}]


def large_checkout(stage: Stage, files: int = 50_000) -> Iterator[Comparison]:
    def task(workspace: str) -> float:
        (file := stage.folder / "tasks.toml").write_text(f'workspace = "{workspace}"\n{_TASK}')
        seconds = stage.ours("fanout", file, "--json")
        if not json.loads(stage.output)["tasks"][0]["patch"]:
            raise SystemExit(f"the task changed nothing:\n{stage.output}")
        return seconds

    def clone() -> float:
        seconds = stage.run("git", "clone", "--quiet", stage.folder / "large", stage.folder / "clone")
        discard(stage.folder / "clone")
        return seconds

    _make_checkout(stage, "small", 1)
    _make_checkout(stage, "large", files)
    with rehearsal(stage.store.root, json.dumps([{"when": "Change a file.", "steps": _STEPS}])) as model:
        stage.ours("profile", "create", "coder", *model.options)
        task("small")  # the first run probes the image
        added, peer = in_turns(_ROUNDS, lambda: task("large") - task("small"), clone)
    yield Comparison(f"what {files:,} files add to a task", "`git clone`", added, peer, 3.5)


def _make_checkout(stage: Stage, name: str, files: int) -> None:
    for number in range(files):
        (folder := stage.folder / name / str(number // 50)).mkdir(parents=True, exist_ok=True)
        (folder / f"{number}.py").write_text(
            "".join(f"value_{line} = {number * line}\n" for line in range(1, 100))
        )
    git = ("git", "-C", stage.folder / name, "-c", "user.name=Bench", "-c", "user.email=bench@localhost")
    stage.run(*git, "init", "--quiet")
    stage.run(*git, "add", ".")
    stage.run(*git, "-c", "gc.auto=0", "commit", "--quiet", "--message=Start")
    stage.run(*git, "gc", "--quiet")
