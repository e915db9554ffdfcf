"""How `runs apply` grows with the files and the tasks of a run, and what it adds to git's own time."""

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from benchmarks.comparison import Comparison, in_turns
from benchmarks.stage import Stage, discard
from orchestrator.runs.folder import Run, new_run_id
from orchestrator.runs.inputs.workspace import freeze_workspace
from orchestrator.runs.results import Result
from orchestrator.runs.spec import RunSpec, Task

_ROUNDS = 3
_GROWTH = 12
_ADDED_SECONDS = 3
_MODES = ((), ("--commit",), ("--branch", "work"))
_SETTINGS = "[user]\nname = Bench\nemail = bench@localhost\n[maintenance]\nauto = false\n"


@dataclass(frozen=True)
class _Shape:
    tasks: int = 1
    files_each: int = 1
    is_chain: bool = False


def landing(stage: Stage) -> Iterator[Comparison]:
    (stage.folder / ".gitconfig").write_text(_SETTINGS)
    many_files = _Work(stage, _Shape(files_each=1000))
    sizes = {
        ("1,000 files", "our 100"): (many_files, _Work(stage, _Shape(files_each=100))),
        ("200 tasks", "our 20"): (_Work(stage, _Shape(200)), _Work(stage, _Shape(20))),
        ("a chain of 200 tasks", "our 20"): (
            _Work(stage, _Shape(200, is_chain=True)),
            _Work(stage, _Shape(20, is_chain=True)),
        ),
    }
    for (name, peer_name), works in sizes.items():
        for mode in _MODES:
            large, small = in_turns(_ROUNDS, *(partial(work.by_us, mode) for work in works))
            command = " ".join(("runs apply", *mode[:1]))
            yield Comparison(f"`{command}` of {name}", peer_name, large, small, _GROWTH)
    ours, peer = in_turns(_ROUNDS, partial(many_files.by_us, ("--commit",)), many_files.by_git)
    work, peer_name = "`runs apply --commit` of 1,000 files", "`git apply --index`, `git commit`"
    yield Comparison(work, peer_name, ours, peer, _ADDED_SECONDS, by_difference=True)


class _Work:
    """A checkout, and a run that has changed a line in each of its files. No agent is needed to make it."""

    def __init__(self, stage: Stage, shape: _Shape) -> None:
        self._stage, self._files = stage, shape.tasks * shape.files_each
        self._run = Run(stage.store.runs_dir / new_run_id())
        self._folder = stage.folder / self._run.id
        self._git = ("git", "-C", self._folder)
        for number in range(self._files):
            (file := self._folder / _path(number)).parent.mkdir(parents=True, exist_ok=True)
            file.write_text(_content(number, "old"))
        stage.run(*self._git, "init", "--quiet")
        stage.run(*self._git, "add", ".")
        stage.run(*self._git, "commit", "--quiet", "--message=Start")
        stage.run(*self._git, "gc", "--quiet")
        self._record_run(shape)
        self._saved = {
            folder: shutil.copytree(folder, stage.folder / "saved" / self._run.id / name)
            for name, folder in (("checkout", self._folder), ("run", self._run.folder))
        }

    def by_us(self, mode: Sequence[str]) -> float:
        self._start_over()
        seconds = self._stage.ours("runs", "apply", self._run.id, *mode)
        landed = ("work",) if "--branch" in mode else ("HEAD",) if mode else ()
        self._stage.run(*self._git, "grep", "--files-with-matches", "new", *landed)
        if len(self._stage.output.splitlines()) != self._files:
            raise SystemExit(f"not all of {self._files} files have landed:\n{self._stage.output}")
        return seconds

    def by_git(self) -> float:
        self._start_over()
        seconds = self._stage.run(*self._git, "apply", "--index", self._run.files("t0").patch)
        return seconds + self._stage.run(*self._git, "commit", "--quiet", "--message=Work")

    def _start_over(self) -> None:
        for folder, copy in self._saved.items():
            discard(folder)
            shutil.copytree(copy, folder)
        self._stage.run(*self._git, "update-index", "--refresh")

    def _record_run(self, shape: _Shape) -> None:
        tasks = tuple(
            Task(
                id=f"t{number}",
                goal=f"Change part {number}.",
                done_when="It is changed.",
                needs=(f"t{number - 1}",) if shape.is_chain and number else (),
            )
            for number in range(shape.tasks)
        )
        plan = RunSpec(title="A benchmark", workspace=str(self._folder), tasks=tasks)
        self._run.folder.mkdir(parents=True)
        self._run.save_spec(plan)
        freeze_workspace(self._stage.store, plan, self._run)
        for index, task in enumerate(tasks):
            numbers = range(index * shape.files_each, (index + 1) * shape.files_each)
            for number in numbers:
                (self._folder / _path(number)).write_text(_content(number, "new"))
            self._stage.run(*self._git, "diff", "--", *map(_path, numbers))
            files = self._run.files(task.id)
            files.save_result(Result(status="succeeded"))
            files.patch.write_text(self._stage.output)
            files.answer.write_text("Changed.\n")
        self._stage.run(*self._git, "checkout", "--quiet", ".")


def _path(number: int) -> str:
    return f"{number // 50}/{number}.py"


def _content(number: int, state: str) -> str:
    return "".join(f"value_{line} = {number * line}\n" for line in range(1, 100)) + f"state = '{state}'\n"
