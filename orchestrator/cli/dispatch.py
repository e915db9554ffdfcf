"""Decides whether a command line is ours or the agent's, and hands it on.

A command's module is imported only when it is used, and the parser only for a command of ours.
"""

import re
import sys
from collections.abc import Callable
from importlib import import_module
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from orchestrator.agent import LOG_NAMES
from orchestrator.cli.catalog import GROUPS, find_command
from orchestrator.errors import UsageError, command

if TYPE_CHECKING:
    from orchestrator.app import App

HELP = ["-h", "--help"]
# The options of the agent's `logs` and `dashboard` that take a value. It accepts any prefix of a long one.
_TAKES_VALUE = re.compile(r"-f?n|--(l|se|si|c|po|ho|op)[a-z-]*")


def dispatch(arguments: list[str], app: "App | None") -> int:
    """Run a command line, and return its exit code. What no case returns goes to the agent."""
    profile, words = split_profile(arguments, leading_only=True)
    match words:
        case ["help", *rest]:
            return dispatch([*arguments[: -len(words)], *rest, "--help"], app)
        case ["__complete", *rest]:
            return int(load("completion.complete")(rest))
        case ["--version" | "-V"] if profile is None:
            return int(load("completion.print_version")())
        case [] if profile is None and not sys.stdin.isatty():
            return dispatch(["--help"], app)
        case ["logs" | "dashboard" as first, *rest] if _is_for_the_agent(first, rest, profile):
            pass
        case ["console", *_] if split_profile(arguments, leading_only=False)[0] is not None:
            pass  # the agent's own console, in the terminal
        case ["shell", *rest] if "--" in rest:
            # Typer drops the first --, and `shell` needs it to tell a profile from a command.
            at = words.index("--")
            return _run_ours([*words[:at], "--", *words[at:]], profile, app)
        case [first, *_] if first in GROUPS or find_command(words):
            return _run_ours(words, profile, app)
        case ["-h" | "--help", *_] if profile is None:
            return _run_ours(words[:1], None, app)
    profile, words = split_profile(arguments, leading_only=False)
    return call_command("passthrough.pass_through", {"name": profile, "arguments": words}, app)


def split_profile(arguments: list[str], *, leading_only: bool) -> tuple[str | None, list[str]]:
    """Return the NAME of -p NAME, if given, and the other arguments.

    Like the agent, it looks anywhere before `--` or `--args`; with `leading_only`, only at the first word.
    """
    for index, word in enumerate(arguments[:1] if leading_only else arguments):
        if word in ("--", "--args"):
            break
        if word.startswith("--profile="):
            return word.partition("=")[2], arguments[:index] + arguments[index + 1 :]
        if word in ("-p", "--profile"):
            if index + 1 == len(arguments):
                fix = f"For example: {command('-p coder chat')}"
                raise UsageError(f"{word} needs a profile's name", fix=fix)
            return arguments[index + 1], arguments[:index] + arguments[index + 2 :]
    return None, arguments


def _is_for_the_agent(name: str, words: list[str], profile: str | None) -> bool:
    """Tell whether a `logs` or `dashboard` line is meant for the agent's own command of that name."""
    if {"--all", "--json", "--"} & set(words):
        return False
    named, words = split_profile(words, leading_only=False)
    has_profile = (profile or named) is not None
    if set(HELP) & set(words):
        return has_profile
    flags = {word.partition("=")[0] for word in words if word.startswith("-")}
    given = [
        word
        for before, word in pairwise(["", *words])
        if word[:1] != "-" and not _TAKES_VALUE.fullmatch(before)
    ]
    if name == "logs":
        return has_profile or not given or given[0] in LOG_NAMES
    return given[0] == "register" if given else not flags <= {"--port", "--no-open"}


def _run_ours(words: list[str], profile: str | None, app: "App | None") -> int:
    return int(load("parsing.run_command")(words, profile, app))


def call_command(function: str, options: dict[str, Any], app: "App | None") -> int:
    """Call a command's function, named as in the catalog. Return its exit code."""
    return int(load("startup.prepare_and_call")(load(function), options, app))


def load(function: str) -> Callable[..., Any]:
    """Return a command's function, named as in the catalog, and only now import what it needs."""
    module, name = function.split(".")
    loaded: Callable[..., Any] = getattr(import_module(f"orchestrator.cli.{module}"), name)
    return loaded
