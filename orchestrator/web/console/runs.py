"""The area Runs: the slots, the list of runs, and one run with its timeline and its landing."""

import math
from http import HTTPStatus

from flask import Blueprint, render_template, request, url_for
from werkzeug.wrappers import Response

from orchestrator import runs, units
from orchestrator.errors import HermesError, command
from orchestrator.files.text import listed, plain, visible
from orchestrator.relay import in_dollars
from orchestrator.runs import (
    LandOptions,
    LandResult,
    OpenRun,
    Run,
    find_run,
    follow,
    land_chosen,
    open_run,
    search_runs,
    show_activity,
)
from orchestrator.web.console.actions import Action, Link, start_action
from orchestrator.web.console.context import current_runtime, current_store, named_folders, redact, this_app
from orchestrator.web.console.timeline import draw_timeline

blueprint = Blueprint("runs", __name__, url_prefix="/runs")
blueprint.add_app_template_filter(in_dollars)
blueprint.add_app_template_filter(plain)
blueprint.add_app_template_filter(visible)

_RUNS_ON_A_PAGE = 30
_TASKS_ON_A_PAGE = 100


@blueprint.app_template_filter()
def prose(text: str, limit: int | None = None) -> str:
    """Return an agent's or a user's words without control characters, and cut only once they are masked."""
    text = redact(plain(text)).strip()
    return text if limit is None or len(text) <= limit else f"{text[:limit]} …"


@blueprint.get("")
def index() -> str:
    app, query, page = this_app(), request.args.get("q", ""), page_number()
    found = search_runs(app.store, query, (page - 1) * _RUNS_ON_A_PAGE, _RUNS_ON_A_PAGE)
    return render_template(
        "runs/index.html",
        slots=show_activity(app.store, app.runtime),
        found=found,
        query=query,
        page=page,
        pages=math.ceil(found.total / _RUNS_ON_A_PAGE),
    )


@blueprint.get("/<run>")
def show(run: str) -> str:
    opened, page = open_run(current_store(), run, redact), page_number()
    tasks = opened.run.spec.in_order()
    shown = tasks[(page - 1) * _TASKS_ON_A_PAGE : page * _TASKS_ON_A_PAGE]
    return render_template(
        "runs/show.html",
        opened=opened,
        reports={task.id: task for task in opened.report.tasks},
        timeline=draw_timeline(shown, opened.results),
        seen=_state(opened),
        page=page,
        pages=math.ceil(len(tasks) / _TASKS_ON_A_PAGE),
    )


@blueprint.get("/<run>/news")
def news(run: str) -> Response:
    """Tell the browser to reload only once the run has changed, since a reload clears the checkboxes."""
    has_changed = request.args.get("seen") != _state(open_run(current_store(), run, redact))
    return Response(status=HTTPStatus.NO_CONTENT, headers={"HX-Refresh": "true"} if has_changed else {})


@blueprint.post("/<run>/cancel")
def cancel(run: str) -> Response:
    def work(_: Action) -> str:
        was_running = runs.cancel(find_run(current_store(), run))
        return "It has stopped. What was written is kept." if was_running else "It had ended."

    return start_action(f"Cancel run {run}", work, then=url_for(".show", run=run))


@blueprint.post("/<run>/resume")
def resume(run: str) -> Response:
    def work(action: Action) -> str:
        failed, rounds = "failed" in request.form, 1 if "round" in request.form else None
        return followed(
            action, runs.resume(current_store(), current_runtime(), run, failed=failed, rounds=rounds)
        )

    return start_action(f"Resume run {run}", work, then=url_for(".show", run=run))


@blueprint.post("/<run>/land")
def land(run: str) -> Response:
    form, where = request.form, request.form.get("where", "branch")
    wanted = LandOptions(
        tasks=tuple(form.getlist("task")),
        branch=None if where in ("commit", "files") else form.get("branch", "").strip(),
        commit=where == "commit",
        check="check" in form,
        dry_run="dry_run" in form,
    )

    def work(_: Action) -> str:
        return _landed(
            land_chosen(current_store(), current_runtime(), named_folders(), run, wanted),
            run,
            wanted,
        )

    # The form comes back as it was, for the step after a trial or a refusal.
    typed = {"where": where, "branch": wanted.branch, "check": form.get("check"), "page": form.get("page")}
    back = url_for(".show", run=run, task=wanted.tasks, **typed)  # type: ignore[arg-type]
    return start_action(f"{'Try landing' if wanted.dry_run else 'Land'} run {run}", work, then=back)


def page_number() -> int:
    return max(1, request.args.get("page", 1, int))


def followed(action: Action, run: Run, *, is_new: bool = False) -> str:
    """Link an action to its run, and wait for that. Return a line if it succeeds, or else fail the action."""
    action.link = Link("Open the run", url_for("runs.show", run=run.id))
    report = follow(current_store(), run, is_new=is_new)
    summary = report.summary
    said = report.pair.reason if report.pair else f"{summary.succeeded} of {summary.total} succeeded"
    if summary.status == "succeeded":
        return f"Done: {said}."
    if summary.status == "cancelled":
        raise HermesError("the run was cancelled", fix="Open the run to resume it.")
    if summary.blocked:
        raise HermesError(f"{said}, and {summary.blocked} blocked", fix="Open the run to answer.")
    raise HermesError(said, fix="Open the run to see why.")


def _state(opened: OpenRun) -> str:
    if opened.run.is_live:
        return "live"
    summary = opened.report.summary
    return f"{summary.status}-{summary.total_tokens}-{len(opened.report.applied)}"


def _landed(applied: LandResult, run: str, wanted: LandOptions) -> str:
    lines = [f"The checks of {listed(applied.checked)} pass together."] if applied.checked else []
    if applied.commits:
        place = f"the new branch {applied.branch}" if applied.is_new_branch else applied.branch
        lines.append(f"{'Would commit' if wanted.dry_run else 'Committed'} on {place}:")
        lines += [f"{(one.commit or '')[:7]} {one.task}: {one.subject}".strip() for one in applied.commits]
    elif applied.files:
        files = f"{units.counted(len(applied.files), 'file')} in {applied.folder}"
        lines.append(
            f"{'Would change' if wanted.dry_run else 'Changed'} {files}: {listed(applied.files, 20)}"
        )
    elif applied.tasks:
        lines.append("Those changes are there already, so nothing was done.")
    else:
        again = command(" ".join(["runs apply", run, *wanted.tasks, "--again"]))
        lines += ["That has landed before, so nothing was done.", f"If you have undone it: {again}"]
    return "\n".join(lines)
