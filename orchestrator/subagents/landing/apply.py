"""Lands a run's patches in the user's folder or on a branch, whole or not at all.

The touched files are merged aside, then checked and committed if that was asked for. Only then are they
swapped in, one rename each. After an interrupted apply, the merge starts from the originals of the files
that it had changed.
"""

import logging
import os
import shlex
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from pathlib import Path

from orchestrator.errors import Busy, Conflict, HermesError, NotFound, Unsupported, UsageError, command
from orchestrator.files import atomic
from orchestrator.files.text import listed
from orchestrator.machine import Machine
from orchestrator.subagents.inputs.workspace import mounted_in_workspace
from orchestrator.subagents.landing import recovery
from orchestrator.subagents.landing.checks import check_together
from orchestrator.subagents.landing.choosing import choose_tasks, explain_conflict, merges, require_no_secret
from orchestrator.subagents.landing.commits import (
    Commit,
    Repository,
    commit_message,
    committed_versions,
    open_repository,
)
from orchestrator.subagents.landing.landed import landed_in
from orchestrator.subagents.landing.merging import Change, Patches, TaskChange, Unmerged, merge_in_turn
from orchestrator.subagents.landing.patches import (
    LINK,
    Files,
    copy_file,
    fingerprint,
    read_files,
    require_reachable,
    swap,
    swap_moves,
    write_files,
)
from orchestrator.subagents.landing.recovery import Journal
from orchestrator.subagents.plan import Task
from orchestrator.subagents.runs import Run, require_ended, run_locked

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class ApplyOptions:
    tasks: tuple[str, ...] = ()
    """By default those that succeeded. Those that are named land however they ended."""
    to: Path | None = None
    commit: bool = False
    branch: str | None = None
    check: bool = False
    again: bool = False
    allow_secrets: bool = False
    dry_run: bool = False

    def as_arguments(self) -> list[str]:
        """Return the options that a hint repeats, as the command takes them."""
        flags = {"--commit": self.commit, "--check": self.check, "--allow-secrets": self.allow_secrets}
        return [
            *(["--to", str(self.to)] if self.to else []),
            *(["--branch", self.branch] if self.branch else []),
            *(flag for flag, is_set in flags.items() if is_set),
        ]


@dataclass(frozen=True)
class Applied:
    """What an apply changed, or would change."""

    folder: Path
    tasks: list[str]
    files: list[str]
    left_out: list[str]
    """Tasks that have a patch and did not succeed."""
    applied_before: list[str]
    checked: list[str]
    """Tasks whose checks passed on the combined result."""
    branch: str | None = None
    commits: list[Commit] = field(default_factory=list)


def apply_run(
    machine: Machine, run: Run, options: ApplyOptions | None = None, *, allow_secrets: bool = False
) -> Applied:
    """Land all of a run's chosen patches, or none. `allow_secrets` counts only without `options`."""
    options = options or ApplyOptions(allow_secrets=allow_secrets)
    if options.commit and options.branch is not None:
        raise UsageError(
            "--commit and --branch do not go together", fix="--branch NAME makes the commits by itself."
        )
    folder = _target(machine, run, options.to)
    with ExitStack() as stack:
        if options.dry_run and not options.check:
            require_ended(run)
        else:
            stack.enter_context(run_locked(machine.store, run))
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory())).resolve()
        earlier = None if options.branch is not None else _interrupted_in(run, folder, scratch)
        try:
            return _Landing(machine, run, options, folder, scratch, earlier).perform()
        except HermesError as error:
            raise _refusal(error, earlier) from None


@dataclass
class _Landing:
    """One apply, step by step."""

    machine: Machine
    run: Run
    options: ApplyOptions
    folder: Path
    scratch: Path
    earlier: Journal | None

    def perform(self) -> Applied:
        """Choose, merge, check and commit. Until the last step, nothing of the user's changes."""
        run, options = self.run, self.options
        repository = None
        if options.commit or options.branch is not None:
            repository = open_repository(self.machine.store, self.folder, options.branch, self.scratch)
        in_folder = landed = {} if options.again else landed_in(self.machine.store, run, self.folder)
        if repository and not options.again:
            landed = committed_versions(repository.checkout, run)
        chosen, left_out = choose_tasks(run, options.tasks, landed if options.branch else in_folder)
        redo = self.earlier.tasks if self.earlier else ()
        tasks = [one for one in chosen if landed.get(one.id) != run.result(one).version or one.id in redo]
        if not options.allow_secrets:
            require_no_secret(run, [task.id for task in tasks])
        present, changes = self._read_changes(tasks, in_folder | landed)
        steps = self._commit_steps(repository, present, changes) if repository else []
        in_git = Change(steps[0][1].before, steps[-1][1].after) if steps else Change({}, {})
        on_disk = Change({}, {}) if options.branch else Change(present, self._merged(present, changes)[-1])
        _require_links_inside(self.folder, in_git if options.branch else on_disk, self.scratch / "links")
        index = Change({}, {})
        if repository and steps:
            repository.require_room(in_git)
            index = repository.index_change(in_git) if options.commit else index
        checked = []
        if options.check and tasks:
            before = {*landed, *self._committed_by_hand(repository, in_folder)} if repository else landed
            together = [task for task in run.plan.in_order() if task in tasks or task.id in before]
            checked = self._check(together, repository, in_git if repository else on_disk)
        names = [task.id for task in tasks]
        commits = self._commit(repository, steps) if repository and steps else []
        tip = commits[-1].commit if commits else None
        if run.cancel_marker.exists() and not options.dry_run:
            raise HermesError("it was cancelled")

        def publish() -> None:
            if repository and tip:
                repository.publish(tip, index)

        if options.branch:
            publish()
        else:
            self._swap_in(on_disk, names, publish)
        files = sorted((in_git if repository else on_disk).paths)
        branch = repository.branch if repository and commits else None
        return Applied(self.folder, names, files, left_out, list(landed), checked, branch, commits)

    def _read_changes(
        self, tasks: Sequence[Task], landed: Mapping[str, int]
    ) -> tuple[Files, list[TaskChange]]:
        """Return the touched files, without an interrupted apply's changes, and each task's change."""
        patches = Patches(self.run, self.scratch)
        restored = self.earlier.to_restore() if self.earlier else set()
        paths = restored.union(*map(patches.paths, tasks))
        _require_no_mounted_path(self.machine, self.run, self.folder, paths)
        for path in paths:
            require_reachable(self.folder, path, paths)
        originals = read_files(self.earlier.originals, restored) if self.earlier else {}
        present = {**read_files(self.folder, paths - restored), **originals}
        try:
            return present, [patches.change(task, present, landed.get(task.id)) for task in tasks]
        except Unmerged as conflict:
            raise self._explained(conflict, present, []) from None

    def _merged(self, files: Files, changes: Sequence[TaskChange]) -> list[Files]:
        try:
            return merge_in_turn(files, changes)
        except Unmerged as conflict:
            raise self._explained(conflict, files, changes) from None

    def _explained(self, conflict: Unmerged, files: Files, changes: Sequence[TaskChange]) -> Conflict:
        return explain_conflict(self.run, self.folder, conflict, files, changes, self.options.as_arguments())

    def _commit_steps(
        self, repository: Repository, present: Files, changes: Sequence[TaskChange]
    ) -> list[tuple[TaskChange, Change]]:
        """Return each task that changes HEAD's files, with the change for its commit.

        Merging into HEAD leaves out the uncommitted edits that were in a task's copy.
        """
        head = repository.committed(
            {path for one in changes for side in (one.whole.before, *one.results.values()) for path in side}
        )
        stored = [change.converted(partial(repository.as_stored, committed=head)) for change in changes]
        try:
            states = merge_in_turn(head, stored)
        except Unmerged as conflict:
            if not merges(present, changes):
                raise self._explained(conflict, head, stored) from None
            raise Conflict(
                f"the patch of task '{conflict.task}' cannot be separated from your uncommitted work",
                f"It builds on what HEAD lacks in: {listed(conflict.paths)}",
                "Commit that first. Or land the files without --commit and --branch.",
            ) from None
        steps = zip(stored, (Change(*sides) for sides in pairwise(states)), strict=True)
        return [(task_change, change) for task_change, change in steps if change.paths]

    def _committed_by_hand(self, repository: Repository, applied: Mapping[str, int]) -> list[str]:
        """Return the applied tasks whose changes are in HEAD, with or without a trailer."""
        patches = Patches(self.run, self.scratch)
        return [name for name in applied if not patches.is_absent(name, applied[name], repository.committed)]

    def _check(self, tasks: Sequence[Task], repository: Repository | None, change: Change) -> list[str]:
        if repository is None:
            return check_together(self.machine, self.run, tasks, self.folder, change, self.scratch)
        with repository.checked_out(change) as copy:
            as_checked_out = Change(change.before, read_files(copy, change.after))
            return check_together(self.machine, self.run, tasks, copy, as_checked_out, self.scratch)

    def _commit(self, repository: Repository, steps: Sequence[tuple[TaskChange, Change]]) -> list[Commit]:
        if not self.options.dry_run:
            return repository.commit_each(self.run, steps)
        return [
            Commit(one.task.id, None, commit_message(self.run, one).partition("\n")[0]) for one, _ in steps
        ]

    def _swap_in(self, change: Change, tasks: Sequence[str], publish: Callable[[], None]) -> None:
        """Put the merged files in the folder, and then publish the commits."""
        run, folder, earlier = self.run, self.folder, self.earlier
        restored = earlier.to_restore() if earlier else set()
        paths = sorted(change.paths | restored)
        with _staging(run, folder, self.scratch if self.options.dry_run else None) as (base, new):
            write_files(new, {path: change.after[path] for path in paths if path in change.after})
            moves = swap_moves(folder, new, paths)
            if earlier and (dropped := set(earlier.tasks) - set(tasks)):
                log.warning("this undoes the interrupted apply of %s", listed(dropped))
            if self.options.dry_run or not (paths or tasks):
                return
            for path in change.before.keys() & paths:
                copy_file((earlier.originals if earlier and path in restored else folder) / path, base / path)
            if stale := Change(change.before, read_files(base, paths)).paths.intersection(paths):
                raise Busy(f"{listed(stale)} changed meanwhile", fix="Apply again.")
            if earlier:
                _keep_replaced_originals(run, earlier)
            written = {
                path: _fingerprints(path, [new, folder] if path in restored else [new]) for path in paths
            }
            _land(run, Journal(folder, tasks, base, written), moves, new.with_name("undo"), publish)


@contextmanager
def _staging(run: Run, folder: Path, elsewhere: Path | None) -> Iterator[tuple[Path, Path]]:
    """Yield folders for the files before and after the merge. A dry run has them elsewhere."""
    with ExitStack() as stack:
        if elsewhere:
            scratch, base = elsewhere, elsewhere / "base"
        else:
            stack.callback(recovery.clean_up, run, folder)
            name = os.urandom(4).hex()
            scratch, base = recovery.scratch_in(folder, run) / name, run.folder / recovery.ORIGINALS / name
            scratch.mkdir(parents=True)
            stack.callback(atomic.remove_tree, scratch)
        yield atomic.make_private_folder(base), scratch / "new"


def _land(
    run: Run, journal: Journal, moves: Sequence[tuple[Path, Path]], undo: Path, publish: Callable[[], None]
) -> None:
    """Swap the new files in and call `publish`. After an error or Ctrl-C, swap the originals back."""
    folder, paths = journal.folder, list(journal.written)
    recovery.begin(run, journal)
    try:
        swap(folder, moves, paths)
        publish()
    except BaseException:
        shutil.copytree(journal.originals, undo, symlinks=True)
        swap(folder, swap_moves(folder, undo, sorted(journal.to_restore())), paths)
        recovery.abort(run)
        raise
    recovery.commit(run)


def _fingerprints(path: str, roots: Sequence[Path]) -> list[str]:
    return [found for root in roots if (found := fingerprint(root, path))]


def _interrupted_in(run: Run, folder: Path, scratch: Path) -> Journal | None:
    earlier = recovery.interrupted_apply(run, scratch)
    if earlier is None or earlier.folder == folder:
        return earlier
    if not earlier.folder.is_dir():
        return None
    finish = f"runs apply {run.id} {' '.join(earlier.tasks)} --to {shlex.quote(str(earlier.folder))}"
    raise Conflict(
        f"an apply of run {run.id} in {earlier.folder} was interrupted",
        fix=f"Finish that first: {command(finish)}",
    )


def _refusal(error: HermesError, earlier: Journal | None) -> HermesError:
    if earlier is None:
        return error.within("nothing was applied")
    edited = earlier.edited()
    advice = f"Changed since then: {listed(edited)}. Move those out of the folder, and apply again."
    refusal = type(error)(error.what, error.detail, f"{error.fix}\n{advice}" if edited else error.fix)
    return refusal.within("an earlier apply was interrupted, and nothing more was applied")


def _keep_replaced_originals(run: Run, earlier: Journal) -> None:
    """Save each original that the user has replaced since. It may hold work that was never committed."""
    kept = run.folder / f"before-apply-{os.urandom(2).hex()}"
    for path in earlier.edited():
        copy_file(earlier.originals / path, kept / path)
    if kept.exists():
        log.warning("files have changed since the interrupted apply; their earlier versions are in %s", kept)


def _target(machine: Machine, run: Run, to: Path | None) -> Path:
    """Return the folder to patch. Refuse one inside a running profile's folder, since its agent may write."""
    if not (chosen := to or run.plan.workspace):
        raise HermesError(f"run {run.id} had no workspace", fix="Name a folder for its files: --to DIR")
    folder = Path(chosen).resolve()
    if not folder.is_dir():
        raise NotFound(f"{folder} is not a folder", fix="Name one: --to DIR")
    for profile in machine.store.profiles():
        if (
            folder.is_relative_to(profile.folder)
            and (container := machine.runtime.container(profile))
            and container.is_live
        ):
            raise Busy(
                f"{folder} belongs to '{profile.name}', whose agent could change it meanwhile",
                fix=f"Ask it to apply the patches, or stop it first: {command(f'down {profile.name}')}",
            )
    return folder


def _require_no_mounted_path(machine: Machine, run: Run, folder: Path, paths: Collection[str]) -> None:
    """Refuse a delegated patch for a folder that is mounted in /workspace. On the host it is elsewhere."""
    if str(folder) != run.plan.workspace:
        return
    for target, source in mounted_in_workspace(machine.store, run.plan.caller).items():
        if any(path.startswith(f"{target}/") for path in paths):
            raise Unsupported(
                f"the patch changes {source}, which '{run.plan.caller}' has mounted in its workspace",
                fix=f"Ask '{run.plan.caller}' to apply it.",
            )


def _require_links_inside(folder: Path, change: Change, scratch: Path) -> None:
    links = {path: blob for path, blob in change.after.items() if blob.mode == LINK}
    write_files(scratch, links)
    for path in links.keys() & change.paths:
        if _leaves(folder, scratch, path):
            raise HermesError(
                f"{path} would be a link that leaves the folder", fix="Apply the other tasks by name."
            )


def _leaves(folder: Path, new: Path, link: str) -> bool:
    """Return whether a link leads out of the folder or into .git, through new links or existing ones."""
    there = Path(os.path.realpath((folder / link).parent / (new / link).readlink()))
    inside = Path(os.path.realpath(new / link)).is_relative_to(new) and there.is_relative_to(folder)
    return not inside or ".git" in there.relative_to(folder).parts
