"""One command's usage, in the same words for `--help` and for the reference page."""

import shutil
import textwrap
from collections.abc import Sequence
from typing import Any

from orchestrator.errors import command

_MAX_WIDTH = 110


def arguments_of(parser: Any) -> list[Any]:
    return [one for one in parser.params if not one.hidden and not one.opts[0].startswith("-")]


def options_of(parser: Any) -> list[Any]:
    return [one for one in parser.params if not one.hidden and one.opts[0].startswith("-")]


def spelt(parameter: Any) -> str:
    if not parameter.opts[0].startswith("-"):
        return str(parameter.metavar)
    value = "" if parameter.is_flag else f" {parameter.metavar}"
    return f"{', '.join(sorted(parameter.opts, key=len))}{value}"


def explained(option: Any) -> str:
    default = f" Default: `{option.default}`." if option.default and not option.required else ""
    return f"{option.help}{' Required.' if option.required else default}"


def help_page(name: str, parser: Any) -> str:
    width = min(shutil.get_terminal_size().columns, _MAX_WIDTH) - 2
    arguments, options = arguments_of(parser), options_of(parser)
    needed = [spelt(one) for one in (*arguments, *(option for option in options if option.required))]
    parts = [
        " ".join(["Usage:", command(name), *needed, *["[OPTIONS]"] * bool(options)]),
        *(textwrap.indent(textwrap.fill(text, width - 2), "  ") for text in parser.help.split("\n\n")),
        _section("Arguments", [(spelt(one), one.help) for one in arguments], width),
        _section("Options", [(spelt(one), explained(one)) for one in options], width),
    ]
    return "\n\n".join(filter(None, parts))


def _section(title: str, rows: Sequence[tuple[str, str]], width: int) -> str:
    if not rows:
        return ""
    column = max(len(term) for term, _ in rows) + 4
    lines = (
        textwrap.fill(
            text,
            max(width, column + 20),
            initial_indent=f"  {term}".ljust(column),
            subsequent_indent=" " * column,
            break_on_hyphens=False,
        )
        for term, text in rows
    )
    return "\n".join([f"{title}:", *lines])
