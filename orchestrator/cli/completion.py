"""Shell completion. The shell's part is one call back to the command, so it never goes out of date."""

import shutil
import sys
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument
from typer._completion_classes import BashComplete

from orchestrator.agent import AGENT_COMMANDS
from orchestrator.app import App
from orchestrator.cli.catalog import COMMANDS
from orchestrator.cli.dispatch import split_profile
from orchestrator.cli.options import profile_names
from orchestrator.cli.parsing import CatalogGroup
from orchestrator.errors import command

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


def completion(
    app: App,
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


def complete(words: list[str]) -> int:
    """Print the candidates for the last word, which is the one being typed."""
    *before, typed = words or [""]
    # bash makes three words of --coder=NAME.
    before, typed = [word for word in before if word != "="], typed.removeprefix("=")
    sys.stdout.writelines(
        f"{word}\n" for word in sorted(set(_candidates(before, typed))) if word.startswith(typed)
    )
    return 0


def print_version() -> int:
    print(f"hermesctl {version('hermesctl')}")
    return 0


def _candidates(before: list[str], typed: str) -> Iterable[str]:
    if before[-1:] in (["-p"], ["--profile"]):
        return profile_names()
    before = split_profile(before, leading_only=True)[1]
    if COMMANDS.keys().isdisjoint((" ".join(before[:1]), " ".join(before[:2]))):
        paths = (known.split() for known in (*COMMANDS, *AGENT_COMMANDS))
        return [path[len(before)] for path in paths if path[: len(before)] == before and path != before]
    return [item.value for item in BashComplete(CatalogGroup(), {}, "", "").get_completions(before, typed)]
