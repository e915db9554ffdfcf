"""A budget as users write it. It is kept as a number of tokens, or as dollars in the form "$2.50"."""

import re
from decimal import Decimal
from typing import Annotated

from pydantic import BeforeValidator, Field

from orchestrator.files.schema import Model

# A comma counts only between thousands: "$2,50" is not $250.
_NUMBER = r"([1-9]\d{0,2}(?:[,_]\d{3}){1,4}|\d{1,15})(\.\d{1,6})?"
_SCALES = {None: 1, "k": 10**3, "m": 10**6}


def read_amount(value: object) -> int | str:
    text = str(value).strip().lower()
    if match := re.fullmatch(rf"\$ ?{_NUMBER}", text) or re.fullmatch(rf"{_NUMBER} ?(?:\$|usd)", text):
        if dollars := _value(match):
            return f"${dollars.normalize():f}" if dollars != round(dollars, 2) else f"${dollars:.2f}"
    elif (match := re.fullmatch(rf"{_NUMBER} ?([km])?(?: ?tokens)?", text)) and (match[3] or not match[2]):
        tokens = int(_value(match) * _SCALES[match[3]])
        if tokens > 0:
            return tokens
    raise ValueError("should be tokens, such as 50000 or 2m, or dollars, such as '$2' (with the quotes)")


def _value(match: re.Match[str]) -> Decimal:
    return Decimal(re.sub("[,_]", "", match[1]) + (match[2] or ""))


Amount = Annotated[int | str, BeforeValidator(read_amount)]


class Budget(Model):
    daily: Amount | None = Field(None, description='The most for a day: tokens, or dollars such as "$2".')
    monthly: Amount | None = Field(None, description="The most for a calendar month.")

    @property
    def is_set(self) -> bool:
        return bool(self.daily or self.monthly)
