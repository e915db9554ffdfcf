"""Gives a task a new version, by continuing its conversation or by trying it again.

The work happens in a draft of the task's folder, which takes that folder's place only at the end. So a
follow-up that fails, or is killed, leaves the result that it set out from.
"""

import logging
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from orchestrator.errors import Conflict, NotFound, Unsupported, command
from orchestrator.files import atomic, locks
from orchestrator.files.text import escaped, listed
from orchestrator.machine import Machine
from orchestrator.runs import running, stored
from orchestrator.runs.attempt import Assignment, Watcher
from orchestrator.runs.folder import Landed, Result, Run, TaskFiles
from orchestrator.runs.inputs.inherit import inherited_configs
from orchestrator.runs.inputs.workspace import freeze_for, share_copy
from orchestrator.runs.landing import recovery
from orchestrator.runs.landing.bases import find_branch, move_copy
from orchestrator.runs.landing.changes import Patches
from orchestrator.runs.landing.landed import committed_versions, landed_anywhere, landed_in_workspace
from orchestrator.runs.landing.sites import read_sites, sites_of
from orchestrator.runs.plan import RunPlan, Task, fenced
from orchestrator.runs.reading.comments import read_review
from orchestrator.store.identity import ProfileIndex
from orchestrator.store.store import Store

log = logging.getLogger(__name__)

_QUOTED_PATCH_BYTES = 200_000


@dataclass(frozen=True)
class Draft:
    """A task's next version, ready to be worked on."""

    run: Run
    """The run, with the draft in the task's place."""
    assignment: Assignment
    has_new_copy: bool
    landed: Mapping[str, int]
    """The version of each task that has landed where the copy is from."""


@contextmanager
def drafted(
    machine: Machine, run: Run, task: Task, message: str | None, onto: str | None = None
) -> Iterator[Draft]:
    """Prepare a follow-up in a run that the caller has locked.

    Without a message it is a retry, on the folder as it is now or else on the branch `onto`.
    """
    branch = None if onto is None else find_branch(machine.store, run.plan.workspace, onto)
    landed = (
        committed_versions(branch.checkout, run, branch.commit) if branch else _landed(machine.store, run)
    )
    _require_possible(run, task, message, landed)
    inherited_configs(machine, run.plan)  # so that a refusal comes before any copying
    view, has_new_copy = Run(run.folder, task.id), message is None
    draft = _next_version(run, task, with_inputs=not has_new_copy)
    if has_new_copy:
        freeze_for(machine.store, _plan_today(machine, run.plan), draft.workspace, {task: draft})
        if branch:
            move_copy(machine.store, branch, draft.workspace, with_history=bool(task.history))
        share_copy(machine.store, draft.workspace, [draft])
        others = tuple(name for name in landed if name != task.id)
        atomic.write_file(draft.landed, Landed(tasks=others).model_dump_json())
    if message is None:
        assignment = _retrying(view, task)
    else:
        atomic.write_file(draft.message, message)
        assignment = _continuing(view, task, message)
    atomic.write_file(run.follow_up_marker, task.id)
    with locks.using(run.follow_up_marker):
        yield Draft(view, assignment, has_new_copy, landed)


def work_on(machine: Machine, draft: Draft, watch: Watcher | None) -> bool:
    """Run a follow-up, and return whether its result became the task's present version."""
    run, task = Run(draft.run.folder), draft.assignment.task
    before = run.result(task)

    def on_change(name: str, result: Result) -> None:
        # What a follow-up spends counts however it ends.
        run.files(task).save_result(before.model_copy(update={"usage": result.usage}))
        if watch:
            watch(name, result)

    running.perform(machine, draft.run, [task], lambda _: draft.assignment, on_change)
    if is_kept := _is_better(draft.run.files(task), before):
        _promote(run, draft)
    else:
        log.warning(
            "version %d of '%s' stays as its result. What this try left is in %s",
            before.version,
            task.id,
            escaped(run.draft(task.id).folder),
        )
    return is_kept


def keep_used_tries(store: Store, run: Run, tasks: Sequence[Task]) -> None:
    """Before tasks run again, give a new version to each whose last try has landed or has comments.

    Both are recorded by the version's number, so they would pass on to the next result.
    """
    tried = {task.id: run.result(task).version for task in tasks if run.files(task).patch.exists()}
    landed = landed_anywhere(store, run) if tried else {}
    used = [
        name
        for name, version in tried.items()
        if landed.get(name) == version or read_review(run, name, version).comments
    ]
    for name in used:
        draft = _next_version(run, run.task(name), with_inputs=True)
        draft.save_result(draft.new_result("queued"))
    if used:
        _put_drafts_in_place(run, used)


def _landed(store: Store, run: Run) -> dict[str, int]:
    """Return the version of each task that has landed in the workspace, and that the user has not undone."""
    landed, read = landed_in_workspace(store, run), partial(read_sites, sites_of(store, run))
    with store.staging() as scratch:
        patches = Patches(run, scratch.resolve())
        return {name: number for name, number in landed.items() if not patches.is_absent(name, number, read)}


def _require_possible(run: Run, task: Task, message: str | None, landed: Mapping[str, int]) -> None:
    if run.plan.pairing:
        raise Unsupported(
            "a pair's rounds build on each other, so none is continued or run again",
            fix=f"Start a new pair: {command('pair GOAL')}",
        )
    if recovery.is_interrupted(run):
        raise Conflict(
            f"an apply of run {run.id} was interrupted",
            fix=f"Finish that first: {command(f'runs apply {run.id}')}",
        )
    for need in run.plan.ancestors(task):
        if run.result(need).status != "succeeded" and need.id not in landed:
            raise Conflict(
                f"task '{task.id}' needs '{need.id}', which has not succeeded",
                fix=f"Continue that one first, or: {command(f'runs retry {run.id} {need.id}')}",
            )
        if message is None and landed.get(need.id) not in (None, run.result(need).version):
            raise Conflict(
                f"task '{task.id}' needs '{need.id}', of which the folder has an earlier version",
                fix=f"Land the new one first: {command(f'runs apply {run.id} {need.id}')}",
            )
        if message is not None and need in run.builds_on(task) and _was_retried_since(run, need, task):
            raise Conflict(
                f"task '{task.id}' worked on a version of '{need.id}' that a retry has replaced",
                fix=f"Run it on the new one first: {command(f'runs retry {run.id} {task.id}')}",
            )
    if message is not None and not run.files(task).conversation.exists():
        raise NotFound(
            f"task '{task.id}' has no conversation to continue",
            "It never reached its model, its conversation was too large, or an earlier release ran it.",
            f"Run it again: {command(f'runs retry {run.id} {task.id}')}",
        )


def _was_retried_since(run: Run, need: Task, task: Task) -> bool:
    """Return whether `need` has run after `task`, and on another copy of the workspace."""
    earlier, later = run.result(task).started, run.result(need).started
    is_same_copy = stored.is_same(run.workspace_of(need), run.workspace_of(task))
    return bool(earlier and later and earlier < later) and not is_same_copy


def _plan_today(machine: Machine, plan: RunPlan) -> RunPlan:
    """Return the plan with its folder as it is now. A caller's workspace moves when it is renamed."""
    if plan.caller:
        name = plan.current_name(ProfileIndex(machine.store.profiles()), plan.caller)
        if name is None:
            raise NotFound(
                f"'{plan.caller}', whose workspace this run copied, is gone", fix="Start a new run."
            )
        machine.runtime.sync(profile := machine.store.profile(name))
        return plan.model_copy(update={"caller": name, "workspace": str(profile.workspace_dir)})
    if plan.workspace and not Path(plan.workspace).is_dir():
        raise NotFound(f"{escaped(plan.workspace)} is gone", fix="Put the folder back, or start a new run.")
    return plan


def _next_version(run: Run, task: Task, *, with_inputs: bool) -> TaskFiles:
    """Return a new draft, in which the task's present version is the last of the earlier ones.

    Its files are hard links, which is safe because a task's files are replaced and never rewritten.
    """
    present, draft = run.files(task), run.draft(task.id)
    atomic.remove_tree(draft.folder)
    atomic.make_private_folder(draft.folder)
    versions = present.versions()
    for number, version in enumerate([*versions, present] if present.result.exists() else versions, 1):
        _link(_contents(version), draft.folder / "versions" / str(number))
    if with_inputs:
        own = (*present.outputs, present.brief, present.message)
        _link([path for path in _contents(present) if path not in own], draft.folder)
    return draft


def _contents(files: TaskFiles) -> list[Path]:
    return [path for path in files.folder.glob("*") if path.name not in ("versions", "earlier")]


def _link(paths: Sequence[Path], folder: Path) -> None:
    atomic.make_private_folder(folder)
    for path in paths:
        if path.is_dir():
            shutil.copytree(path, folder / path.name, copy_function=os.link)
        else:
            (folder / path.name).unlink(missing_ok=True)
            os.link(path, folder / path.name)


def _continuing(run: Run, task: Task, message: str) -> Assignment:
    last = run.files(task).versions()[-1]
    return Assignment(
        task=task,
        brief=message,
        after=run.builds_on(task),
        conversation=last.conversation,
        commit_message=last.commit_message,
        own_patch=last.patch if last.patch.exists() else None,
    )


def _retrying(run: Run, task: Task) -> Assignment:
    last = next((one for one in reversed(run.files(task).versions()) if one.patch.exists()), None)
    return running.assignment(run, task, {"An earlier try": _earlier_try(last)} if last else None)


def _earlier_try(files: TaskFiles) -> str:
    result = files.read_result()
    ending = f"It ended as: {result.status}. {result.reason}".strip()
    if result.secret_files:
        return ending
    with files.patch.open("rb") as patch:
        quoted = fenced(patch.read(_QUOTED_PATCH_BYTES).decode(errors="replace").rstrip("\n"))
        cut = "\n\n(The rest is left out.)" if patch.read(1) else ""
    return (
        f"{ending}\n\nThis was its patch. The project may have changed since, so read the files as they are "
        f"now, keep what others did, and make those changes that are still needed.\n\n{quoted}{cut}"
    )


def _is_better(draft: TaskFiles, before: Result) -> bool:
    """Return whether a draft should replace the version before it.

    One that succeeded or is blocked does. One that failed needs a patch, and never replaces a success.
    """
    result = draft.read_result()
    if result.status in ("succeeded", "blocked"):
        return True
    return before.status != "succeeded" and result.status != "cancelled" and draft.patch.exists()


def _promote(run: Run, draft: Draft) -> None:
    """Put a draft in its task's place, and outdate what was built on the old version, as one change."""
    task = draft.assignment.task
    dependants = [other for other in _dependants(run.plan, task) if other.id not in draft.landed]
    outdated = dependants if _has_changed(run, draft) else []
    for other in outdated:
        _outdate(run, other, draft)
    _put_drafts_in_place(run, [one.id for one in (*outdated, task)])
    waiting = [other.id for other in dependants if run.result(other).status == "skipped"]
    if waiting and run.result(task).status == "succeeded":
        resume = command(f"runs resume {run.id}")
        log.warning("%s must still run on this version of '%s': %s", listed(waiting), task.id, resume)


def _put_drafts_in_place(run: Run, names: Sequence[str]) -> None:
    atomic.remove_tree(replaced := run.folder / "replaced")
    atomic.make_private_folder(replaced)
    moves = []
    for name in names:
        present = atomic.make_private_folder(run.files(name).folder)
        moves += [(present, replaced / name), (run.draft(name).folder, present)]
    atomic.move_together(run.versions_journal, moves)
    atomic.remove_tree(replaced)


def _dependants(plan: RunPlan, task: Task) -> list[Task]:
    found = {task.id: task}
    for other in plan.in_order():
        if any(need in found for need in other.needs):
            found[other.id] = other
    return list(found.values())[1:]


def _has_changed(run: Run, draft: Draft) -> bool:
    """Return whether what other tasks start from differs between a draft and the version before it."""
    old, new = run.files(draft.assignment.task), draft.run.files(draft.assignment.task)
    patches = {one.patch.read_bytes() if one.patch.exists() else b"" for one in (old, new)}
    return draft.has_new_copy or len(patches) > 1 or new.read_result().status != "succeeded"


def _outdate(run: Run, dependant: Task, draft: Draft) -> None:
    """Draft a version of a dependant that has no result yet, and starts from the same copy as `draft`."""
    needed, present = draft.run.files(draft.assignment.task), run.files(dependant)
    files = _next_version(run, dependant, with_inputs=True)
    if not present.read_result().started and present.result.exists():
        atomic.remove_tree(files.versions()[-1].folder)  # it never ran, so it is no version
    if draft.has_new_copy or draft.assignment.task not in run.builds_on(dependant):
        for path in (*files.folder.glob("workspace.*"), files.landed):
            if path.is_dir():
                atomic.remove_tree(path)
            else:
                path.unlink(missing_ok=True)
        _link([*needed.folder.glob("workspace.*"), *needed.folder.glob(needed.landed.name)], files.folder)
    reason = f"it has not run on version {needed.read_result().version} of {draft.assignment.task.id}"
    files.save_result(files.new_result("skipped", reason))
