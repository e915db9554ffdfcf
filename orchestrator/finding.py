"""One thing that `doctor` reports."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    level: Literal["ok", "warning", "error"]
    check: str
    """A stable name for programs, such as "memory.size"."""
    what: str
    fix: str = ""
