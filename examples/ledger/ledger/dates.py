"""Reporting periods."""

from datetime import date


def quarter(day: date) -> int:
    """The quarter of the year, from 1 to 4."""
    return day.month // 3 + 1
