"""Turns the agents' own records into ledger entries, for the calls that did not go through the relay."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from datetime import date, datetime, time
from zoneinfo import ZoneInfo

from orchestrator.agent.sessions import Sessions, SessionUsage, read_sessions
from orchestrator.files.text import escaped
from orchestrator.relay.keyring import prices_file
from orchestrator.relay.ledger import Entry, Spender, Tokens
from orchestrator.relay.periods import Periods
from orchestrator.relay.price_list import load_prices, price_of_calls
from orchestrator.relay.prices import HandPrices
from orchestrator.relay.routing import RELAY_HOST
from orchestrator.relay.standings import ledger_timezone
from orchestrator.store.identity import id_of
from orchestrator.store.profile import Profile
from orchestrator.store.store import Store

_Origin = tuple[str, str, str, float]


class AgentEntry(Entry):
    source = "agent"


def agent_entries(
    store: Store, since: date, relayed: Sequence[Entry], only: Profile | None = None
) -> list[Entry]:
    """Return the calls that the agents have recorded from a day on, without those that the relay counted.

    A session that a clone or a restore copied counts once, for the oldest profile that has it. With `only`,
    other profiles are included only if it has sessions from before it was made, which may be copies.
    """
    zone, prices = ZoneInfo(ledger_timezone()), load_prices(prices_file(store))
    start = datetime.combine(since, time(), zone).timestamp()

    def read(profile: Profile) -> tuple[float, str, Sessions, Periods]:
        sessions = read_sessions(profile.data_dir, start, store.root)
        return _created(profile), id_of(profile), sessions, Periods(profile.data_dir)

    found = (store.limited_to(only.name) if only else store).survey(read)
    if only and any(
        row.first <= created for created, _, sessions, _ in found.values() for row in sessions.rows
    ):
        found = store.survey(read)
    relayed_days = defaultdict(set)
    for entry in relayed:
        if not entry.spender.run:
            relayed_days[entry.spender.owner].add(entry.day)
    originals: dict[_Origin, SessionUsage] = {}
    entries: list[Entry] = []
    for name, (created, owner, sessions, periods) in sorted(found.items(), key=lambda item: item[1][0]):
        for row, times in _without_copies(sessions, originals, created):
            direct = [at for at in times if not periods.was_relayed(row.url, at)]
            days = [str(datetime.fromtimestamp(at, zone).date()) for at in direct]
            # Without a sure address, a row from a day with relayed calls may hold some of them.
            may_be_relayed = not (row.url and sessions.is_by_address) and relayed_days[owner] & {*days}
            if RELAY_HOST not in row.url and not may_be_relayed:
                entries += _by_day(_share(row, len(direct), len(times)), days, Spender(owner, name), prices)
        originals |= {_origin(row): row for row in sessions.rows}
    return [entry for entry in entries if entry.day >= str(since) and (entry.calls or any(entry.tokens))]


def _created(profile: Profile) -> float:
    return profile.config.created.timestamp() if profile.config.created else 0


def _origin(row: SessionUsage) -> _Origin:
    """Return what a row shares with its copies in clones and restored snapshots."""
    return row.session, row.model, row.url, row.first


def _without_copies(
    sessions: Sessions, originals: dict[_Origin, SessionUsage], created: float
) -> Iterator[tuple[SessionUsage, list[float]]]:
    """Yield each row with the times of its calls. A row copied from an older profile has only later calls."""
    for row in sessions.rows:
        times, original = sessions.call_times(row), originals.get(_origin(row))
        if original is None:
            yield row, times
        elif row != original and (own := [at for at in times if at > created]):
            # If the original went on too, the totals at the time of the copy are known only roughly.
            copied = original if original.last <= created else _share(row, len(times) - len(own), len(times))
            yield _minus(row, copied), own


def _by_day(row: SessionUsage, days: list[str], spender: Spender, prices: HandPrices) -> Iterator[Entry]:
    """Spread a row's totals over the days of its calls."""
    done = 0
    for day, count in Counter(days).items():
        part = _minus(_share(row, done + count, len(days)), _share(row, done, len(days)))
        done += count
        tokens = Tokens(*part.tokens)
        dollars = price_of_calls(row.provider, row.url, row.model, tokens, part.calls, prices)
        yield AgentEntry(row.session, day, spender, escaped(row.model), tokens, dollars, False, part.calls)


def _share(row: SessionUsage, part: int, whole: int) -> SessionUsage:
    tokens = tuple(count * part // whole for count in row.tokens)
    return row.model_copy(update={"calls": row.calls * part // whole, "tokens": tokens})


def _minus(row: SessionUsage, other: SessionUsage) -> SessionUsage:
    tokens = Tokens(*row.tokens).minus(Tokens(*other.tokens))
    return row.model_copy(update={"calls": max(row.calls - other.calls, 0), "tokens": tokens})
