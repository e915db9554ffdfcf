"""The area New work: a form for one task or several, then their briefs, and only then the start."""

import logging
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from http import HTTPStatus
from itertools import count, zip_longest

from flask import Blueprint, abort, render_template, request, url_for
from werkzeug.wrappers import Response

from orchestrator import runs
from orchestrator.errors import HermesError
from orchestrator.progress import reporting_to
from orchestrator.runs import FORM_KEYS, RUN_FIELDS, TypedWork, known_folders, spec_of, submit_run
from orchestrator.store import choose_profile
from orchestrator.web.console.actions import Action, Link, find_action, start_action
from orchestrator.web.console.context import current_runtime, current_store, named_folders, redact
from orchestrator.web.console.runs import followed

blueprint = Blueprint("new_work", __name__, url_prefix="/new")

_SHARED = [key for key in FORM_KEYS if key.is_shared]
_OF_A_TASK = [key for key in FORM_KEYS if not key.is_shared]


@blueprint.get("")
def index() -> str:
    return _form(TypedWork({"folder": request.args.get("folder", "")}))


@blueprint.get("/again/<action>")
def again(action: str) -> str:
    """Show the form as it was typed for a start that was refused."""
    refused = find_action(action)
    return _form(refused.typed or abort(HTTPStatus.NOT_FOUND), refused.error)


@blueprint.post("")
def edit() -> str:
    """Show the form as it was typed, with a task added or removed if that was asked for."""
    work, removed = _typed(), request.form.get("remove", type=int)
    tasks = [task for number, task in enumerate(work.tasks) if number != removed]
    if "add" in request.form or not tasks:
        taken = {task["id"] or f"task-{number}" for number, task in enumerate(tasks, 1)}
        names = (f"task-{number}" for number in count(len(tasks) + 1))
        tasks.append({"id": next(name for name in names if name not in taken)})
    return _form(replace(work, tasks=tasks))


@blueprint.post("/preview")
def preview() -> str | tuple[str, int]:
    work, records = _typed(), list[logging.LogRecord]()
    try:
        with reporting_to(records.append):
            previewed = runs.preview(
                current_store(), current_runtime(), spec_of(current_store(), named_folders(), work)
            )
    except HermesError as error:
        return _form(work, error), HTTPStatus.BAD_REQUEST
    warnings = [record.getMessage() for record in records if record.levelno >= logging.WARNING]
    # No page holds a secret, so the form that starts the run cannot pass one on.
    if any(redact(text) != text for name, texts in request.form.lists() for text in texts):
        warnings.append("the form holds a secret, and the subagents get [redacted] in its place")
    notes = [record.getMessage() for record in records if record.levelno < logging.WARNING]
    return render_template(
        "new_work/preview.html", work=work, preview=previewed, warnings=warnings, notes=notes
    )


@blueprint.post("/start")
def start() -> Response:
    work = _typed()

    def run(action: Action) -> str:
        try:
            spec = spec_of(current_store(), named_folders(), work)
            return followed(action, submit_run(current_store(), current_runtime(), spec), is_new=True)
        except HermesError:
            if action.link is None:  # no run was made, so nothing else has what was typed
                action.typed, action.link = (
                    work,
                    Link("Back to the form", url_for(".again", action=action.id)),
                )
            raise

    goal = " ".join(redact(work.tasks[0]["goal"]).split()) if work.tasks else ""
    return start_action(f"New work: {goal[:60]}", run)


def _form(work: TypedWork, error: HermesError | None = None) -> str:
    store = current_store()
    folders = list(map(str, known_folders(store, named_folders())))
    usual = None
    with suppress(HermesError):
        usual = choose_profile(store).name
    work = TypedWork(defaultdict(str, work.shared), [defaultdict(str, task) for task in work.tasks])
    return render_template(
        "new_work/form.html",
        work=work,
        error=error,
        folders=folders,
        profiles=store.names(),
        usual=usual,
        shared_keys=_SHARED,
        task_keys=_OF_A_TASK,
    )


def _typed() -> TypedWork:
    """Read the form. Each task has the same fields, whose values come in the tasks' order."""

    def values(name: str) -> list[str]:
        return [text.replace("\r\n", "\n") for text in request.form.getlist(name)]

    names = [key.name for key in _OF_A_TASK]
    rows = zip_longest(*(values(f"task.{name}") for name in names), fillvalue="")
    shared = {name: "".join(values(name)) for name in (*RUN_FIELDS, *(key.name for key in _SHARED))}
    return TypedWork(shared, [dict(zip(names, row, strict=True)) for row in rows])
