"""Decides which of a run's tasks land."""

from collections.abc import Collection, Sequence

from orchestrator.errors import Conflict, HermesError, UsageError, command
from orchestrator.files.text import escaped, listed
from orchestrator.runs import pair
from orchestrator.runs.folder import Run
from orchestrator.runs.plan import Task


def choose_tasks(run: Run, only: Sequence[str], landed: Collection[str]) -> tuple[list[Task], list[str]]:
    """Return the tasks to apply, in order, and the ids of those left out because they did not succeed.

    The tasks in `only` bring those that they need. Of attempts just one may land, and a pair's work must
    be approved or named.
    """
    with_patch = [task for task in run.plan.in_order() if _has_patch(run, task)]
    if run.plan.attempts:
        attempt = _one_attempt(run, only, landed)
        return [task for task in with_patch if task == attempt], []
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


def require_no_secret(run: Run, tasks: Sequence[str]) -> None:
    if leaks := {name: warning for name in tasks if (warning := run.result(name).secret_warning)}:
        raise HermesError(
            "; ".join(f"task '{name}': {warning}" for name, warning in leaks.items()),
            "\n".join(f"Read it: {escaped(run.files(name).patch)}" for name in leaks),
            "Apply the other tasks by name. To land the secret too, add --allow-secrets.",
        )


def _has_patch(run: Run, task: Task) -> bool:
    """Return whether a task has a patch, or has run again without one and so takes an earlier one back."""
    present = run.files(task)
    earlier = present.versions() if run.result(task).started else []
    return any(files.patch.exists() for files in (present, *earlier))


def _one_attempt(run: Run, only: Sequence[str], landed: Collection[str]) -> Task:
    passed = [task.id for task in run.plan.tasks if run.result(task).status == "succeeded"]
    names = list(dict.fromkeys(only)) or [name for name in passed if name in landed] or passed
    if len(names) != 1:
        example = (names or [run.plan.tasks[0].id])[0]
        count = f"{len(names)} were named" if only else f"{len(names) or 'none'} passed"
        raise (UsageError if only else HermesError)(
            f"only one attempt of run {run.id} can land, and {count}",
            fix=f"Compare them: {command(f'runs diff {run.id}')}\n"
            f"Then name one, such as: {command(f'runs apply {run.id} {example}')}",
        )
    if (attempt := run.task(names[0])).id not in landed and landed:
        raise Conflict(
            f"only one attempt of run {run.id} can land, and {listed(landed)} has",
            fix="Undo that first, and then add --again.",
        )
    return attempt
