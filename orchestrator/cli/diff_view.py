"""Shows patches: for a reader on a terminal, and byte for byte anywhere else."""

import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from itertools import islice

import click
from rich.console import Console
from rich.syntax import Syntax
from rich.text import Text

from orchestrator import units
from orchestrator.cli.output import say
from orchestrator.files.text import visible
from orchestrator.runs import FileChange, TaskDiff, shortened

_LINES_AT_ONCE = 200
_LONGEST_LINE = 10_000


def page_patches(diffs: Sequence[TaskDiff]) -> None:
    """Show patches in colour in the user's pager, read only as far as it asks. Very long lines are cut."""
    os.environ["LESS"] = f"{os.environ.get('LESS', '-FX')} -R"  # as git does: colours, and no short pages
    click.echo_via_pager(_coloured(diffs), color=True)


def write_patches(diffs: Sequence[TaskDiff]) -> None:
    for diff in diffs:
        with diff.patch.path.open("rb") as patch:
            shutil.copyfileobj(patch, sys.stdout.buffer)


def say_stats(diffs: Sequence[TaskDiff]) -> None:
    for diff in diffs:
        files = diff.patch.files
        say(f"{_heading(diff)}: {size_of(files)}")
        say_files(files)


def say_files(files: Sequence[FileChange]) -> None:
    counts = ["binary" if file.binary else f"+{file.added} -{file.removed}" for file in files]
    width = max(map(len, counts), default=0)
    for file, count in zip(files, counts, strict=True):
        name = f"{file.old_path} -> {file.path}" if file.old_path else file.path
        say(f"  {file.change:8}  {count:{width}}  {visible(name)}")


def size_of(files: Sequence[FileChange]) -> str:
    added, removed = sum(file.added for file in files), sum(file.removed for file in files)
    return f"{units.counted(len(files), 'file')}, +{added} -{removed}"


def _heading(diff: TaskDiff) -> str:
    return diff.id if diff.result.version == 1 else f"{diff.id}, version {diff.result.version}"


def _coloured(diffs: Sequence[TaskDiff]) -> Iterator[str]:
    console, syntax = Console(soft_wrap=True), Syntax("", "diff", theme="ansi_dark", tab_size=8)

    def rendered(text: Text) -> str:
        with console.capture() as captured:
            console.print(text, end="")
        return captured.get()

    for diff in diffs:
        yield rendered(Text.assemble((f" {_heading(diff)} ", "reverse"), "\n"))
        lines = map(_shown, diff.patch.text())
        while text := "".join(islice(lines, _LINES_AT_ONCE)):
            yield rendered(syntax.highlight(text))


def _shown(line: str) -> str:
    return visible(shortened(line.removesuffix("\n"), _LONGEST_LINE)) + "\n"
