"""Makes typer commands of the catalog. Typer does the parsing, the help and the completion."""

import inspect
import re
from typing import TYPE_CHECKING, Any

import typer
from typer.core import TyperCommand, TyperGroup

from orchestrator.cli.catalog import COMMANDS, GOALS, GROUPS, find_command, listed_below
from orchestrator.cli.dispatch import HELP, call_command, load
from orchestrator.errors import UsageError, command, did_you_mean

if TYPE_CHECKING:
    from orchestrator.app import App

# What pydantic adds to typer's complaints, and stray arguments, since one may be a key.
_UNSAID = re.compile(r"Value error, |Input (?=should)|, unable to parse .*|(?<=extra argument)\(s\).*", re.S)
# \b keeps typer from wrapping a paragraph.
_OPENING = """\b
Hand a task to a throw-away subagent, and land its work:
  {hermes} run "Fix the date parser" --check "make test"
  {hermes} runs diff
  {hermes} runs apply last

\b
Run Hermes Agent profiles side by side, each in a container of its own:
  {hermes} profile create coder --model MODEL --api-key-stdin
  {hermes} up coder
  {hermes} -p coder chat

A subagent uses a profile's model and key, so create a profile first."""
_EPILOG = """\b
Any other command goes to the agent in the profile's container:
  {hermes} -p coder --help
So does whatever follows `agent`, also where we have a command of that name:
  {hermes} -p coder agent doctor"""


class CatalogGroup(TyperGroup):
    """The commands whose names start with `path`, such as "profile". With no path, all of them."""

    def __init__(self, path: str = "") -> None:
        super().__init__(
            name=path,
            help=GROUPS.get(path) if path else _OPENING.format(hermes=command("")),
            epilog=None if path else _EPILOG.format(hermes=command("")),
            options_metavar="" if path else "[-p PROFILE]",
            context_settings={"help_option_names": HELP, "max_content_width": 110},
            rich_markup_mode=None,
            suggest_commands=False,
        )

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        name = f"{self.name} {cmd_name}".strip()
        if name in COMMANDS:
            return build_command(name)
        return CatalogGroup(name) if listed_below(name) else None

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        """List the catalog's summaries. Typer would load every command to ask for its own."""
        sections = {"Commands": listed_below(self.name)} if self.name else _by_goal()
        width = max(len(name) for rows in sections.values() for name in rows)
        for heading, rows in sections.items():
            with formatter.section(heading):
                formatter.write_dl([(name.ljust(width), summary) for name, summary in rows.items()])


def _by_goal() -> dict[str, dict[str, str]]:
    summaries = GROUPS | {name: known.summary for name, known in COMMANDS.items()}
    return {goal: {name: summaries[name] for name in names} for goal, names in GOALS.items()}


def build_command(name: str) -> TyperCommand:
    """Make a typer command of a function in the catalog. Its first parameter, the app, is passed in."""
    function = load(COMMANDS[name].function)

    def call(typer_context: typer.Context, **options: Any) -> int:
        profile, app = typer_context.obj
        if "profile" in options:
            options["profile"] = options["profile"] or profile
        return call_command(COMMANDS[name].function, options, app)

    _, *parameters = inspect.signature(function).parameters.values()
    first = inspect.Parameter(
        "typer_context", inspect.Parameter.POSITIONAL_OR_KEYWORD, annotation=typer.Context
    )
    vars(call)["__signature__"] = inspect.Signature([first, *parameters])
    call.__annotations__ = {one.name: one.annotation for one in (first, *parameters)}
    typer_app = typer.Typer(add_completion=False, rich_markup_mode=None)
    text = f"{COMMANDS[name].summary}\n\n{inspect.getdoc(function) or ''}".strip()
    typer_app.command(name.split()[-1], help=text)(call)
    built = typer.main.get_command(typer_app)
    assert isinstance(built, TyperCommand)
    return built


def run_command(words: list[str], profile: str | None, app: "App | None") -> int:
    """Parse a command line of ours, and run it. Return its exit code."""
    name = find_command(words) or words[0]
    if name in GROUPS and len(words) == 1:
        words = [name, "--help"]
    elif name in GROUPS and words[1] not in HELP:
        known = listed_below(name)
        fix = f"{did_you_mean(words[1], known)}Choose from {', '.join(known)}."
        raise UsageError(f"`{name}` has no command {words[1][:80]!r}", fix=fix)
    root = CatalogGroup()
    try:
        with root.make_context(command(""), words, obj=(profile, app)) as context:
            return int(root.invoke(context))
    except typer.Exit:
        return 0  # it has printed the help
    except typer.TyperException as error:
        what = _UNSAID.sub("", error.format_message()).rstrip(".")
        raise UsageError(what[0].lower() + what[1:], fix=f"See: {command(f'{name} --help')}") from None
