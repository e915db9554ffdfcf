"""Opens a run or a task for a reviewer: its versions, its patches, and the comments on it.

Results come from `report`. What can be large is read later, and a part at a time.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from orchestrator.errors import Conflict, HermesError, NotFound, TooLarge, UsageError, command
from orchestrator.files.text import listed
from orchestrator.relay.redaction import store_redactor
from orchestrator.runs.comments import Comment, Review, edit_review, read_review
from orchestrator.runs.control import MAX_MESSAGE_BYTES, live_status
from orchestrator.runs.diffs import FileChange, Mask, Patch, Version, patch_between, secret_mask
from orchestrator.runs.folder import Run, find_run, result_of
from orchestrator.runs.report import RunReport, TaskReport, read_report, task_report
from orchestrator.runs.results import Result, TaskStatus
from orchestrator.runs.spec import Task
from orchestrator.runs.transcript import tail
from orchestrator.runs.usage import dollars_by_task
from orchestrator.store.store import Store
from orchestrator.wire import MAX_LOG_BYTES

log = logging.getLogger(__name__)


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
    def report(self) -> RunReport:
        return read_report(self.store, self.run)

    @cached_property
    def results(self) -> dict[str, Result]:
        """Those of the report, in the spec's order."""
        reported = {task.id: task.result for task in self.report.tasks}
        return {task.id: reported[task.id] for task in self.run.spec.tasks}

    @cached_property
    def dollars(self) -> dict[str, float]:
        return dollars_by_task(self.store, self.run)

    @property
    def can_resume(self) -> bool:
        """Whether some task did not get to work, and nothing that it needs stands in its way now."""
        succeeded = {name for name, result in self.results.items() if result.status == "succeeded"}
        skipped = {name for name, result in self.results.items() if result.status == "skipped"}
        is_due = any(task.id in skipped and succeeded >= {*task.needs} for task in self.run.spec.tasks)
        return self.report.summary.status in ("interrupted", "cancelled") or is_due

    def patch(self, task: str) -> Patch:
        return Patch(self.run.files(task).patch, self.mask)


@dataclass(frozen=True, kw_only=True)
class TaskRequest:
    run: str | None
    task: str
    version: int | None = None
    """By default the present one."""
    since: int | None = None
    """An earlier version. The changes are then those made since."""
    against: str | None = None
    """Another attempt. The changes are then what differs from it."""


@dataclass(frozen=True)
class OpenTask:
    """One version of a task."""

    owner: OpenRun
    task: Task
    request: TaskRequest

    @cached_property
    def versions(self) -> list[Version]:
        return _versions(self.owner.run, self.task)

    @cached_property
    def rejected(self) -> Version | None:
        """What the last follow-up left, if that did not become the result."""
        draft = self.owner.run.draft(self.task.id)
        is_left = draft.result.exists() and self.owner.run.drafted != self.task.id
        return Version(self.task, len(self.versions) + 1, draft) if is_left else None

    @cached_property
    def shown(self) -> Version:
        return self._version(self.request.version or None)

    @property
    def is_present(self) -> bool:
        return self.shown == self.versions[-1]

    @cached_property
    def report(self) -> TaskReport:
        reported = (one for one in self.owner.report.tasks if one.id == self.task.id and self.is_present)
        return next(reported, None) or self.report_on(self.shown)

    @property
    def brief(self) -> str:
        return self.owner.mask(self.shown.files.brief.read_bytes().decode(errors="replace"))

    @cached_property
    def neighbours(self) -> tuple[str | None, str | None]:
        """The tasks before and after this one, in the order in which they land."""
        names = [None, *(one.id for one in self.owner.run.spec.in_order()), None]
        place = names.index(self.owner.run.owner(self.task.id).id)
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
        """Whether this version is the latest, has ended, has a conversation, and is no step of a round."""
        is_result = self.is_present and not self.live_status
        return is_result and not self.owner.run.step(self.task.id) and self.shown.files.conversation.exists()

    @cached_property
    def rivals(self) -> list[str]:
        """The other attempts that have a patch. They began with the same files."""
        run = self.owner.run
        alike = run.spec.tasks if run.spec.attempts else ()
        return [one.id for one in alike if one != self.task and run.files(one).patch.exists()]

    @cached_property
    def changes(self) -> Patch:
        """The version's patch, or what it changes in the work that it is compared with."""
        run, request = self.owner.run, self.request
        if request.against:
            other = _versions(run, run.task(request.against))[-1]
        elif request.since:
            other = self._version(request.since)
        else:
            return Patch(self.shown.files.patch, self.owner.mask)
        view = Run(run.folder, self.task.id) if self.shown == self.rejected else run
        return Patch(patch_between(view, other, self.shown), self.owner.mask)

    def report_on(self, version: Version) -> TaskReport:
        return task_report(self.owner.run, self.task, version.files, result_of(self.task, version.files))

    def add_comment(self, file: int, row: int, text: str) -> Review:
        """Save a comment on a line of `changes`. Nothing is sent yet."""
        if not text.strip():
            raise UsageError("the comment is empty", fix="Write what should change on this line.")
        lines = self.changes.lines(file, row, 1) if file < len(self.changes.files) else []
        if not lines or lines[0].kind in ("hunk", "note"):
            raise NotFound("the changes have no such line", fix="Load the page again.")
        comment = Comment.on(self.changes.files[file].path, lines[0], text.strip())
        return self._edit_review(lambda review: {"comments": (*review.comments, comment)})

    def remove_comment(self, comment: str) -> Review:
        return self._edit_review(
            lambda review: {"comments": tuple(one for one in review.comments if one.id != comment)}
        )

    def finish_review(self, note: str) -> str:
        """Save the note, so that a refusal cannot lose it, and return the message with every comment."""
        if not (message := self._edit_review(lambda _: {"note": note.strip()}).as_message()):
            raise UsageError("there is nothing to send", fix="Write a message, or comment on a line.")
        return message

    def _edit_review(self, new_fields: Callable[[Review], dict[str, Any]]) -> Review:
        if not self.takes_comments:
            raise Conflict(
                f"version {self.shown.number} of '{self.task.id}' takes no comments",
                "They go to a task's latest version, once that has ended.",
                "Load the page again.",
            )

        def edited(review: Review) -> Review:
            review = review.model_copy(update=new_fields(review))
            if len(review.as_message().encode()) > MAX_MESSAGE_BYTES:
                raise TooLarge(
                    f"the message and the comments would be over {MAX_MESSAGE_BYTES // 1000} kB",
                    fix="Shorten this one, or send the others first.",
                )
            return review

        return edit_review(self.owner.run, self.task.id, self.shown.number, edited)

    def _version(self, number: int | None) -> Version:
        if self.rejected and number == self.rejected.number:
            return self.rejected
        return _numbered(self.owner.run, self.versions, number)


@dataclass(frozen=True, kw_only=True)
class TaskDetail:
    """All that one task has produced."""

    run: RunReport
    task: TaskReport
    goal: str
    files: list[FileChange]
    check: str | None
    check_output: str
    earlier: list[TaskReport]
    """Its earlier versions, oldest first."""

    def as_json(self) -> dict[str, Any]:
        return {
            "run": self.run.summary.run,
            **self.task.as_json(),
            "goal": self.goal,
            "files": list(map(vars, self.files)),
            "check": self.check,
            "check_output": self.check_output,
            "earlier_versions": [one.as_json() for one in self.earlier],
        }


@dataclass(frozen=True, kw_only=True)
class DiffRequest:
    run: str | None = None
    tasks: tuple[str, ...] = ()
    """By default those that make up the run's result."""
    version: int | None = None
    exact: bool = False
    """Whether the patches' own bytes will be passed on, in which nothing can be masked."""
    allow_secrets: bool = False


@dataclass(frozen=True)
class TaskDiff:
    """The patch of one version of a task."""

    id: str
    result: Result
    patch: Patch

    def as_json(self) -> dict[str, Any]:
        result = self.result.model_dump(mode="json", include={"status", "version", "secret_files"})
        files = list(map(vars, self.patch.files))
        return {"id": self.id, **result, "patch": str(self.patch.path), "files": files}


def open_run(store: Store, name: str | None, redact: Mask) -> OpenRun:
    return OpenRun(store, find_run(store, name).in_progress(), redact)


def open_task(store: Store, request: TaskRequest, redact: Mask) -> OpenTask:
    owner = open_run(store, request.run, redact)
    return OpenTask(owner, owner.run.task(request.task), request)


def show_task(store: Store, name: str | None, task: str) -> TaskDetail:
    """Return one task of a run, with nothing cut short."""
    opened = open_task(store, TaskRequest(run=name, task=task), store_redactor(store))
    return TaskDetail(
        run=opened.owner.report,
        task=opened.report,
        goal=opened.task.goal,
        files=opened.changes.files,
        check=opened.task.check,
        check_output=tail(opened.shown.files.check_log, 2 * MAX_LOG_BYTES),
        earlier=[opened.report_on(version) for version in opened.versions[:-1]],
    )


def diff_run(store: Store, request: DiffRequest) -> list[TaskDiff]:
    """Return the patches of a run's tasks. A task that changed nothing has none.

    Without `allow_secrets`, secrets are masked, and an `exact` patch that holds one is refused.
    """
    run = find_run(store, request.run)
    tasks = request.tasks
    if request.version and not tasks:
        if len(run.spec.tasks) > 1:
            example = command(f"runs diff {run.id} {run.spec.tasks[0].id} --version {request.version}")
            raise UsageError("--version needs a task", fix=f"For example: {example}")
        tasks = (run.spec.tasks[0].id,)
    mask = str if request.allow_secrets else secret_mask(run, store_redactor(store))
    diffs = list(_read_diffs(run, tasks, request.version, mask))
    if request.exact and run.spec.attempts and len(diffs) > 1:
        raise UsageError(
            "these are attempts at one goal, so their patches do not add up to one",
            fix=f"Name one: {command(f'runs diff {run.id} {diffs[0].id}')}",
        )
    for diff in diffs:
        if diff.result.status != "succeeded":
            log.warning("task '%s' did not succeed: it is %s", diff.id, diff.result.status)
        if diff.result.secret_files and not request.allow_secrets:
            warning = f"task '{diff.id}': {diff.result.secret_warning}"
            if request.exact:
                fix = "A terminal shows it masked. For the exact patch, add --allow-secrets."
                raise HermesError(warning, fix=fix)
            log.warning("%s", warning)
    return diffs


def _read_diffs(run: Run, only: Sequence[str], number: int | None, mask: Mask) -> Iterator[TaskDiff]:
    """Yield the patches of the tasks in `only`, or else of the run's result, in the order of landing.

    A report will not do here. It shows a follow-up's draft, and may be older than a patch, whose secrets are
    recorded just before the patch appears.
    """
    wanted = {run.task(name).id for name in only} or _result_of(run)
    tasks = [
        one
        for task in run.spec.in_order()
        for one in (task, *(step.task for step in run.steps(task)))
        if one.id in wanted
    ]
    chosen = [_numbered(run, _versions(run, task), number) for task in tasks]
    changed = [version for version in chosen if version.files.patch.exists()]
    results = run.own_results()
    for task, _, files in changed:
        result = (
            results[task.id] if task.id in results and files == run.files(task) else result_of(task, files)
        )
        yield TaskDiff(task.id, result, Patch(files.patch, mask))
        earlier = {one.id for one in run.builds_on(task) if run.files(one).patch.exists()}
        if missing := earlier - wanted:
            log.info("The patch of %s goes on top of that of %s.", task.id, listed(missing))


def _result_of(run: Run) -> set[str]:
    """Return the tasks whose patches make up a run's result.

    That is a pair's last patch, a lone task however it ended, or else the tasks that succeeded.
    """
    if run.spec.is_pair:
        works = [step for step in run.steps(run.spec.tasks[0]) if not step.is_review]
        done = [
            one for one in works if one.files.patch.exists() or one.files.read_result().status == "succeeded"
        ]
        return {step.task.id for step in done[-1:]}
    changed = {name: result for name, result in run.own_results().items() if run.files(name).patch.exists()}
    if len(run.spec.tasks) == 1:
        return set(changed)
    if others := [name for name, result in changed.items() if result.status != "succeeded"]:
        see = command(f"runs diff {run.id} {others[0]}")
        log.info("Left out, since they did not succeed: %s. To see one: %s", listed(others), see)
    return set(changed) - set(others)


def _versions(run: Run, task: Task) -> list[Version]:
    """Return a task's versions, oldest first."""
    files = run.files(task)
    return [Version(task, number, one) for number, one in enumerate((*files.versions(), files), 1)]


def _numbered(run: Run, versions: Sequence[Version], number: int | None) -> Version:
    """Return the version with this number, by default the last."""
    if number is None:
        return versions[-1]
    if not 1 <= number <= len(versions):
        task = versions[-1].task.id
        raise NotFound(
            f"task '{task}' has no version {number}; its latest is {len(versions)}",
            fix=f"See them: {command(f'runs show {run.id} {task}')}",
        )
    return versions[number - 1]
