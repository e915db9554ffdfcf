"""Opens a run or a task for a reviewer. What can be large is read later, and a part at a time."""

from dataclasses import dataclass
from functools import cached_property

from orchestrator.errors import NotFound, command
from orchestrator.operations.usage import dollars_by_task
from orchestrator.runs import pair
from orchestrator.runs.diffs import Mask, secret_mask
from orchestrator.runs.folder import Result, Run, TaskStatus, find_run
from orchestrator.runs.plan import Task
from orchestrator.runs.reading.comments import Review, read_review
from orchestrator.runs.reading.comparing import Version, patch_between
from orchestrator.runs.reading.hunks import Patch
from orchestrator.runs.report import RunReport, TaskReport, read_report, task_report
from orchestrator.runs.steering import live_status
from orchestrator.store.store import Store


@dataclass(frozen=True)
class OpenRun:
    """A run for a reviewer, read lazily and once. A follow-up under way shows as its task's result."""

    store: Store
    run: Run
    redact: Mask
    """Hides the store's secrets."""

    @cached_property
    def mask(self) -> Mask:
        return secret_mask(self.run, self.redact)

    @cached_property
    def results(self) -> dict[str, Result]:
        return self.run.results()

    @cached_property
    def report(self) -> RunReport:
        return read_report(self.store, self.run)

    @cached_property
    def rounds(self) -> list[pair.Round]:
        return pair.rounds(self.run) if self.run.plan.pairing else []

    @cached_property
    def dollars(self) -> dict[str, float]:
        return dollars_by_task(self.store, self.run)

    @property
    def can_resume(self) -> bool:
        """Whether some task did not get to work, and nothing that it needs stands in its way now."""
        succeeded = {name for name, result in self.results.items() if result.status == "succeeded"}
        skipped = {name for name, result in self.results.items() if result.status == "skipped"}
        is_due = any(task.id in skipped and succeeded >= {*task.needs} for task in self.run.plan.tasks)
        return self.report.summary.status in ("interrupted", "cancelled") or (is_due and not self.rounds)

    def patch(self, task: str) -> Patch:
        return Patch(self.run.files(task).patch, self.mask)

    def versions(self, task: Task) -> list[Version]:
        """Return a task's versions, oldest first."""
        files = self.run.files(task)
        return [Version(task, number, one) for number, one in enumerate((*files.versions(), files), 1)]


@dataclass(frozen=True, kw_only=True)
class TaskRequest:
    run: str
    task: str
    version: int | None = None
    """By default the present one."""
    since: int | None = None
    """An earlier version. The changes are then those made since."""
    against: str | None = None
    """Another round or attempt. The changes are then what differs from it."""


@dataclass(frozen=True)
class OpenTask:
    """One version of a task."""

    owner: OpenRun
    task: Task
    request: TaskRequest

    @cached_property
    def versions(self) -> list[Version]:
        return self.owner.versions(self.task)

    @cached_property
    def rejected(self) -> Version | None:
        """What the last follow-up left, if that did not become the result."""
        draft = self.owner.run.draft(self.task.id)
        is_left = draft.result.exists() and self.owner.run.drafted != self.task.id
        return Version(self.task, len(self.versions) + 1, draft) if is_left else None

    @cached_property
    def shown(self) -> Version:
        return self._version(self.request.version or len(self.versions))

    @property
    def is_present(self) -> bool:
        return self.shown == self.versions[-1]

    @cached_property
    def report(self) -> TaskReport:
        files = self.shown.files
        result = self.owner.results.get(self.task.id) if self.is_present else None
        return task_report(self.owner.run, self.task, files, result or files.read_result())

    @property
    def brief(self) -> str:
        return self.owner.mask(self.shown.files.brief.read_bytes().decode(errors="replace"))

    @cached_property
    def neighbours(self) -> tuple[str | None, str | None]:
        """The tasks before and after this one, in the order in which they land."""
        shown = {*self.owner.results, self.task.id}
        names = [None, *(one.id for one in self.owner.run.plan.in_order() if one.id in shown), None]
        place = names.index(self.task.id)
        return names[place - 1], names[place + 1]

    @cached_property
    def live_status(self) -> TaskStatus | None:
        """The status of this version, while it is under way."""
        return live_status(self.owner.run, self.task) if self.is_present else None

    @cached_property
    def review(self) -> Review:
        return read_review(self.owner.run, self.task.id, self.shown.number)

    @cached_property
    def follow_up_message(self) -> str:
        """What was sent in answer to this version, if the next one was made that way."""
        messages = [one.files.message for one in self.versions if one.number == self.shown.number + 1]
        return "".join(path.read_bytes().decode() for path in messages if path.exists())

    @property
    def takes_comments(self) -> bool:
        """Whether this version is the latest, has ended, has a conversation, and is not a pair's round."""
        is_result = self.is_present and not self.live_status
        return is_result and not self.owner.run.plan.pairing and self.shown.files.conversation.exists()

    @cached_property
    def rivals(self) -> list[str]:
        """The other attempts or rounds that have a patch. They began with the same files."""
        run = self.owner.run
        coders = [one.code for one in self.owner.rounds]
        alike = run.plan.tasks if run.plan.attempts else coders if self.task in coders else ()
        return [one.id for one in alike if one != self.task and run.files(one).patch.exists()]

    @cached_property
    def changes(self) -> Patch:
        """The version's patch, or what it changes in the work that it is compared with."""
        run, request = self.owner.run, self.request
        if request.against:
            other = self.owner.versions(run.task(request.against))[-1]
        elif request.since:
            other = self._version(request.since)
        else:
            return Patch(self.shown.files.patch, self.owner.mask)
        view = Run(run.folder, self.task.id) if self.shown == self.rejected else run
        return Patch(patch_between(view, other, self.shown), self.owner.mask)

    def _version(self, number: int) -> Version:
        for version in filter(None, (*self.versions, self.rejected)):
            if version.number == number:
                return version
        raise NotFound(
            f"task '{self.task.id}' has no version {number}; its latest is {len(self.versions)}",
            fix=f"See them: {command(f'runs show {self.owner.run.id} {self.task.id}')}",
        )


def open_run(store: Store, name: str, redact: Mask) -> OpenRun:
    return OpenRun(store, find_run(store, name).in_progress(), redact)


def open_task(store: Store, request: TaskRequest, redact: Mask) -> OpenTask:
    owner = open_run(store, request.run, redact)
    return OpenTask(owner, owner.run.task(request.task), request)
