"""Which profiles a request is about, and how an operation goes through several of them."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from orchestrator.errors import HermesError, UsageError
from orchestrator.progress import thread_pool
from orchestrator.store.store import Store, choose_profile

T = TypeVar("T")
_AT_ONCE = 16


@dataclass(frozen=True)
class Selection:
    """The profiles named, or all of them, or else the default one."""

    names: tuple[str, ...] = ()
    everyone: bool = False
    default: str | None = None
    """In place of the active profile, as with `-p NAME`."""

    def resolve(self, store: Store) -> list[str]:
        """Return the names. Every one is known to exist before anything is done to any."""
        if self.names and self.everyone:
            raise UsageError("both names and --all were given", fix="Give one or the other.")
        if self.everyone:
            return store.names()
        if self.names:
            return [store.profile(name).name for name in dict.fromkeys(self.names)]
        return [choose_profile(store, self.default).name]


def for_each_profile(
    names: Iterable[str], action: Callable[[str], T]
) -> Iterator[tuple[str, T | HermesError]]:
    """Yield each name with its result or its failure, one at a time. A failure does not stop the rest."""
    for name in names:
        try:
            yield name, action(name)
        except HermesError as error:
            yield name, error


def for_all_at_once(names: Iterable[str], action: Callable[[str], T]) -> list[tuple[str, T | HermesError]]:
    """Do what `for_each_profile` does in up to _AT_ONCE threads, and return once all have ended."""
    with thread_pool(_AT_ONCE) as pool:
        return list(pool.map(lambda name: next(for_each_profile([name], action)), names))
