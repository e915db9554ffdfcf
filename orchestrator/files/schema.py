"""Reads our own TOML and JSON files, and checks them against their models.

Every problem in a file is reported at once, each with its key.
"""

import json
import re
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from orchestrator.errors import HermesError, InvalidFile, Unsupported, did_you_mean
from orchestrator.files.text import MAX_SETTINGS_BYTES, read_text

MAX_PROBLEMS_SHOWN = 50


class Model(BaseModel):
    """The base of a file's model. It is frozen, and refuses unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


M = TypeVar("M", bound=Model)


def table(description: str | None = None) -> Any:
    """Declare a field that is a model of its own. A table that the file leaves out reads as an empty one."""
    return Field({}, validate_default=True, description=description)


def to_seconds(value: object) -> object:
    """Convert text such as "15m" to seconds. Any other type is left for the model to check."""
    units = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}
    return _quantity(value, r"(?:([smhd])(?:ec|econd|in|inute|r|our|ay)?s?)?", units, '90, "15m" or "2h"')


def to_bytes(value: object) -> object:
    """Convert text such as "512m" to bytes. Any other type is left for the model to check."""
    return _quantity(
        value, r"([kmg])?(?:i?b)?", {"": 1, "k": 2**10, "m": 2**20, "g": 2**30}, '"512m" or "2g"'
    )


Seconds = Annotated[int, BeforeValidator(to_seconds)]
Bytes = Annotated[int, BeforeValidator(to_bytes)]
Words = Annotated[
    tuple[str, ...], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
]
"""A list of strings, where one bare string stands for a list of one."""


def read_toml(path: Path, limit: int = MAX_SETTINGS_BYTES) -> dict[str, Any]:
    return parse_toml(read_text(path, limit), path)


def parse_toml(text: str, path: Path) -> dict[str, Any]:
    """Parse TOML. The error names the usual causes, such as curly quotes in pasted text."""
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise InvalidFile(f"{path} is nested too deeply", fix="Flatten it.") from None
    except tomllib.TOMLDecodeError as error:
        hint = 'Use straight quotes ("), not curly ones. ' if any(mark in text for mark in "“”‘’") else ""
        hint += "Type its no-break spaces again as plain ones. " * ("\u00a0" in text)
        if any(sign in str(error) for sign in ("hex value", "Unescaped", "Unicode scalar")):
            hint += "Text with a backslash goes in single quotes, like 'C:\\notes'. "
        raise InvalidFile(f"{path} is not valid TOML", str(error), f"{hint}Correct that line.") from None


def validate(model: type[M], data: Mapping[str, Any], source: Path | str) -> M:
    """Return the data as a model, or raise one error that lists every problem."""
    check_format(model, data, source)
    try:
        return model.model_validate(data)
    except ValidationError as error:
        raise refusal(source, list(explain(model, error))) from None


def load_json(model: type[M], path: Path, fix: str) -> M:
    """Load a JSON file that we wrote. `fix` is the advice for when it is missing or damaged."""
    return validate(model, read_json(path, fix), path)


def read_json(path: Path, fix: str) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (FileNotFoundError, ValueError, TypeError):
        raise InvalidFile(f"{path} is {'damaged' if path.exists() else 'missing'}", fix=fix) from None


def check_format(model: type[Model], data: Mapping[str, Any], source: Path | str) -> None:
    """Refuse data whose `format` is newer than the model's."""
    newest, found = model.model_fields.get("format"), data.get("format")
    if newest and isinstance(found, int) and found > newest.default:
        raise Unsupported(
            f"{source} was written by a newer hermesctl",
            f"It has format {found}; this release reads up to format {newest.default}.",
            "Upgrade hermesctl. The file is untouched.",
        )


def refusal(source: Path | str, problems: list[str]) -> HermesError:
    """Return one error that lists a file's problems."""
    shown = problems[:MAX_PROBLEMS_SHOWN]
    if len(problems) > len(shown):
        shown.append(f"... and {len(problems) - len(shown)} more")
    count, them = ("1 problem", "it") if len(problems) == 1 else (f"{len(problems)} problems", "them")
    return InvalidFile(f"{source} has {count}", "\n".join(shown), f"Correct {them} and try again.")


def explain(model: type[Model], error: ValidationError) -> Iterator[str]:
    """Yield a line for each problem. Values are left out, since one may be a misplaced secret."""
    for problem in error.errors():
        location = problem["loc"]
        key = "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in location)[1:]
        if problem["type"] == "extra_forbidden":
            yield f"{key}: unknown key. {_key_hint(_model_at(model, location[:-1]), str(location[-1]))}"
        elif problem["type"] == "model_type":
            keys = ", ".join(list(_model_at(model, location).model_fields)[:4])
            yield f"{key}: should be a table, with keys such as {keys}"
        elif problem["type"] == "tuple_type":
            yield f"{key}: should be a list, in square brackets"
        elif problem["type"] == "missing":
            yield f"{key}: missing"
        elif (least := problem.get("ctx", {}).get("ge", 0)) >= 2**20:  # only sizes have such a bound
            yield f'{key}: should be at least "{least >> 20}m". A number with no unit counts bytes'
        else:
            message = problem["msg"].removeprefix("Value error, ").replace("Input should", "should")
            yield f"{key}: {message}" if key else message


def _key_hint(model: type[Model], unknown: str) -> str:
    """Name the table that has this key, or else the closest key, or else all of them."""
    known = list(model.model_fields)
    tables = [
        name
        for name, field in model.model_fields.items()
        if any(unknown in inner.model_fields for inner in _models_in(field.annotation))
    ]
    belongs = f"It belongs under {' or '.join(tables)}." if tables else ""
    return (did_you_mean(unknown, known) + belongs).rstrip() or f"Known keys: {', '.join(known)}."


def _model_at(model: type[Model], location: tuple[int | str, ...]) -> type[Model]:
    for part in location:
        if isinstance(part, str) and part in model.model_fields:
            model = next(_models_in(model.model_fields[part].annotation), model)
    return model


def _models_in(annotation: Any) -> Iterator[type[Model]]:
    if isinstance(annotation, type) and issubclass(annotation, Model):
        yield annotation
    for inner in get_args(annotation):
        yield from _models_in(inner)


def _quantity(value: object, pattern: str, units: Mapping[str, int], example: str) -> object:
    if not isinstance(value, str):
        return value
    match = re.fullmatch(rf"(\d+(?:\.\d+)?)\s*{pattern}", value.strip().lower())
    if not match:
        raise ValueError(f"should look like {example}")
    return round(float(match[1]) * units[match[2] or ""])
