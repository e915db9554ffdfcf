"""Reads config.yaml with the parser that the agent uses, and edits it with one that keeps comments."""

import io
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from orchestrator.errors import HermesError

Key = tuple[str, ...]
_MAX_NODES = 200_000
_NO_BREAK_SPACE = re.compile(r"^ *(\u00a0[ \u00a0]*[a-z_]+:|[a-z_]+:\u00a0)", re.M)
_MAX_DEPTH_FOR_C = 4000


def parse_config(text: str, path: Path) -> dict[str, Any]:
    # Text copied from a web page. YAML would take the whole line for one value, without a word.
    if "\u00a0" in text and (pasted := _NO_BREAK_SPACE.search(text)):
        line = text.count("\n", 0, pasted.start()) + 1
        raise HermesError(f"{path}, line {line}: a no-break space", fix="Type it again as a plain space.")
    try:
        config = _load(text)
    except yaml.MarkedYAMLError as error:
        raise _broken(path, error) from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise HermesError(f"{path} is not valid YAML", str(error)[:200], "Correct the file.") from None
    if not isinstance(config, dict | None):
        raise HermesError(f"{path}, line 1: expected settings", fix="Write one 'key: value' a line.")
    _check_size(config, path)
    return config or {}


def lookup(config: Any, *key: str) -> Any:
    """The value at a nested key, or None."""
    for part in key:
        config = config.get(part) if isinstance(config, dict) else None
    return config


def edit_config(text: str, changes: Mapping[Key, object], path: Path) -> str:
    """Set each key, or remove it for None."""
    if not changes:
        return text
    from ruamel.yaml import YAML
    from ruamel.yaml.error import MarkedYAMLError
    from ruamel.yaml.scalarstring import DoubleQuotedScalarString

    editor = YAML()
    editor.preserve_quotes = True
    editor.width = 4096
    editor.indent(mapping=2, sequence=4, offset=2)
    try:
        document = editor.load(text)
    except MarkedYAMLError as error:
        raise _broken(path, error) from None
    edited = io.StringIO()
    if document is None:
        document = {}
        edited.writelines(f"{line}\n" for line in text.splitlines() if line.lstrip().startswith("#"))
    for key, value in changes.items():
        if value is None:
            if isinstance(table := lookup(document, *key[:-1]), dict):
                table.pop(key[-1], None)
            continue
        table = document
        for part in key[:-1]:
            if not isinstance(table.get(part), dict):
                table[part] = {}
            table = table[part]
        # The agent reads YAML 1.1, where a bare `off` or `1:30` is not text.
        ambiguous = isinstance(value, str) and yaml.safe_dump(value).startswith(("'", '"'))
        table[key[-1]] = DoubleQuotedScalarString(str(value)) if ambiguous else value
    editor.dump(document, edited)
    return edited.getvalue()


def _load(text: str) -> object:
    """libyaml is ten times as fast, but deep nesting overflows its stack and its errors say less."""
    if yaml.__with_libyaml__ and sum(map(text.count, "[{-?:")) < _MAX_DEPTH_FOR_C:
        with suppress(yaml.YAMLError):
            return yaml.load(text, yaml.CSafeLoader)
    return yaml.safe_load(text)


def _broken(path: Path, error: Any) -> HermesError:
    """The parser's own message quotes the line, which may hold a key; this one does not."""
    cause = str(error.problem).split(" with value ")[0]
    if "'\\t'" in cause:
        cause = "a tab is used for indentation"
    mark = error.problem_mark or error.context_mark
    return HermesError(f"{path}, line {mark.line + 1}: {cause}", fix="Correct that line; indent with spaces.")


def _check_size(config: object, path: Path) -> None:
    """Aliases let a short file stand for an endless one."""
    pending = [config]
    for _ in range(_MAX_NODES):
        if not pending:
            return
        node = pending.pop()
        pending.extend(node.values() if isinstance(node, dict) else node if isinstance(node, list) else ())
    raise HermesError(f"{path} expands to more than {_MAX_NODES} values", fix="Remove the nested aliases.")
