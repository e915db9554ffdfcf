"""A run's folder and the results in it.

    plan.json  workspace.tar  TASK_STATUS.md  applied.json
    tasks/ID/  result.json  brief.md  answer.md  changes.patch  log.txt  check.log  named.tar  earlier/
               conversation.json  message.md  commit-message.txt  workspace.tar  landed.json  versions/N/
    drafts/ID/  a task's next version, while a follow-up works on it or after one has failed

Each task's result is one file, written whole, so a crash loses no finished task. Read a .tar through
`stored`: it may be a folder of pieces that runs share.
"""

import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Literal

from orchestrator.errors import Busy, HermesError, NotFound, command, did_you_mean
from orchestrator.files import atomic, locks
from orchestrator.files.schema import Model, load_json
from orchestrator.files.text import listed
from orchestrator.runs import stored
from orchestrator.runs.plan import RunPlan, Task
from orchestrator.store.identity import ProfileIndex
from orchestrator.store.store import Store

Ending = Literal["succeeded", "failed", "check-failed", "timed-out", "blocked", "skipped", "cancelled"]
TaskStatus = Ending | Literal["queued", "running", "finishing", "interrupted"]
UNDER_WAY = ("queued", "running", "finishing")
"""A task is `running` while it has a slot, and `finishing` while its patch is collected and checked."""
UNENDED = (*UNDER_WAY, "interrupted")
PLAN = "plan.json"
WORKSPACE = "workspace.tar"
_IF_DAMAGED = "Restore the file, or remove its folder."
_STAMP = "%Y%m%d-%H%M%S"
_ID = re.compile(r"\d{8}-\d{6}-[0-9a-f]+")


class Usage(Model):
    """The tokens and model calls that a task has used."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    total_tokens: int = 0
    api_calls: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(**{name: count + getattr(other, name) for name, count in self})


class Landed(Model):
    """The tasks whose patches were in the folder already when it was copied."""

    tasks: tuple[str, ...] = ()


class Result(Model):
    """A task's state or outcome, as its result.json holds it."""

    format: int = 1
    status: TaskStatus
    reason: str = ""
    version: int = 1
    """It goes up with each `runs continue` and `runs retry`, and when a resume must keep the last try."""
    model: str | None = None
    usage: Usage = Usage()
    check_exit_code: int | None = None
    secret_files: tuple[str, ...] = ()
    """The files to which its patch adds a secret."""
    started: datetime | None = None
    ended: datetime | None = None

    @property
    def secret_warning(self) -> str:
        return f"its patch holds a secret, in {listed(self.secret_files)}" if self.secret_files else ""

    @property
    def seconds(self) -> float | None:
        return round((self.ended - self.started).total_seconds(), 2) if self.started and self.ended else None


@dataclass(frozen=True)
class TaskFiles:
    """The files of one try at a task."""

    folder: Path

    @property
    def brief(self) -> Path:
        return self.folder / "brief.md"

    @property
    def answer(self) -> Path:
        return self.folder / "answer.md"

    @property
    def patch(self) -> Path:
        """The task's changes. The file exists only if it changed something."""
        return self.folder / "changes.patch"

    @property
    def commit_message(self) -> Path:
        """What the subagent wrote for a commit of its whole change. The file exists only if it wrote one."""
        return self.folder / "commit-message.txt"

    @property
    def log(self) -> Path:
        return self.folder / "log.txt"

    @property
    def check_log(self) -> Path:
        return self.folder / "check.log"

    @property
    def named(self) -> Path:
        """An archive of the files that the task names and the workspace's copy lacks."""
        return self.folder / "named.tar"

    @property
    def workspace(self) -> Path:
        """The task's own copy of the workspace. It exists only if that is not the run's copy."""
        return self.folder / WORKSPACE

    @property
    def landed(self) -> Path:
        """Says which tasks' patches its own copy of the workspace holds."""
        return self.folder / "landed.json"

    @property
    def conversation(self) -> Path:
        return self.folder / "conversation.json"

    @property
    def message(self) -> Path:
        """The message of the `runs continue` that made this version."""
        return self.folder / "message.md"

    @property
    def result(self) -> Path:
        return self.folder / "result.json"

    def read_answer(self) -> str:
        return self.answer.read_bytes().decode() if self.answer.exists() else ""

    def save_result(self, result: Result) -> None:
        atomic.make_private_folder(self.folder)
        # An older release refuses the key, which is right only where it would land a secret.
        unused = {"secret_files"} if not result.secret_files else set()
        unused |= {"version"} if result.version == 1 else set()
        atomic.write_file(self.result, result.model_dump_json(indent=2, exclude=unused))

    @property
    def earlier(self) -> "TaskFiles":
        """The files of the last try before this one in which the agent got to work."""
        return TaskFiles(self.folder / "earlier")

    def versions(self) -> list["TaskFiles"]:
        """Return the task's earlier versions, oldest first."""
        numbered = [path for path in (self.folder / "versions").glob("*") if path.name.isdecimal()]
        return [TaskFiles(path) for path in sorted(numbered, key=lambda path: int(path.name))]

    def read_result(self) -> Result:
        return (
            load_json(Result, self.result, _IF_DAMAGED) if self.result.exists() else Result(status="queued")
        )

    def new_result(self, status: TaskStatus, reason: str = "") -> Result:
        """Return the first result of a new try, with its version and all that was spent before it."""
        versions = self.versions()
        last = versions[-1] if versions and not self.earlier.result.exists() else self.earlier
        return Result(status=status, reason=reason, version=len(versions) + 1, usage=last.read_result().usage)

    def reset(self) -> None:
        """Set the last try aside, so that nothing of it can pass for the next one's."""
        if self.read_result().started:
            self._move_to(self.earlier)
        for path in self.outputs:
            path.unlink(missing_ok=True)

    def restore_earlier(self) -> None:
        """Bring the earlier try back if this one was stopped before it began."""
        result = self.read_result()
        if result.status in ("queued", "cancelled") and not result.started and self.earlier.result.exists():
            self.earlier._move_to(self)

    @property
    def outputs(self) -> tuple[Path, ...]:
        work = self.patch, self.commit_message, self.answer
        return *work, self.log, self.check_log, self.conversation, self.result

    def _move_to(self, other: "TaskFiles") -> None:
        atomic.make_private_folder(other.folder)
        for source, target in zip(self.outputs, other.outputs, strict=True):
            if source.exists():
                source.replace(target)
            else:
                target.unlink(missing_ok=True)


@dataclass(frozen=True)
class Run:
    """One execution of a plan, read from its folder."""

    folder: Path
    drafted: str | None = None
    """The task whose draft stands in for its present version, as a follow-up sees the run."""

    @property
    def id(self) -> str:
        return self.folder.name

    @property
    def created(self) -> datetime:
        return datetime.strptime(self.id.rpartition("-")[0], _STAMP).replace(tzinfo=UTC)

    @cached_property
    def plan(self) -> RunPlan:
        return load_json(RunPlan, self.folder / PLAN, _IF_DAMAGED).model_copy(
            update={"created": self.created}
        )

    @property
    def is_live(self) -> bool:
        """Whether some process is working on it."""
        return locks.in_use(self.folder / PLAN)

    @property
    def cancel_marker(self) -> Path:
        """The file by which another process asks the run to stop."""
        return self.folder / "cancel"

    @property
    def requests(self) -> Path:
        """The folder by which another process cancels or steers a task: ID/cancel and ID/N.steer."""
        return self.folder / "requests"

    @property
    def follow_up_marker(self) -> Path:
        """The file that names a follow-up's task, and is locked while it goes."""
        return self.folder / "follow-up"

    @property
    def versions_journal(self) -> Path:
        """The file that exists while drafts are taking their tasks' places."""
        return self.folder / "replacing.json"

    @property
    def apply_journal(self) -> Path:
        """The file that exists while patches are being swapped into the user's folder."""
        return self.folder / "applying.json"

    def wait(self, seconds: float) -> bool:
        """Wait for the run to end, and return whether it did so in time."""
        deadline = time.monotonic() + seconds
        while self.is_live:
            if time.monotonic() >= deadline:
                return False
            time.sleep(0.1)
        return True

    def task(self, name: str) -> Task:
        tasks = {task.id: task for task in self.plan.tasks}
        if name not in tasks:
            raise NotFound(
                f"run {self.id} has no task {name!r}",
                fix=f"{did_you_mean(name, tasks)}See them: {command(f'runs show {self.id}')}",
            )
        return tasks[name]

    def files(self, task: Task | str) -> TaskFiles:
        name = task if isinstance(task, str) else task.id
        return self.draft(name) if name == self.drafted else TaskFiles(self.folder / "tasks" / name)

    def draft(self, name: str) -> TaskFiles:
        return TaskFiles(self.folder / "drafts" / name)

    def in_progress(self) -> "Run":
        """Return the run with a running follow-up's draft in its task's place. Without one, return `self`."""
        marker = self.follow_up_marker
        if locks.in_use(marker) and self.draft(name := marker.read_bytes().decode()).folder.exists():
            return Run(self.folder, name)
        return self

    def builds_on(self, task: Task) -> list[Task]:
        """Return the tasks whose patches lie between a task's copy of the workspace and its own patch."""
        path = self.files(task).landed
        landed = load_json(Landed, path, _IF_DAMAGED) if path.exists() else Landed()
        return [earlier for earlier in self.plan.ancestors(task) if earlier.id not in landed.tasks]

    def workspace_of(self, task: Task | str) -> Path:
        """Return the archive of the files that a task's present version started from."""
        own = self.files(task).workspace
        return own if own.exists() else self.folder / WORKSPACE

    def result(self, task: Task | str) -> Result:
        """Return a task's result as it was saved. A task of a killed run still says that it is running."""
        return self.files(task).read_result()

    def results(self) -> dict[str, Result]:
        """Return `own_results`, with a running follow-up in its task's place."""
        return self.in_progress().own_results()

    def own_results(self) -> dict[str, Result]:
        """Return the results that belong to `files`, in the plan's order.

        A killed run's working tasks show as interrupted. A pair's rounds that never began are left out.
        """
        is_live, results = self.is_live, {}
        for task in self.plan.tasks:
            result = self.result(task)
            if result.status in ("running", "finishing") and not is_live:
                result = result.model_copy(update={"status": "interrupted"})
            if not (self.plan.pairing and result.status == "queued"):
                results[task.id] = result
        return results


def new_run_id() -> str:
    """Return a new id. Ids sort by age."""
    now = datetime.now(UTC)
    return f"{now:{_STAMP}}-{now.microsecond // 3907:02x}{os.urandom(2).hex()}"


def list_runs(store: Store) -> list[Run]:
    """Return every run, oldest first."""
    return [Run(folder) for folder in sorted(store.runs_dir.glob("*")) if _ID.fullmatch(folder.name)]


def find_run(store: Store, name: str | None) -> Run:
    """Return the run whose id contains `name`. None and "last" mean the newest."""
    known = list_runs(store)
    found = known[-1:] if name in (None, "last") else [run for run in known if name and name in run.id]
    if len(found) != 1:
        fix = f"See them all: {command('runs list')}"
        if found:
            raise HermesError(f"{name!r} is part of {len(found)} runs' ids", fix=fix)
        raise NotFound(f"there is no run {name or 'yet'}", fix=fix)
    return found[0]


def require_ended(run: Run) -> None:
    if run.is_live:
        raise Busy(f"run {run.id} is still going", fix=f"Wait for it, or: {command(f'runs cancel {run.id}')}")


@contextmanager
def run_locked(store: Store, run: Run) -> Iterator[None]:
    """Lock a run, which makes it live, or raise Busy. One process at a time executes, applies or removes it.

    Old requests to cancel or steer are dropped, and an interrupted change of versions is completed.
    """
    with ExitStack() as stack:
        with store.locked():
            require_ended(run)
            run.cancel_marker.unlink(missing_ok=True)
            atomic.remove_tree(run.requests)
            atomic.finish_moves(run.versions_journal)
            stack.enter_context(locks.using(run.folder / PLAN))
        yield


def log_lines(run: Run, only: Sequence[str], *, follow: bool) -> Iterator[tuple[str, str]]:
    """Yield each log line with its task's id. With `follow`, go on until the run ends."""
    names = [run.task(name).id for name in only] or [task.id for task in run.plan.tasks]
    offsets, shown = {name: [0, 0] for name in names}, run.in_progress()
    while True:
        going_on = follow and run.is_live
        for name, read in offsets.items():
            own = shown.files(name) if shown.files(name).folder.exists() else run.files(name)  # a draft moves
            for index, path in enumerate((own.log, own.check_log)):
                with suppress(FileNotFoundError), path.open("rb") as file:
                    file.seek(read[index])
                    yield from ((name, line.decode(errors="replace").rstrip("\n")) for line in file)
                    read[index] = file.tell()
        if not going_on:
            return
        time.sleep(0.2)


def require_no_live_run(store: Store, name: str) -> None:
    """Refuse if a run that is going uses this profile, under this name or a former one."""
    index = ProfileIndex(store.profiles())
    for run in list_runs(store):
        if run.is_live and name in (run.plan.current_name(index, one) for one in run.plan.profile_names):
            raise Busy(
                f"'{name}' is at work in run {run.id}",
                fix=f"Wait for it, or: {command(f'runs cancel {run.id}')}",
            )


def remove_run(store: Store, run: Run) -> None:
    with store.staging() as staging, run_locked(store, run):
        run.folder.rename(staging / run.id)
    stored.drop_unused(store)
