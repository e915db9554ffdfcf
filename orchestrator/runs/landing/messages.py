"""Words a commit. What a subagent wrote stays text: git reads no trailer, cut or command in it."""

import os
import re
import textwrap
from collections.abc import Sequence

from orchestrator.runs.folder import Run, TaskFiles
from orchestrator.runs.landing.merging import TaskChange
from orchestrator.runs.landing.repository import Repository

TRAILER = "Hermes-Task"
_WIDTH = 72
_MAX_BODY = 4000
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_LIST_MARK = re.compile(r"\s*([-*+]\s+|\d+[.)]\s+)?")
_ENDS_A_MESSAGE = r".*(>8|8<)\s*-|---|diff -|Index: |From [0-9a-f]{40}"
_MEANS_MORE_AS_SUBJECT = re.compile(rf"{_ENDS_A_MESSAGE}|(fixup|squash|amend)!|(\w+-)+(by|task)\s*:", re.I)
_MEANS_MORE_IN_BODY = re.compile(rf"{_ENDS_A_MESSAGE}|(\w+-)+\w+\s*:", re.I)


def task_message(run: Run, change: TaskChange) -> str:
    """Return the message that a task's subagent wrote, wrapped, with a trailer that names the task.

    If it wrote none, the goal is the subject, and the body is its answer to the brief.
    """
    files = run.files(change.task)
    own = _plain(files.commit_message.read_bytes().decode()) if files.commit_message.exists() else ""
    first, _, rest = (own or _plain(change.task.goal)).partition("\n")
    first = " ".join(first.split())
    whole_subject = first if own else first.removesuffix(".")
    subject = next(iter(textwrap.wrap(whole_subject, _WIDTH, max_lines=1, placeholder="...")), change.task.id)
    parts = "" if subject == whole_subject else first, rest, "" if own else _plain(_first_answer(files))
    body = "\n\n".join(part.strip("\n") for part in parts if part.strip())
    body = body if len(body) <= _MAX_BODY else f"{body[:_MAX_BODY]}..."
    lines = (_quoted(short, _MEANS_MORE_IN_BODY) for line in body.splitlines() for short in _wrapped(line))
    paragraphs = _quoted(subject, _MEANS_MORE_AS_SUBJECT), "\n".join(lines), _trailer(run, change)
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def with_trailers(repository: Repository, text: str, run: Run, changes: Sequence[TaskChange]) -> str:
    """Return a message of the user's, with a trailer for each task that it does not name yet."""
    if not (missing := [line for one in changes if (line := _trailer(run, one)) not in text.splitlines()]):
        return text
    options = "--no-divider", "--where=end", "--if-exists=add", "--if-missing=add"
    trailers, message = (f"--trailer={line}" for line in missing), f"{text.strip()}\n"
    return repository.text("interpret-trailers", *options, *trailers, stdin=os.fsencode(message)) + "\n"


def _trailer(run: Run, change: TaskChange) -> str:
    return f"{TRAILER}: {run.id} {change.task.id} v{change.version}"


def _first_answer(files: TaskFiles) -> str:
    """Return the last answer that was to the whole brief. The answer to a follow-up tells only of that."""
    versions = (one for one in reversed([*files.versions(), files]) if not one.message.exists())
    return next(versions, files).read_answer()


def _plain(text: str) -> str:
    return _CONTROL.sub("", text).strip()


def _wrapped(line: str) -> list[str]:
    indent = " " * len(mark[0]) if (mark := _LIST_MARK.match(line)) and len(mark[0]) < _WIDTH // 2 else ""
    return textwrap.wrap(
        line, _WIDTH, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    ) or [""]


def _quoted(line: str, means_more: re.Pattern[str]) -> str:
    """Mark a line as a quotation if git or a forge would act on it, and take the scissors out of it."""
    return f"> {line}".replace(">8", "> 8").replace("8<", "8 <") if means_more.match(line.lstrip()) else line
