"""The one shape that every refusal and failure takes: what failed, the detail, what to do."""

import os
import sys
from collections.abc import Iterable


class HermesError(Exception):
    """A failure that the user can act on. It never holds a secret."""

    def __init__(self, what: str, detail: str = "", fix: str = "") -> None:
        super().__init__(what, detail, fix)
        self.what = what
        self.detail = detail
        self.fix = fix

    def __str__(self) -> str:
        rest = [*self.detail.splitlines(), *self.fix.splitlines()]
        return "\n".join([self.what, *(f"  {line}" for line in rest)])

    def within(self, context: str) -> "HermesError":
        """The same failure, told as the reason why something larger could not happen."""
        return type(self)(f"{context}: {self.what}", self.detail, self.fix)


class UsageError(HermesError):
    """The request itself is malformed, whatever the state of the machine."""


def command(arguments: str) -> str:
    """A command line for a hint, under the name that the user typed."""
    typed = os.path.basename(sys.argv[0]) if sys.argv else ""  # noqa: PTH119 - pathlib is slow to import
    return f"{'hermes' if typed == 'hermes' else 'hermesctl'} {arguments}".rstrip()


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence that ends in a space, or nothing when no choice is close."""
    from difflib import get_close_matches

    close = get_close_matches(word.lower(), list(choices), n=1)
    return f"Did you mean '{close[0]}'? " if close else ""
