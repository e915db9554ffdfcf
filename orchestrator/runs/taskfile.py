"""Turns what a user or an agent wrote into a plan, or refuses it with every problem at once."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

from pydantic import Field, ValidationError

from orchestrator.errors import TooLarge, did_you_mean
from orchestrator.files.schema import Model, check_format, explain, read_toml, refusal
from orchestrator.files.text import escaped, expand_user
from orchestrator.runs.plan import MAX_BRIEF_BYTES, MAX_TASKS, Options, RunPlan, Task, write_brief

MAX_FILE_BYTES = 32 * 2**20
_REQUIRED_TEXT = {
    "goal": "say what to achieve",
    "context": "write out what it must know, since it sees nothing but its brief",
    "done_when": "say how it can tell that it has finished",
}


class TaskFile(Options):
    format: int = Field(1, description="The version of this file's format.")
    workspace: str | None = Field(None, description="A folder, relative to this file. Each task gets a copy.")
    context: str = Field("", description="Background that every task needs.")
    task: list[dict[str, Any]] = Field(default_factory=list, description="One [[task]] table for each task.")


def read_plan(path: Path) -> RunPlan:
    """Read a task file."""
    return parse_plan(read_toml(path, MAX_FILE_BYTES), path, path.absolute().parent)


def parse_plan(data: Mapping[str, Any], source: Path | str, folder: Path) -> RunPlan:
    """Return the plan that a task file's data describes. Its folders are relative to `folder`."""
    check_format(TaskFile, data, source)
    if isinstance(listed := data.get("task"), list) and len(listed) > MAX_TASKS:
        raise TooLarge(f"{source} has more than {MAX_TASKS} tasks", fix="Split it into several files.")
    problems: list[str] = []
    file = TaskFile.model_validate(valid_part(TaskFile, data, "", problems))
    workspace = Path(os.path.realpath(folder / expand_user(file.workspace))) if file.workspace else None
    if workspace and not workspace.is_dir():
        problems.append(f"workspace: {workspace} is not a folder")
    if not file.task:
        problems.append("task: there is none. Start each with a line [[task]]")
    tasks = [_task(number, fields, file, problems) for number, fields in enumerate(file.task, 1)]
    tasks = [_with_full_paths(task, folder) for task in tasks]
    plan = RunPlan(
        title=Path(source).name,
        context=file.context,
        workspace=workspace and str(workspace),
        tasks=tuple(tasks),
    )
    problems += [f"task '{task.id}': {problem}" for task in tasks for problem in _task_problems(plan, task)]
    problems += _order_problems(tasks)
    if problems:
        raise refusal(source, list(map(escaped, problems)))
    return plan


def _task(number: int, fields: dict[str, Any], file: TaskFile, problems: list[str]) -> Task:
    blank = {"id": f"task-{number}", "goal": "", "done_when": ""}
    label = f"task '{str(fields.get('id', blank['id']))[:60]}': "
    task = Task.model_validate(blank | valid_part(Task, blank | fields, label, problems))
    for key, advice in _REQUIRED_TEXT.items():
        given = fields.get(key, "")
        if isinstance(given, str) and not (given + file.context * (key == "context")).strip():
            problems.append(f"{label}{key}: missing; {advice}")
    return task.with_defaults(file)


def _with_full_paths(task: Task, folder: Path) -> Task:
    if not task.mounts:
        return task
    return task.model_copy(update={"mounts": tuple(str(folder / expand_user(one)) for one in task.mounts)})


def valid_part(
    model: type[Model], data: Mapping[str, Any], label: str, problems: list[str]
) -> dict[str, Any]:
    """Return the valid keys, and add the rest to `problems`, so that one fault hides no other."""
    try:
        model.model_validate(data)
    except ValidationError as error:
        problems.extend(label + problem for problem in explain(model, error))
        faulty = {problem["loc"][0] for problem in error.errors()}
        return {key: value for key, value in data.items() if key not in faulty}
    return dict(data)


def _task_problems(plan: RunPlan, task: Task) -> Iterator[str]:
    if len(write_brief(plan, task).encode(errors="replace")) > MAX_BRIEF_BYTES:
        yield f"its brief is over {MAX_BRIEF_BYTES // 2**20} MiB; put the bulk in a file of the workspace"
    if plan.workspace is None:
        if task.files and not task.needs:
            yield 'files: there is no workspace to find them in; add workspace = "." at the top'
    elif not task.needs and Path(plan.workspace).is_dir():  # a task that it needs may make the file
        for name in task.files:
            path = Path(plan.workspace, name)
            if os.path.realpath(path.parent) != str(path.parent):
                yield f"files: {name} lies behind a link, and links are not followed"
            elif not os.path.lexists(path):
                yield f"files: {name} does not exist in {plan.workspace}"


def _order_problems(tasks: Sequence[Task]) -> Iterator[str]:
    needs = {task.id: task.needs for task in tasks}
    # Each id names a folder, and some file systems ignore letter case.
    for name, count in Counter(task.id.casefold() for task in tasks).items():
        if count > 1:
            yield f"task '{name}': {count} tasks have this id"
    unknown = [(task.id, need) for task in tasks for need in task.needs if need not in needs]
    for index, (name, need) in enumerate(unknown):
        hint = did_you_mean(need, needs) if index < 10 else ""
        yield f"task '{name}': needs: there is no task {need[:60]!r}. {hint}".rstrip()
    try:
        TopologicalSorter(needs).prepare()
    except CycleError as cycle:
        yield f"needs: these wait for each other: {' -> '.join(cycle.args[1][:20])}"
