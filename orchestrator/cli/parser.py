"""Makes a typer command of one function from the catalog. What the function returns is the exit code."""

import inspect
from collections.abc import Callable
from functools import wraps
from importlib import import_module
from typing import Any

import typer

from orchestrator.cli.catalog import COMMANDS
from orchestrator.cli.output import log_to_stderr
from orchestrator.errors import command


def build(name: str) -> Any:
    """The command as typer's parser sees it, with its options in `params`."""
    module, attribute = COMMANDS[name].function.split(".")
    function: Callable[..., int | None] = getattr(import_module(f"orchestrator.cli.{module}"), attribute)

    @wraps(function)
    def call(**options: object) -> None:
        raise typer.Exit(function(**options) or 0)

    app = typer.Typer(add_completion=False, rich_markup_mode=None)
    text = f"{COMMANDS[name].summary}\n\n{inspect.getdoc(function) or ''}".strip()
    app.command(help=text, context_settings={"help_option_names": ["-h", "--help"]})(call)
    return typer.main.get_command(app)


def run(name: str, profile: str | None, arguments: list[str]) -> int:
    log_to_stderr()
    parser = build(name)
    if profile is not None and any(parameter.name == "profile" for parameter in parser.params):
        arguments = [f"--profile={profile}", *arguments]
    try:
        parser.main(arguments, prog_name=command(name))
    except SystemExit as stop:
        return int(stop.code or 0)
    return 0
