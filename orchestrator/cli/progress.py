"""A run's progress on stderr: a live view on a terminal, and plain lines anywhere else."""

import sys
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from orchestrator.cli.output import note, one_line
from orchestrator.errors import command
from orchestrator.profiles.store import Store
from orchestrator.subagents import running
from orchestrator.subagents.attempt import Watcher
from orchestrator.subagents.journal import Run
from orchestrator.subagents.result import Result

if TYPE_CHECKING:
    from rich.console import RenderableType


def execute(store: Store, run: Run, *, again_if_failed: bool = False) -> None:
    with _showing(run) as watch:
        running.execute(store, run, watch, again_if_failed=again_if_failed)


@contextmanager
def _showing(run: Run) -> Iterator[Watcher]:
    states, changing, on_terminal = run.results(), threading.Lock(), sys.stderr.isatty()

    def watch(name: str, result: Result) -> None:
        with changing:
            before, states[name] = states.get(name), result
        if (before is None or before.status != result.status) and not (
            on_terminal and result.status == "running"
        ):
            note(status_line(name, result))

    def view() -> "RenderableType":
        with changing:
            return _view(dict(states))

    note(f"Run {run.id}")
    with ExitStack() as stack:
        if on_terminal:
            from rich.console import Console
            from rich.live import Live

            stack.enter_context(Live(get_renderable=view, console=Console(stderr=True), transient=True))
        try:
            yield watch
        except KeyboardInterrupt:
            note(f"Stopped. To go on: {command(f'runs resume {run.id}')}")
            raise


def status_line(name: str, result: Result) -> str:
    took = f" in {result.seconds:.0f} s" if result.seconds is not None else ""
    return f"{name}: {result.status}{took}{f': {one_line(result.reason, 300)}' if result.reason else ''}"


def _view(states: dict[str, Result]) -> "RenderableType":
    from rich.console import Group
    from rich.spinner import Spinner
    from rich.text import Text

    now = datetime.now(UTC)
    working = [
        Spinner(
            "dots", Text(f"{name}  {(now - result.started).seconds} s  {result.usage.total_tokens:,} tokens")
        )
        for name, result in states.items()
        if result.status == "running" and result.started
    ]
    for spinner in working:
        spinner.start_time = 0  # made anew for each frame, so all share one clock
    counts = Counter(result.status for result in states.values())
    return Group(*working, Text(", ".join(f"{count} {status}" for status, count in counts.items()), "dim"))
