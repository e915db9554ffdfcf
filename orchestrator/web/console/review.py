"""The area Review: one task's changes, transcript, brief and check, and what the reviewer says to it."""

import math
import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import partial
from http import HTTPStatus
from typing import Any

from flask import Blueprint, abort, make_response, render_template, request, url_for
from markupsafe import Markup
from werkzeug.wrappers import Response

from orchestrator import runs
from orchestrator.errors import HermesError
from orchestrator.files.text import plain
from orchestrator.git import Line
from orchestrator.runs import (
    Comment,
    Excerpt,
    OpenTask,
    TaskRequest,
    continue_task,
    excerpt_after,
    excerpt_before,
    find_run,
    follow,
    open_task,
    retry_tasks,
)
from orchestrator.web.console.actions import Action, Link, start_action
from orchestrator.web.console.context import current_store, redact, this_app
from orchestrator.web.console.highlight import highlighted
from orchestrator.web.console.runs import page_number

blueprint = Blueprint("review", __name__, url_prefix="/runs/<run>/tasks/<task>")

_TABS = ("changes", "transcript", "check", "brief", "answer")
_FILES_ON_A_PAGE = 100
_LINES_AT_ONCE = 300
_FILES_AT_FIRST = 10
_SPEAKERS = {">": "call", "<": "result", "says:": "says", "is told:": "told", "!": "trouble"}
_ENTRY = re.compile(rf"^({'|'.join(_SPEAKERS)}) ", re.M)


@dataclass(frozen=True)
class Part:
    """Some lines of one file's diff, each with its HTML and its comments."""

    file: int
    start: int
    rows: list[tuple[Line, Markup, list[Comment]]]
    goes_on: bool


@blueprint.get("")
def show(run: str, task: str) -> str:
    opened = _open(run, task)
    usual = "changes" if opened.report.patch and not opened.live_status else "transcript"
    if (tab := request.args.get("tab", usual)) not in _TABS:
        abort(HTTPStatus.NOT_FOUND)
    content = _changes(opened) if tab == "changes" else {}
    if tab in ("transcript", "check"):
        content = {"log": tab, "excerpt": _excerpt(opened, tab)}
    return _render(f"review/{tab}.html", opened, tab=tab, **content)


@blueprint.get("/panel")
def panel(run: str, task: str) -> Response:
    """The figures and the form beside the tabs. With a new status or version, the whole page is loaded."""
    opened = _open(run, task)
    response = make_response(_render("review/panel.html", opened))
    if request.args.get("seen") != _state(opened):
        response.headers["HX-Refresh"] = "true"
    return response


@blueprint.get("/lines")
def lines(run: str, task: str) -> str:
    opened = _open(run, task)
    if (file := _count("file")) >= len(opened.changes.files):
        abort(HTTPStatus.NOT_FOUND)
    return _render("review/lines.html", opened, part=_part(opened, file, _count("start")))


@blueprint.get("/<any(transcript, check):log>")
def more_log(run: str, task: str, log: str) -> Response | str:
    opened = _open(run, task)
    is_live = opened.live_status  # asked first, so that the last lines cannot be missed
    excerpt = _excerpt(opened, log)
    if is_live and not excerpt.text:
        return Response(status=HTTPStatus.NO_CONTENT)
    return _render("review/excerpt.html", opened, log=log, excerpt=excerpt)


@blueprint.post("/comments")
def add_comment(run: str, task: str) -> str:
    review = _open(run, task).add_comment(_count("file"), _count("row"), _typed("text"))
    return _render("review/commented.html", _open(run, task), added=review.comments[-1])


@blueprint.post("/comments/<comment>/remove")
def remove_comment(run: str, task: str, comment: str) -> str:
    _open(run, task).remove_comment(comment)
    return _render("review/commented.html", _open(run, task), removed=comment)


@blueprint.post("/continue")
def continue_(run: str, task: str) -> Response:
    message = _open(run, task).finish_review(_typed("message"))
    return start_action(
        f"Follow-up to {task}", partial(_follow_up, run, task, message), then=_page(run, task)
    )


@blueprint.post("/retry")
def retry(run: str, task: str) -> Response:
    return start_action(f"Retry {task}", partial(_follow_up, run, task, None), then=_page(run, task))


@blueprint.post("/steer")
def steer(run: str, task: str) -> Response:
    message = _typed("message")

    def work(action: Action) -> str:
        action.steps.append(f"Sending: {message}")  # so that it can be copied after a refusal
        has_it = runs.steer(find_run(current_store(), run), task, message)
        return "It got the message." if has_it else "It gets the message after its present step."

    return start_action(f"Steer {task}", work, then=_page(run, task))


@blueprint.post("/cancel")
def cancel(run: str, task: str) -> Response:
    def work(_: Action) -> str:
        was_running = runs.cancel(find_run(current_store(), run), task)
        return "It has stopped. What it wrote is kept." if was_running else "It had ended."

    return start_action(f"Cancel {task}", work, then=_page(run, task))


@blueprint.app_template_filter()
def transcript_entries(text: str) -> Iterator[tuple[str, str]]:
    """Yield who speaks in each entry of a transcript, and what is said."""
    rest, *pieces = _ENTRY.split(plain(text))
    if rest.strip():
        yield "other", rest.strip("\n")
    for mark, said in zip(pieces[::2], pieces[1::2], strict=True):
        yield _SPEAKERS[mark], said.strip("\n")


def _open(run: str, task: str) -> OpenTask:
    version, since = (request.args.get(name, type=int) for name in ("version", "since"))
    wanted = TaskRequest(
        run=run, task=task, version=version, since=since, against=request.args.get("against")
    )
    return open_task(current_store(), wanted, redact)


def _render(template: str, opened: OpenTask, **content: Any) -> str:
    """Render with `here`, which makes the addresses that stay with this version and this comparison."""
    same: dict[str, Any] = asdict(opened.request) | {"version": opened.shown.number}
    return render_template(
        template, opened=opened, here=partial(url_for, **same), seen=_state(opened), **content
    )


def _page(run: str, task: str) -> str:
    return url_for("review.show", run=run, task=task)


def _state(opened: OpenTask) -> str:
    result = opened.report.result
    return f"{len(opened.versions)}-{result.status}-{result.started}-{bool(opened.rejected)}"


def _count(name: str) -> int:
    number = request.values.get(name, 0, int)
    return number if 0 <= number < 2**48 else abort(HTTPStatus.BAD_REQUEST)


def _typed(name: str) -> str:
    return request.form.get(name, "").replace("\r\n", "\n")


def _changes(opened: OpenTask) -> dict[str, Any]:
    """Return a page of the files. The first few come with their lines, and the others fetch theirs."""
    files, page = opened.changes.files, page_number()
    shown = range(len(files))[(page - 1) * _FILES_ON_A_PAGE : page * _FILES_ON_A_PAGE]
    first: dict[int, Part] = {}
    for file in shown[:_FILES_AT_FIRST]:
        if sum(len(part.rows) for part in first.values()) < _LINES_AT_ONCE:
            first[file] = _part(opened, file, 0)
    return {"shown": shown, "first": first, "page": page, "pages": math.ceil(len(files) / _FILES_ON_A_PAGE)}


def _part(opened: OpenTask, file: int, start: int) -> Part:
    path, read = opened.changes.files[file].path, opened.changes.lines(file, start, _LINES_AT_ONCE + 1)
    own, shown = [one for one in opened.review.comments if one.path == path], read[:_LINES_AT_ONCE]
    rows = [
        (line, html, [comment for comment in own if comment.is_on(path, line)])
        for line, html in zip(shown, highlighted(path, shown), strict=True)
    ]
    return Part(file, start, rows, goes_on=len(read) > len(shown))


def _excerpt(opened: OpenTask, log: str) -> Excerpt:
    path = opened.shown.files.check_log if log == "check" else opened.shown.files.log
    if "after" in request.args:
        return excerpt_after(path, _count("after"), opened.owner.mask)
    return excerpt_before(path, _count("before") if "before" in request.args else None, opened.owner.mask)


def _follow_up(run: str, task: str, message: str | None, action: Action) -> str:
    action.link, app = Link("Open the task", _page(run, task)), this_app()
    started = (
        retry_tasks(app.store, app.runtime, run, [task])
        if message is None
        else continue_task(app.store, app.runtime, run, task, message)
    )
    result = next(one.result for one in follow(app.store, started).tasks if one.id == task)
    if result.status != "succeeded":
        raise HermesError(f"it ended as {result.status}", result.reason, "Open the task to go on.")
    return f"Version {result.version} succeeded."
