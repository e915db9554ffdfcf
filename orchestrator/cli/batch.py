"""Commands that work through several names."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from orchestrator.cli.output import report
from orchestrator.errors import HermesError

T = TypeVar("T")


def each(names: Iterable[str], action: Callable[[str], T]) -> Iterator[tuple[str, T]]:
    """One at a time. A failure is reported, and the rest go on."""
    for name in names:
        try:
            result = action(name)
        except HermesError as error:
            report(error)
        else:
            yield name, result
