"""Shell completion. The shell's part is one call back to the command, so it never goes out of date."""

import sys
from collections.abc import Iterable
from typing import Annotated, Any, Literal

from typer import Argument

from orchestrator.cli.catalog import COMMANDS
from orchestrator.cli.parser import build
from orchestrator.errors import command
from orchestrator.profiles.store import Store

# With no candidate, each shell falls back on file names.
_SCRIPTS = {
    "bash": """_hermesctl() {
  COMPREPLY=($(PROGRAM __complete "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null))
}
complete -o default -F _hermesctl PROGRAM""",
    "zsh": """_hermesctl() {
  compadd -- ${(f)"$(PROGRAM __complete "${(@)words[2,CURRENT]}" 2>/dev/null)"} || _files
}
compdef _hermesctl PROGRAM""",
}
_PROFILE_PARAMETERS = ("name", "names", "profile", "clone_from", "coder", "reviewer", "source", "targets")


def completion(shell: Annotated[Literal["bash", "zsh"], Argument(help="Your shell.")]) -> None:
    """For bash, add this to ~/.bashrc: eval "$(hermesctl completion bash)"."""
    print(_SCRIPTS[shell].replace("PROGRAM", command("")))


def complete(words: list[str]) -> None:
    """The last word is the one being typed."""
    *before, typed = words or [""]
    sys.stdout.writelines(
        f"{word}\n" for word in sorted(set(_candidates(before, typed))) if word.startswith(typed)
    )


def _candidates(before: list[str], typed: str) -> Iterable[str]:
    if before[-1:] in (["-p"], ["--profile"]):
        return Store().names()
    if before[:1] in (["-p"], ["--profile"]):
        before = before[2:]
    name = next((name for length in (2, 1) if (name := " ".join(before[:length])) in COMMANDS), None)
    if name is None:
        paths = (known.split() for known in COMMANDS)
        return [path[len(before)] for path in paths if path[: len(before)] == before]
    parameters = [parameter for parameter in build(name).params if not parameter.hidden]
    options = {spelling: one for one in parameters for spelling in one.opts if spelling.startswith("-")}
    if typed.startswith("-"):
        return options
    wanted = _next_parameter(parameters, options, before[len(name.split()) :])
    is_new = (name, wanted) == ("profile create", "name")
    return Store().names() if wanted in _PROFILE_PARAMETERS and not is_new else ()


def _next_parameter(parameters: list[Any], options: dict[str, Any], words: list[str]) -> str | None:
    arguments = [parameter for parameter in parameters if parameter not in options.values()]
    awaiting = None
    for word in words:
        if awaiting is None and word in options:
            awaiting = None if options[word].is_flag else options[word]
        elif awaiting is not None:
            awaiting = None
        elif arguments and arguments[0].nargs != -1:
            del arguments[0]
    return next((str(parameter.name) for parameter in (awaiting, *arguments) if parameter is not None), None)
