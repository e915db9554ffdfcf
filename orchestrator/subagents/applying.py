"""Lands a run's patches in the user's folder, whole or not at all.

The touched files are copied aside and patched there. Only then are they swapped in, by renames
that a journal can complete after a crash.
"""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from orchestrator.errors import HermesError, command
from orchestrator.files import atomic
from orchestrator.profiles.store import Store
from orchestrator.subagents import pair
from orchestrator.subagents.journal import Run, claimed
from orchestrator.subagents.patches import apply_in, touched_paths
from orchestrator.subagents.swap import copy_aside, drop_emptied_folders, swap_moves
from orchestrator.subagents.task import Task

_RECORD = "applied.json"
_OTHERS = "Apply the other tasks by name."


@dataclass(frozen=True)
class Applied:
    folder: Path
    tasks: list[str]
    files: list[str]
    left_out: list[str]
    """Tasks that have a patch and did not succeed."""


def apply_run(
    store: Store,
    run: Run,
    only: Sequence[str] = (),
    *,
    to: Path | None = None,
    dry_run: bool = False,
    again: bool = False,
) -> Applied:
    """By default the tasks that succeeded. A task named in `only` is applied however it ended."""
    folder = _target(store, run, to)
    scratch = folder / f".hermesctl-{run.id}"
    with claimed(store, run):
        atomic.finish_moves(run.apply_journal)
        atomic.remove_tree(scratch)
        chosen, left_out = _chosen(run, only)
        done = () if again else applied_tasks(run).get(str(folder), ())
        chosen = [task for task in chosen if task.id not in done]
        try:
            return _land(run, folder, scratch / "new", chosen, left_out, dry_run)
        except HermesError as error:
            raise error.within("nothing was applied") from None
        finally:
            if not run.apply_journal.exists():
                atomic.remove_tree(scratch)


def applied_tasks(run: Run) -> dict[str, list[str]]:
    """By the folder that they landed in."""
    record = run.folder / _RECORD
    return dict(json.loads(record.read_bytes())["folders"]) if record.exists() else {}


def _land(
    run: Run, folder: Path, new: Path, chosen: list[Task], left_out: list[str], dry_run: bool
) -> Applied:
    record, draft, landed = run.folder / _RECORD, run.folder / "applied.draft", applied_tasks(run)
    done = landed.get(str(folder), [])
    patches = {task.id: run.files(task).patch for task in chosen}
    paths = _patch_aside(run, folder, new, patches)
    moves = list(swap_moves(folder, new, paths))
    if patches and not dry_run:
        atomic.write_file(
            draft,
            json.dumps(
                {"format": 1, "folders": landed | {str(folder): list(dict.fromkeys([*done, *patches]))}}
            ),
        )
        atomic.move_together(run.apply_journal, [*moves, (draft, record)])
        drop_emptied_folders(folder, paths)
    return Applied(folder, list(patches), paths, left_out)


def _target(store: Store, run: Run, to: Path | None) -> Path:
    if not (chosen := to or run.plan.workspace):
        raise HermesError(f"run {run.id} had no workspace", fix="Name a folder for its files: --to DIR")
    folder = Path(chosen).resolve()
    if not folder.is_dir():
        raise HermesError(f"{folder} is not a folder", fix="Name one: --to DIR")
    for profile in store.profiles():
        if (
            folder.is_relative_to(profile.folder)
            and (container := store.container(profile))
            and container.is_live
        ):
            raise HermesError(
                f"{folder} belongs to '{profile.name}', whose agent could change it meanwhile",
                fix=f"Ask it to apply the patches, or stop it first: {command(f'down {profile.name}')}",
            )
    return folder


def _chosen(run: Run, only: Sequence[str]) -> tuple[list[Task], list[str]]:
    with_patch = [task for task in run.plan.in_order() if run.files(task).patch.exists()]
    if only:
        wanted = {*only, *(earlier.id for name in only for earlier in run.plan.ancestors(run.task(name)))}
        return [task for task in with_patch if task.id in wanted], []
    if run.plan.pairing:
        last = next(iter(pair.rounds(run)[-1:]), None)
        if last is None or not last.approved:
            anyway = command(f"runs apply {run.id} {last.code.id if last else 'code-1'}")
            raise HermesError(
                f"the work of run {run.id} was not approved", fix=f"To apply it all the same: {anyway}"
            )
        return [task for task in with_patch if task == last.code], []
    failed = [task.id for task in with_patch if run.result(task).status != "succeeded"]
    return [task for task in with_patch if task.id not in failed], failed


def _patch_aside(run: Run, folder: Path, new: Path, patches: Mapping[str, Path]) -> list[str]:
    """Returns every path that changes."""
    new.mkdir(parents=True)
    touched = {name: _touched(name, patch, new) for name, patch in patches.items()}
    if misfit := _first_misfit(folder, new, patches, touched):
        name, complaint = misfit
        lineage = {name, *(task.id for task in run.plan.ancestors(run.task(name)))}
        alone = {other: patch for other, patch in patches.items() if other in lineage}
        if _first_misfit(folder, new.with_name("alone"), alone, touched):
            raise HermesError(
                f"the patch of task '{name}' does not fit the folder as it is now",
                complaint,
                "Undo the changes to those files since the run began, or run the task again.",
            )
        others = {other: paths for other, paths in touched.items() if other not in lineage}
        raise _conflict(name, complaint, others, touched[name])
    paths = sorted(set().union(*touched.values()))
    for path in paths:
        if (new / path).is_symlink() and _leaves(folder, new, path):
            raise HermesError(f"{path} would be a link that leaves the folder", fix=_OTHERS)
    return paths


def _touched(name: str, patch: Path, scratch: Path) -> set[str]:
    try:
        return touched_paths(patch, scratch)
    except HermesError as error:
        raise HermesError(f"task '{name}': {error.what}", error.detail, error.fix or _OTHERS) from None


def _first_misfit(
    folder: Path, aside: Path, patches: Mapping[str, Path], touched: Mapping[str, set[str]]
) -> tuple[str, str] | None:
    """Patch copies of the touched files. Returns the task at which that fails, with git's complaint."""
    aside.mkdir(exist_ok=True)
    paths = set().union(*(touched[name] for name in patches))
    for path in paths:
        copy_aside(folder, aside, path, paths)
    complaints = ((name, apply_in(aside, patch)) for name, patch in patches.items())
    return next(((name, complaint) for name, complaint in complaints if complaint), None)


def _leaves(folder: Path, new: Path, link: str) -> bool:
    """Both by way of the links that the patches make and by way of those that the folder has."""
    there = Path(os.path.realpath((folder / link).parent / (new / link).readlink()))
    inside = Path(os.path.realpath(new / link)).is_relative_to(new) and there.is_relative_to(folder)
    return not inside or ".git" in there.relative_to(folder).parts


def _conflict(name: str, complaint: str, others: Mapping[str, set[str]], own: set[str]) -> HermesError:
    rivals = [
        f"'{other}' (on {', '.join(sorted(own & paths)[:5])})"
        for other, paths in others.items()
        if own & paths
    ]
    return HermesError(
        f"task '{name}' conflicts with {' and '.join(rivals) or 'another task'}",
        complaint,
        "Apply one of them by name, then run the other again on the result.",
    )
