"""Shell completion. The shell's part is one call back to the command, so it never goes out of date."""

import shutil
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument

from orchestrator.agent.commands import COMMANDS as AGENT_COMMANDS
from orchestrator.agent.providers import PROVIDERS
from orchestrator.cli.catalog import COMMANDS
from orchestrator.cli.parser import build
from orchestrator.errors import command
from orchestrator.profiles.store import Store
from orchestrator.profiles.templates import template_names
from orchestrator.profiles.trash import trashed
from orchestrator.snapshots.snapshot import SUFFIX
from orchestrator.subagents.journal import runs

# With no candidate, each shell falls back on file names.
_SCRIPTS = {
    "bash": """_hermesctl() {
  COMPREPLY=($(PROGRAM __complete "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null))
}
complete -o default -F _hermesctl NAMES""",
    "zsh": """_hermesctl() {
  compadd -- ${(f)"$(PROGRAM __complete "${(@)words[2,CURRENT]}" 2>/dev/null)"} || _files
}
compdef _hermesctl NAMES""",
}
_PROFILES = (
    "name", "names", "profile", "clone_from", "coder", "reviewer", "targets", "more", "share_memory_with",
)  # fmt: skip
_NEW_NAMES = ("profile create", "profile adopt", "profile import")


def completion(
    shell: Annotated[Literal["bash", "zsh"], Argument(metavar="SHELL", help="bash or zsh.")],
) -> None:
    """For bash, add this to ~/.bashrc: eval "$(hermesctl completion bash)"."""
    program = Path(sys.argv[0]).resolve()
    # Never a `hermes` that is Hermes Agent itself, which has its own completion.
    names = [
        name
        for name in ("hermesctl", "hermes")
        if name == command("") or Path(shutil.which(name) or "").resolve() == program.with_name(name)
    ]
    print(_SCRIPTS[shell].replace("PROGRAM", command("")).replace("NAMES", " ".join(names)))


def complete(words: list[str]) -> None:
    """The last word is the one being typed."""
    *before, typed = words or [""]
    # bash makes three words of --coder=NAME.
    before, typed = [word for word in before if word != "="], typed.removeprefix("=")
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
        paths = (known.split() for known in (*COMMANDS, *AGENT_COMMANDS))
        return [path[len(before)] for path in paths if path[: len(before)] == before and path != before]
    parameters = [parameter for parameter in build(name).params if not parameter.hidden]
    options = {spelling: one for one in parameters for spelling in one.opts if spelling.startswith("-")}
    if typed.startswith("-"):
        return options
    return _values(Store(), name, _next_parameter(parameters, options, before[len(name.split()) :]))


def _values(store: Store, name: str, parameter: str | None) -> Iterable[str]:
    match name, parameter:
        case "profile undelete" | "profile purge", "name":
            return [item.name for item in trashed(store)]
        case _, "name" if name in _NEW_NAMES:
            return ()
        case _ if parameter in _PROFILES or (name, parameter) == ("profile share-skill", "source"):
            return store.names()
        case _, "run_id" | "earlier":
            return ["last", *(run.id for run in runs(store))]
        case _, "reference" | "references":
            return [path.name.removesuffix(SUFFIX) for path in store.snapshots_dir.glob(f"*{SUFFIX}")]
        case _, "provider":
            return PROVIDERS
        case _, "template":
            return template_names()
    return ()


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
