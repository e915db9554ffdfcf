"""`budget`"""

from typing import Annotated

from typer import Option

from orchestrator.cli import options
from orchestrator.cli.output import note, say, say_json, say_table
from orchestrator.cli.usage import bar, warn_of
from orchestrator.errors import UsageError
from orchestrator.profiles.active import choose
from orchestrator.profiles.budget import read_amount
from orchestrator.profiles.store import Store
from orchestrator.relay.limits import set_budget
from orchestrator.relay.usage import standings

_LESS_THAN_A_CALL = 1000
_HELP = "Tokens such as 500k, dollars such as '$2', or off."
ForARun = Annotated[
    str | None, Option(metavar="AMOUNT", help="The most for the whole run: 50000 tokens, or '$2'.")
]


def budget(
    name: options.OptionalName = None,
    daily: Annotated[str | None, Option(metavar="AMOUNT", help=_HELP)] = None,
    monthly: Annotated[str | None, Option(metavar="AMOUNT", help=_HELP)] = None,
    profile: options.Chosen = None,
    as_json: options.AsJson = False,
) -> None:
    """A change counts from the next model call on. What its subagents use counts too."""
    asked = {period: text for period, text in (("daily", daily), ("monthly", monthly)) if text is not None}
    changes = {
        period: None if text.lower() == "off" else amount(f"--{period}", text)
        for period, text in asked.items()
    }
    store = Store()
    chosen = choose(store, name or profile)
    if changes:
        chosen = set_budget(store, chosen.name, changes)
    found = standings(store, chosen)
    if as_json:
        figures = {one.period: {"unit": one.unit, "limit": one.limit, "spent": one.spent} for one in found}
        say_json({"name": chosen.name, "daily": None, "monthly": None} | figures)
    elif found:
        say_table(("BUDGET", "SPENT", ""), ((one.period, one.figures, bar(one.share)) for one in found))
    else:
        say(f"'{chosen.name}' has no budget.")
    warn_of(found)


def amount(option: str, text: str | None) -> int | str | None:
    try:
        limit = None if text is None else read_amount(text)
    except ValueError as error:
        # The shell takes the $2 of "$2.50" for a variable.
        fix = "Put an amount in dollars in single quotes." if (text or ".").startswith(".") else _HELP
        raise UsageError(f"{option} {error}", fix=fix) from None
    if isinstance(limit, int) and limit < _LESS_THAN_A_CALL:
        note(f"warning: {option} {limit} counts tokens, and allows one call. For dollars, write '${limit}'")
    return limit
