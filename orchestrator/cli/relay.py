"""The commands `keys`, `budget`, `price`, `usage` and `egress`."""

import math
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from typing import Annotated

from typer import Argument, Option

from orchestrator import relay, units
from orchestrator.app import App
from orchestrator.cli import options
from orchestrator.cli.output import note, say, say_json, say_table, say_there_is_no_profile, successes
from orchestrator.cli.prompts import confirm, read_secrets
from orchestrator.control import add_key, move_keys, remove_keys, revoke_key, set_budgets
from orchestrator.errors import HermesError, UsageError, command
from orchestrator.files.text import escaped
from orchestrator.gateways import blocked_requests, network_settings
from orchestrator.relay import (
    MAX_PRICE,
    AccountAddress,
    Grouping,
    ModelPrice,
    Price,
    Row,
    Standing,
    in_dollars,
    list_prices,
    remove_price,
    set_price,
    standings_of,
)
from orchestrator.runs import report_usage
from orchestrator.store import PRESETS, Profile, choose_profile, for_each_profile

_BAR_WIDTH = 20
_Rate = Annotated[str | None, Option(metavar="DOLLARS", help="For a million tokens.")]
_CacheRate = Annotated[str | None, Option(metavar="DOLLARS", help="By default the same as --input.")]


def add(
    app: App,
    provider: Annotated[
        str, Argument(metavar="PROVIDER", help="openai, anthropic, openrouter, or any name with --base-url.")
    ],
    base_url: Annotated[str | None, Option(metavar="URL", help="Where the key is used.")] = None,
    stdin: Annotated[bool, Option("--stdin", help="Read the key from stdin. A terminal is asked.")] = False,
) -> None:
    """The key is read from stdin, never from an argument.

    Every profile whose model is there uses the relay from its next start. Several keys take turns.
    """
    address = AccountAddress.parse(provider, base_url)
    [secret] = read_secrets("API key")
    added = add_key(app.store, app.runtime, address, secret)
    say(f"The relay has the key {added.id} for {address.base_url}.")
    for profile in added.used_by:
        say(f"'{profile.name}' uses it.{options.restart_hint(profile) if added.is_only_key else ''}")


def list_keys(app: App, as_json: options.AsJson = False) -> None:
    """A key's id is a hash of it."""
    found = relay.list_keys(app.store)
    if as_json:
        say_json([asdict(key) for key in found])
    elif not found:
        note(f"The relay has no key. Add one: {command('keys add PROVIDER')}")
    else:
        say_table(
            ("ID", "PROVIDER", "ADDRESS", "STATE", "USED BY", "ALSO HELD BY"),
            (
                (key.id, key.provider, key.base_url, key.state, *map(", ".join, (key.used_by, key.held_by)))
                for key in found
            ),
        )


def remove(
    app: App,
    key: Annotated[str, Argument(metavar="ID", help="A key's id, or a provider for all of its keys.")],
    yes: options.Yes = False,
) -> None:
    """It counts from the next call on. The key itself stays valid at its provider."""
    removed = remove_keys(app.store, app.runtime, key, partial(confirm, yes=yes))
    say(f"Removed {', '.join(one.id for one in removed)}.")


def move(
    app: App,
    names: options.Names = None,
    everyone: options.Everyone = False,
    profile: options.Chosen = None,
) -> int:
    """The keys of its models leave .env, config.yaml and auth.json. Other secrets stay."""
    failed: list[str] = []
    outcomes = move_keys(app.store, app.runtime, options.selection(names, everyone, profile))
    for name, moved in successes(outcomes, failed):
        if not moved.ids:
            say(f"'{name}' uses the relay already.")
            continue
        ids, urls = ", ".join(moved.ids), ", ".join(moved.base_urls)
        hint = options.restart_hint(moved.profile)
        say(f"Moved {ids} from '{name}' to the relay, for {urls}.{hint}")
        if copies := escaped(", ".join(moved.copies[:10])):
            note(f"warning: its agent can still read a copy in {escaped(moved.profile.data_dir)}: {copies}")
    return int(bool(failed))


def revoke(app: App, name: options.OptionalName = None, profile: options.Chosen = None) -> None:
    """The old key stops working at once. A running profile restarts with a new one."""
    chosen = choose_profile(app.store, name or profile)
    if revoke_key(app.store, app.runtime, chosen):
        say(f"Revoked the virtual key of '{chosen.name}'.")
    else:
        say(f"'{chosen.name}' has no virtual key now. It gets a new one at each start.")


def budget(
    app: App,
    name: options.OptionalName = None,
    daily: Annotated[str | None, Option(metavar="AMOUNT", help=options.AMOUNT_HELP)] = None,
    monthly: Annotated[str | None, Option(metavar="AMOUNT", help=options.AMOUNT_HELP)] = None,
    everyone: options.Everyone = False,
    profile: options.Chosen = None,
    as_json: options.AsJson = False,
) -> int:
    """A change counts from the next model call on. What its subagents use counts too."""
    asked = {period: text for period, text in (("daily", daily), ("monthly", monthly)) if text is not None}
    changes = {
        period: None if text.lower() == "off" else options.amount(f"--{period}", text)
        for period, text in asked.items()
    }
    store, selection = app.store, options.selection([name] if name else [], everyone, profile)

    def apply(chosen: str) -> list[Standing]:
        return standings_of(
            store, set_budgets(app.store, app.runtime, chosen, changes) if changes else store.profile(chosen)
        )

    failed: list[str] = []
    found = list(successes(for_each_profile(selection.resolve(store), apply), failed))
    if as_json and (found or everyone):
        say_json([_budget_json(*one) for one in found] if everyone else _budget_json(*found[0]))
    elif everyone and found:
        rows = ((one, *cells) for one, own in found for cells in _budget_cells(own) or [("none", "", "")])
        say_table(("NAME", "BUDGET", "SPENT", ""), rows)
    elif found and found[0][1]:
        say_table(("BUDGET", "SPENT", ""), _budget_cells(found[0][1]))
    elif found:
        say(f"'{found[0][0]}' has no budget.")
    elif not failed:
        say_there_is_no_profile()
    _warn_if_low(standing for _, own in found for standing in own)
    return int(bool(failed))


def price(
    app: App,
    model: Annotated[
        str | None, Argument(metavar="MODEL", help="By default the profiles' models, and all set by hand.")
    ] = None,
    input: _Rate = None,
    output: _Rate = None,
    cache_read: _CacheRate = None,
    cache_write: _CacheRate = None,
    remove: Annotated[bool, Option("--remove", help="Remove the price that was set by hand.")] = False,
    as_json: options.AsJson = False,
) -> None:
    """A price set by hand wins over the list price, from the next model call on."""
    texts = {"input": input, "output": output, "cache_read": cache_read, "cache_write": cache_write}
    sets = any(text is not None for text in texts.values())
    if sets and remove:
        raise UsageError("--remove goes with no price", fix="Give one or the other.")
    if (sets or remove) and not model:
        raise UsageError("no model was named", fix=f"Name it: {command('price MODEL --input 3 --output 15')}")
    if model and sets:
        set_price(app.store, model, _read_price(texts))
    elif model and remove:
        remove_price(app.store, model)
    found = list_prices(app.store, model)
    if as_json:
        unknown = dict.fromkeys(Price.model_fields)
        say_json([{"model": one.model, **dict(one.price or unknown), "source": one.source} for one in found])
    elif found:
        say_table(
            ("MODEL", "INPUT", "OUTPUT", "CACHE READ", "CACHE WRITE", "SOURCE"), map(_price_cells, found)
        )
    else:
        note(f"No model is in use, and no price is set. To look one up: {command('price MODEL')}")


def usage(
    app: App,
    name: options.NameOrAll = None,
    by: Annotated[
        Grouping | None, Option(metavar="TABLE", help="profile, model, run, day or source; by default all.")
    ] = None,
    days: Annotated[int, Option(min=1, max=36500, metavar="N", help="How far back, today included.")] = 30,
    profile: options.Chosen = None,
    as_json: options.AsJson = False,
) -> None:
    """It adds up the relay's ledger, and what only runs and the agents themselves have recorded."""
    report = report_usage(app.store, name or profile, by, days)
    since, total = report.since, report.total
    if as_json:
        say_json(
            {"since": since, "total": total} | {f"by_{key}": rows for key, rows in report.tables.items()}
        )
    elif total["calls"]:
        for title, rows in report.tables.items():
            if title != "source" or by or len(rows) > 1:
                _say_rows(title, rows)
        calls = units.counted(total["calls"], "call")
        say(f"Since {since}: {_tokens(total)} tokens in {calls}; cost: {_cost(total)}")
        if total["estimated_calls"]:
            say(f"~ has estimates, for calls cut off or still open: {total['estimated_calls']:,}")
    else:
        note(f"No model call has been recorded since {since}.")
    _warn_if_low(report.standings)


def egress_log(
    app: App,
    name: options.OptionalName = None,
    profile: options.Chosen = None,
    as_json: options.AsJson = False,
) -> None:
    """The latest 1,000 refusals, with those of its subagents. The JSON has each; the table has each host."""
    chosen = choose_profile(app.store, name or profile)
    blocked = blocked_requests(app.runtime, chosen)
    if as_json:
        say_json(blocked)
    elif blocked:
        times = Counter(request["host"] for request in blocked)
        last = {request["host"]: request["time"] for request in blocked}
        say_table(("HOST", "TIMES", "LAST"), ((host, times[host], time) for host, time in last.items()))
    elif mode := _unlogged_mode(app, chosen):
        note(f"""'{chosen.name}' has egress = "{mode}". Only an allow-list keeps a log.""")
    else:
        note(f"Nothing has been refused to '{chosen.name}'.")


def egress_presets(app: App, as_json: options.AsJson = False) -> None:
    """A preset's name can stand in an allow-list for its hosts."""
    if as_json:
        say_json(PRESETS)
    else:
        say_table(("PRESET", "HOSTS"), ((name, ", ".join(hosts)) for name, hosts in PRESETS.items()))


def _unlogged_mode(app: App, profile: Profile) -> str | None:
    with suppress(HermesError):  # the log can be read while the settings are broken
        if not (network := network_settings(app.store.settings, profile)).is_allow_list:
            return "internet" if network.is_internet else str(network.egress)
    return None


def _budget_json(name: str, budgets: list[Standing]) -> dict[str, object]:
    found = {one.period: {"unit": one.unit, "limit": one.limit, "spent": one.spent} for one in budgets}
    return {"name": name, "daily": None, "monthly": None, **found}


def _budget_cells(budgets: list[Standing]) -> list[tuple[str, str, str]]:
    return [(one.period, one.figures, _bar(one.share)) for one in budgets]


def _read_price(texts: dict[str, str | None]) -> Price:
    """Parse the options of `price`, keyed by Price's field names. A cache rate defaults to the input's."""
    if texts["input"] is None or texts["output"] is None:
        raise UsageError("a price needs both --input and --output", fix="Give 0 for one that is free.")
    return Price(
        **{kind: _dollars(kind, texts["input"] if text is None else text) for kind, text in texts.items()}
    )


def _dollars(kind: str, text: str) -> float:
    # No leading point: that is what the shell leaves of $2.50.
    if re.fullmatch(r"\$?[0-9]+(\.[0-9]+)?", text) and (amount := float(text.lstrip("$"))) <= MAX_PRICE:
        return amount
    raise UsageError(
        f"--{kind.replace('_', '-')} should be the dollars for a million tokens, from 0 to {MAX_PRICE:,}",
        fix="Write it like 3 or 0.15, without a dollar sign.",
    )


def _price_cells(found: ModelPrice) -> tuple[str, ...]:
    rates = [_rate(dollars) for _, dollars in found.price] if found.price else ["unknown"] * 4
    return found.model, *rates, found.source or ""


def _rate(dollars: float) -> str:
    """Format a price without rounding it to cents."""
    return in_dollars(dollars) if dollars == round(dollars, 2) else f"${dollars:,}"


def _warn_if_low(found: Iterable[Standing]) -> None:
    for standing in found:
        if standing.is_low:
            note(f"warning: {standing}")


def _say_rows(title: str, rows: list[Row]) -> None:
    if not rows:
        return
    most = max(row["total_tokens"] for row in rows) or 1
    say_table(
        (title.upper(), "CALLS", "TOKENS", "CACHED", "COST", "COUNTED BY", ""),
        (
            (
                row["name"],
                f"{row['calls']:,}",
                _tokens(row),
                f"{row['cache_read_tokens']:,}",
                _cost(row),
                ", ".join(row["sources"]),
                _bar(row["total_tokens"] / most),
            )
            for row in rows
        ),
    )
    say()


def _bar(share: float) -> str:
    return ("█" * math.ceil(min(share, 1) * _BAR_WIDTH)).ljust(_BAR_WIDTH, "·")


def _tokens(row: Row) -> str:
    return f"{'~' if row['estimated_calls'] else ''}{row['total_tokens']:,}"


def _cost(row: Row) -> str:
    if row["dollars"] is None:
        return "unknown"
    return in_dollars(row["dollars"]) + " + unknown" * bool(row["unpriced_calls"])
