"""Two things measured in turns, and their ratio."""

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Comparison:
    work: str
    peer_name: str
    ours: Sequence[float]
    peer: Sequence[float]
    target: float | None
    """The highest ratio that is good enough."""
    unit: str = "s"
    by_difference: bool = False

    @property
    def value(self) -> float:
        return self._relate(statistics.median(self.ours), statistics.median(self.peer))

    @property
    def holds(self) -> bool:
        return self.target is None or self.value <= self.target

    def row(self) -> tuple[str, ...]:
        """The spread is the lowest and the highest of the rounds."""
        rounds = [self._relate(*pair) for pair in zip(self.ours, self.peer, strict=True)]
        shown = "{:+.2f} s".format if self.by_difference else "{:.2f}x".format
        return (
            self.work,
            f"{statistics.median(self.ours):.2f} {self.unit}",
            f"{self.peer_name}: {statistics.median(self.peer):.2f} {self.unit}",
            shown(self.value),
            f"{shown(min(rounds))} to {shown(max(rounds))}, n={len(rounds)}",
            "" if self.target is None else f"{shown(self.target)}: {'holds' if self.holds else 'MISSED'}",
        )

    def _relate(self, ours: float, peer: float) -> float:
        return ours - peer if self.by_difference else ours / peer


HEADER = ("Work", "Ours", "Peer", "Result", "Spread", "Target")


def in_turns(rounds: int, *contenders: Callable[[], float]) -> list[list[float]]:
    """Each contender's measurements. Who goes first changes from round to round."""
    measured: list[list[float]] = [[] for _ in contenders]
    for number in range(rounds):
        for index in list(range(len(contenders)))[:: -1 if number % 2 else 1]:
            measured[index].append(contenders[index]())
    return measured


def timed(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return time.perf_counter() - began
