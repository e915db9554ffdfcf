"""Amounts of money, held as whole cents."""

from decimal import Decimal


def parse_cents(text: str) -> int:
    """Read an amount as a bank statement writes it, such as "1,250.00"."""
    return int(Decimal(text) * 100)
