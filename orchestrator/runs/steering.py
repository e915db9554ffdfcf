"""Carries a message from `runs steer` to the process that runs the task, and word of its arrival back.

The message is a file in the run's `requests` folder. It is renamed once the subagent's model has it.
"""

import time
from contextlib import suppress

from orchestrator.errors import Conflict, command
from orchestrator.files.atomic import make_private_folder, write_file
from orchestrator.runs.folder import UNDER_WAY, Run, TaskStatus
from orchestrator.runs.plan import Task
from orchestrator.runs.sandbox import Sandbox

_WAITING, _DELIVERED = ".steer", ".delivered"
_WAIT_SECONDS = 30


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
    return status if run.is_live and shown.drafted in (None, task.id) and status in UNDER_WAY else None


def steer(run: Run, task: Task, message: str) -> bool:
    """Send a running task a message and wait up to 30 s. Return whether its model has it by then."""
    later = f'Once the run has ended: {command(f"runs continue {run.id} {task.id}")} "MESSAGE"'
    later = "Start a new pair, with the message in its goal." if run.plan.pairing else later
    status = live_status(run, task)
    if status == "queued":
        raise Conflict(
            f"task '{task.id}' has not started, so the message was not sent",
            fix=f"Send it once the task is running. See: {command(f'runs show {run.id}')}",
        )
    if status != "running":
        raise Conflict(f"task '{task.id}' is not running, so the message was not sent", fix=later)
    path = make_private_folder(run.requests / task.id) / f"{time.time_ns()}{_WAITING}"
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
