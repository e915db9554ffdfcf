"""Steers and cancels a run's tasks from another process.

A request is a file in the run's folder. A message is renamed once the subagent's model has it.
"""

import time
from contextlib import suppress

from orchestrator.errors import Busy, Conflict, TooLarge, UsageError, command
from orchestrator.files.atomic import make_private_folder, write_file
from orchestrator.runs.folder import Run
from orchestrator.runs.results import UNDER_WAY, TaskStatus
from orchestrator.runs.sandbox import Sandbox
from orchestrator.runs.spec import Task

MAX_MESSAGE_BYTES = 100_000
_WAITING, _DELIVERED = ".steer", ".delivered"
_WAIT_SECONDS = 30
_CANCEL_SECONDS = 60
_IF_SUSPENDED = "Its worker may be suspended. Resume or end that process."


class Inbox:
    """Forwards the messages of `runs steer` to a task's container, and marks those that arrived."""

    def __init__(self, run: Run, task: str) -> None:
        self._folder = run.requests / task
        self._forwarded: set[str] = set()

    def forward(self, sandbox: Sandbox) -> None:
        """Send the container each message that it does not have yet."""
        for path in sorted(self._folder.glob(f"*{_WAITING}")):
            if path.name not in self._forwarded:
                self._forwarded.add(path.name)
                sandbox.send("steer", path.read_bytes(), name=path.name)

    def confirm(self, name: str) -> None:
        """Mark a message as delivered. The name comes from the container, so it must be one of ours."""
        if name in self._forwarded:
            with suppress(FileNotFoundError):
                (self._folder / name).rename((self._folder / name).with_suffix(_DELIVERED))


def live_status(run: Run, task: Task) -> TaskStatus | None:
    """Return the status of a task that some process is working on or will get to, or else None."""
    shown = run.in_progress()
    status = shown.result(task).status
    return (
        status
        if run.is_live and shown.drafted in (None, shown.owner(task.id).id) and status in UNDER_WAY
        else None
    )


def steer(run: Run, name: str, message: str) -> bool:
    """Send a running task a message and wait up to 30 s. Return whether its model has it by then."""
    task, owner, message = (
        run.in_progress().task(name),
        run.in_progress().owner(name).id,
        checked_message(message),
    )
    later = f'Once the run has ended: {command(f"runs continue {run.id} {owner}")} "MESSAGE"'
    status = live_status(run, task)
    if status == "queued":
        raise Conflict(
            f"task '{task.id}' has not started, so the message was not sent",
            fix=f"Send it once the task is running. See: {command(f'runs show {run.id}')}",
        )
    if status != "running":
        raise Conflict(f"task '{task.id}' is not running, so the message was not sent", fix=later)
    path = make_private_folder(run.requests / owner) / f"{time.time_ns()}{_WAITING}"
    write_file(path, message)
    deadline = time.monotonic() + _WAIT_SECONDS
    while time.monotonic() < deadline:
        has_ended = live_status(run, task) != "running"
        if path.with_suffix(_DELIVERED).exists():
            return True
        if has_ended:
            raise Conflict(f"task '{task.id}' ended before it got the message", fix=later)
        time.sleep(0.1)
    return False


def cancel(run: Run, name: str | None = None) -> bool:
    """Stop a run, or one of its tasks, and wait up to a minute for that. Return whether it was under way.

    What its subagents wrote is kept.
    """
    task = None if name is None else run.in_progress().owner(name)

    def is_under_way() -> bool:
        return run.is_live if task is None else live_status(run, task) is not None

    if not is_under_way():
        return False
    (make_private_folder(run.requests / task.id) / "cancel" if task else run.cancel_marker).touch()
    deadline = time.monotonic() + _CANCEL_SECONDS
    while is_under_way():
        if time.monotonic() > deadline:
            raise Busy(
                f"{f'task {task.id!r}' if task else f'run {run.id}'} has not stopped yet", fix=_IF_SUSPENDED
            )
        time.sleep(0.1)
    return True


def checked_message(message: str) -> str:
    encoded = message.encode(errors="replace")
    if not message.strip():
        raise UsageError("the message is empty", fix="Write what the subagent should know or do.")
    if len(encoded) > MAX_MESSAGE_BYTES:
        raise TooLarge(f"the message is over {MAX_MESSAGE_BYTES // 1000} kB", fix="Send a shorter one.")
    return encoded.decode()
