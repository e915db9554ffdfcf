"""Finds out that a check cannot start, without running any of it.

It reads plain commands from the start, and stops at the first that may change what later ones find.
What it cannot tell, it lets through.
"""

import os
import re
import shlex
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from itertools import dropwhile
from pathlib import Path

_WORD = r"""(?:[^\s'"\\;&|<>()`$]|\$\w+|\$\{\w+}|'[^']*'|"(?:[^"\\`$]|\\.|\$\w+|\$\{\w+})*"|\\.)"""
_TOKEN = re.compile(
    rf"[ \t]+|\\\n|#.*|(?:\d*>[>&]?|\d*<|&>)[ \t]*{_WORD}+"
    rf"|(?P<joint>&&\s*|\|&?\s*|[;\n])|(?P<word>{_WORD}+)(?=[\s;&|<>]|\Z)(?![ \t]*\()"
)
_ASSIGNMENT = re.compile(r"\w+\+?=")
_PYTHON = re.compile(
    r"(?:\S*/)?python[\d.]* (?:-[BEIOPbqsu]+ |-[WX] ?\S+ )*-m ?([A-Za-z_]\w*)([\w.]*)(?: |$)"
)
_HARMLESS_BUILTINS = {"cd", "set", "echo", "printf", "test", "[", "true", ":"}
_PREPARES = re.compile(
    r"(?<![\w.])(?:\w*install|ensurepip|sync|ci|i|add|link|develop|build|venv|virtualenv|make|yarn|(?:ba)?sh)\b"
)
# A task that speaks of one of these is not about to write it.
_TOOLS = {
    "pytest", "mypy", "ruff", "flake8", "pylint", "pyright", "black", "isort", "coverage", "tox", "nox",
    "pip",
}  # fmt: skip
_NO_MODULE = 42
_FIND_MODULE = f"""
import sys
sys.path[:] = filter(None, sys.path)
from importlib.util import find_spec
sys.exit(0 if find_spec(sys.argv[1]) else {_NO_MODULE})
"""
_SECONDS = 20


class CannotStart(Exception):
    """Its text is the reason for the task's result."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"its check cannot start: {cause}")


def vet(check: str, task: str, workspace: Path) -> None:
    """Raise CannotStart if the check is sure to. `task` is its words, which tell what it may create."""
    with suppress(subprocess.TimeoutExpired, OSError):
        if (parsed := _run(workspace, "bash", "-n", "-O", "extglob", "-c", check)).returncode:
            error = parsed.stderr.partition("\n")[0].removeprefix("bash: -c: ")
            raise CannotStart(f"{error[:300]}. Correct `check`")
        if "||" in check:  # it may expect a command to be missing
            return
        for number, (words, is_certain) in enumerate(_commands(check)):
            if not _vet_command(words, is_certain, None if number else task, workspace):
                return


def _commands(check: str) -> Iterator[tuple[list[str], bool]]:
    """Yield the plain commands at the start, each with whether the check is meant to run it in any case."""
    commands: list[tuple[list[str], bool]] = []
    words: list[str] = []
    check, at, is_first = check.strip(), 0, True
    while token := _TOKEN.match(check, at):
        at = token.end()
        if token["word"]:
            words += shlex.split(token["word"])
        elif joint := token["joint"]:
            commands.append((words, is_first))
            words, is_first = [], joint in ";\n"
            if is_first:
                yield from commands
                commands = []
    # In `test -f x && foo; bar`, foo may not be needed. At the end of the check, it is.
    yield from ((one, first or at == len(check)) for one, first in (*commands, (words, is_first)))


def _vet_command(words: list[str], is_certain: bool, task: str | None, workspace: Path) -> bool:
    """Raise CannotStart if a command lacks its program or module. Return whether the next can be judged.

    `task` is None if an earlier command may have written any file.
    """
    command = list(dropwhile(_ASSIGNMENT.match, words))
    variables = " ".join(words[: len(words) - len(command)])
    if re.search(r"\bPATH\+?=", variables) or not command:
        return not variables
    program = command[0]
    if program in _HARMLESS_BUILTINS:
        return True
    if not re.fullmatch(r"[\w./+-]+", program):
        return False
    kind = _run(workspace, "bash", "-c", 'type -t -- "$0"', program).stdout.strip()
    if not kind and is_certain and not _may_become_program(program, task, workspace):
        where = "does not exist" if "/" in program else "is not on the PATH"
        raise CannotStart(f"`{program}` {where}. Install it with `setup`, or correct `check`")
    if kind != "file":
        return False
    module = _PYTHON.match(" ".join(command))
    if module and is_certain and not re.search(r"\bPYTHON(PATH|HOME|USERBASE)=", variables):
        _vet_module(program, module[1], module[2], task, workspace)
    is_script = not module and ("/" in program or program.startswith(("python", "node")))
    return not is_script and not _PREPARES.search(" ".join([Path(program).name, *command[1:]]))


def _may_become_program(program: str, task: str | None, workspace: Path) -> bool:
    if "/" in program:
        return _is_writable(program, workspace)
    has_place = any(_is_writable(folder, workspace) for folder in os.get_exec_path())
    return has_place and program not in _TOOLS and _may_write(task, program)


def _is_writable(path: str, workspace: Path) -> bool:
    return any((workspace / path).is_relative_to(top) for top in (workspace, "/tmp"))


def _vet_module(python: str, package: str, rest: str, task: str | None, workspace: Path) -> None:
    """Only the outermost package is looked for, which imports nothing."""
    if _run(workspace, python, "-B", "-c", _FIND_MODULE, package).returncode != _NO_MODULE:
        return
    cause = f"`{python}` has no module `{package}`. Install it with `setup`, or correct `check`"
    names = package, f"{package}.py"
    if package in _TOOLS:
        if not any((workspace / name).exists() for name in names):
            raise CannotStart(cause)
        return
    is_expected = any(_may_write(task, part) for part in (package + rest).split(".") if part)
    if not is_expected and not any(any(workspace.rglob(name)) for name in names):
        raise CannotStart(f"{cause}. If the task is to write that module, name it in the goal")


def _may_write(task: str | None, name: str) -> bool:
    words = "[-_ ]".join(map(re.escape, re.split("[-_]", name)))
    return task is None or bool(re.search(rf"\b{words}\b", task, re.I))


def _run(workspace: Path, *command: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command, cwd=workspace, input="", capture_output=True, errors="replace", timeout=_SECONDS
    )
