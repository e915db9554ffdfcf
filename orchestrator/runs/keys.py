"""The keys of a task as front ends offer them, and how typed text becomes their values."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from orchestrator.runs.spec import Offer, Options, Task

Kind = Literal["text", "number", "switch", "list"]
_KINDS: dict[object, Kind] = {tuple: "list", bool: "switch", int: "number"}


@dataclass(frozen=True)
class Key:
    name: str
    description: str
    kind: Kind
    offer: Offer

    @property
    def flag(self) -> str | None:
        return f"--{self.name.replace('_', '-')}" if self.offer.flag is True else self.offer.flag or None

    @property
    def is_shared(self) -> bool:
        """Whether it can be set once for all of a run's tasks."""
        return self.name in Options.model_fields

    def value_of(self, *typed: str) -> object:
        """Return what a task file would hold for the typed text. A list takes one text for each entry."""
        if self.kind == "list":
            return " ".join(typed).replace(",", " ").split() if self.offer.has_commas else list(typed)
        text = "\n".join(typed)
        if self.kind == "switch":
            return {"yes": True, "no": False}.get(text, text)
        return int(text) if self.kind == "number" and text.isdecimal() and len(text) < 20 else text


def _key(name: str, field: FieldInfo) -> Key:
    offer = next((one for one in field.metadata if isinstance(one, Offer)), Offer())
    kinds = [_KINDS[one] for one in _types_in(field.annotation) if one in _KINDS]
    return Key(name, field.description or "", kinds[0] if kinds else "text", offer)


def _types_in(annotation: Any) -> Iterator[object]:
    if isinstance(origin := get_origin(annotation) or annotation, type):
        yield origin
    for inner in get_args(annotation):
        yield from _types_in(inner)


KEYS = sorted((_key(*field) for field in Task.model_fields.items()), key=lambda key: key.is_shared)
"""A task's own keys first, and then those that tasks may share."""
