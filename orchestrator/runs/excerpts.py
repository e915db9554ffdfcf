"""Reads a log in excerpts, backwards from its end or forwards as it grows.

An excerpt ends between lines, or in a very long line between words, so that a secret is masked whole.
"""

import os
from dataclasses import dataclass
from pathlib import Path

from orchestrator.runs.diffs import Mask

EXCERPT_BYTES = 48 * 1024


@dataclass(frozen=True)
class Excerpt:
    """The text between two offsets of a log."""

    text: str = ""
    start: int = 0
    end: int = 0
    size: int = 0
    """Of the whole log."""


def excerpt_before(path: Path, end: int | None, mask: Mask) -> Excerpt:
    """Return up to EXCERPT_BYTES of a log before a byte offset, by default its end, with secrets masked."""
    size = _size(path)
    end = size if end is None else min(end, size)
    raw = _read(path, start := max(0, end - EXCERPT_BYTES), end)
    cut = (raw.find(b"\n", 0, -1) + 1 or raw.find(b" ", 0, -1) + 1) if start else 0
    return Excerpt(mask(raw[cut:].decode(errors="replace")), start + cut, end, size)


def excerpt_after(path: Path, start: int, mask: Mask) -> Excerpt:
    """Return up to EXCERPT_BYTES of a log after a byte offset, with secrets masked.

    It is cut between lines or words, so that a secret is masked whole.
    """
    size = _size(path)
    start = min(start, size)
    raw = _read(path, start, end := min(size, start + EXCERPT_BYTES))
    cut = (raw.rfind(b"\n") + 1 or raw.rfind(b" ") + 1 or len(raw)) if end < size else len(raw)
    return Excerpt(mask(raw[:cut].decode(errors="replace")), start, start + cut, size)


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _read(path: Path, start: int, end: int) -> bytes:
    if start == end:
        return b""
    with path.open("rb") as file:
        return os.pread(file.fileno(), end - start, start)
