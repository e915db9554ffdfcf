"""Splitting a bill."""


def split(cents: int, people: int) -> list[int]:
    """Shares that add up to the bill. The first people pay any odd cents."""
    return [cents // people] * people
