"""Collects a reviewer's comments on a task, and makes one follow-up of them."""

from collections.abc import Callable

from orchestrator.errors import Conflict, NotFound, TooLarge, UsageError
from orchestrator.runs.follow_up import MAX_MESSAGE_BYTES, FollowUpRequest
from orchestrator.runs.opening import OpenTask
from orchestrator.runs.reading.comments import Comment, Review, edit_review
from orchestrator.runs.reading.hunks import Line


def find_line(opened: OpenTask, file: int, row: int) -> tuple[str, Line]:
    """Return the path and the line of code at a place in the task's changes."""
    patch = opened.changes
    lines = patch.lines(file, row, 1) if file < len(patch.files) else []
    if not lines or lines[0].kind in ("hunk", "note"):
        raise NotFound("the changes have no such line", fix="Load the page again.")
    return patch.files[file].path, lines[0]


def add_comment(opened: OpenTask, file: int, row: int, text: str) -> Review:
    """Save a comment on a line. Nothing is sent yet."""
    if not text.strip():
        raise UsageError("the comment is empty", fix="Write what should change on this line.")
    comment = Comment.on(*find_line(opened, file, row), text.strip())
    return _edit(opened, lambda review: review.model_copy(update={"comments": (*review.comments, comment)}))


def remove_comment(opened: OpenTask, comment: str) -> Review:
    def without(review: Review) -> Review:
        kept = tuple(one for one in review.comments if one.id != comment)
        return review.model_copy(update={"comments": kept})

    return _edit(opened, without)


def finish_review(opened: OpenTask, note: str) -> FollowUpRequest:
    """Save the note, so that a refusal cannot lose it, and return the follow-up with every comment."""
    message = _edit(opened, lambda review: review.model_copy(update={"note": note.strip()})).as_message()
    if not message:
        raise UsageError("there is nothing to send", fix="Write a message, or comment on a line.")
    return FollowUpRequest(run=opened.owner.run.id, task=opened.task.id, message=message)


def _edit(opened: OpenTask, edit: Callable[[Review], Review]) -> Review:
    if not opened.takes_comments:
        raise Conflict(
            f"version {opened.shown.number} of '{opened.task.id}' takes no comments",
            "They go to a task's latest version, once that has ended. A pair's rounds take none.",
            "Load the page again.",
        )

    def within_limit(review: Review) -> Review:
        if len((edited := edit(review)).as_message().encode()) > MAX_MESSAGE_BYTES:
            raise TooLarge(
                f"the message and the comments would be over {MAX_MESSAGE_BYTES // 1000} kB",
                fix="Shorten this one, or send the others first.",
            )
        return edited

    return edit_review(opened.owner.run, opened.task.id, opened.shown.number, within_limit)
