"""Colours the lines of a diff by their file's language, and marks the part of a line that changed.

Lines come in masked, since a secret that is split into tokens could not be found. They go out as HTML.
"""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import groupby, pairwise, takewhile
from pathlib import PurePosixPath

from markupsafe import Markup, escape
from pygments.lexer import Lexer
from pygments.lexers import TextLexer, get_lexer_for_filename
from pygments.token import Token, _TokenType
from pygments.util import ClassNotFound

from orchestrator.files.text import visible
from orchestrator.git import Line

_LONGEST_COLOURED = 300
"""Some lexers take quadratic time on a line, and a longer one is seldom written by hand."""
_WORD = re.compile(r"\w+|\W")
_CLASSES = {
    Token.Comment: "comment",
    Token.Keyword: "keyword",
    Token.Operator.Word: "keyword",
    Token.String: "string",
    Token.Number: "constant",
    Token.Name.Builtin: "constant",
    Token.Name.Constant: "constant",
    Token.Name.Attribute: "constant",
    Token.Name.Function: "name",
    Token.Name.Class: "name",
    Token.Name.Decorator: "name",
    Token.Name.Tag: "name",
    Token.Generic.Heading: "name",
    Token.Generic.Subheading: "name",
}
Piece = tuple[str, str]
"""A class in the stylesheet, and the text that has it."""


def highlighted(path: str, lines: Sequence[Line]) -> list[Markup]:
    """Return each line as HTML. Each side of each hunk is lexed whole, so a string may span lines."""
    lexer, texts = _lexer(PurePosixPath(path).name), [visible(line.text) for line in lines]
    pieces = [[("", text)] for text in texts]
    for side in _sides(lines):
        rows = [row for row in side if len(texts[row]) <= _LONGEST_COLOURED]
        for row, lexed in zip(rows, _lexed(lexer, [texts[row] for row in rows]), strict=False):
            if "".join(text for _, text in lexed) == texts[row]:  # a few lexers rewrite their input
                pieces[row] = lexed
    changed = dict(_changed_parts(lines, texts))
    return [_html(one, changed.get(row, range(0))) for row, one in enumerate(pieces)]


@lru_cache(maxsize=1024)
def _lexer(name: str) -> Lexer:
    try:
        lexer: Lexer = get_lexer_for_filename(name, stripnl=False)
    except ClassNotFound:
        lexer = TextLexer(stripnl=False)
    return lexer


def _sides(lines: Sequence[Line]) -> Iterator[list[int]]:
    """Yield the row numbers of each hunk's old side, if it removes a line, and then of its new side."""
    for _, hunk in groupby(range(len(lines)), lambda row: lines[row].kind == "hunk"):
        rows = list(hunk)
        if any(lines[row].kind == "removed" for row in rows):
            yield [row for row in rows if lines[row].kind in ("kept", "removed")]
        yield [row for row in rows if lines[row].kind in ("kept", "added")]


def _lexed(lexer: Lexer, texts: Sequence[str]) -> list[list[Piece]]:
    lines: list[list[Piece]] = [[]]
    for kind, value in lexer.get_tokens("\n".join(texts) + "\n"):
        first, *others = value.split("\n")
        lines[-1].append((_class_of(kind), first))
        lines += [[(_class_of(kind), text)] for text in others]
    return lines


@lru_cache
def _class_of(kind: _TokenType) -> str:
    return _CLASSES.get(kind) or (_class_of(kind.parent) if kind.parent else "")


def _changed_parts(lines: Sequence[Line], texts: Sequence[str]) -> Iterator[tuple[int, range]]:
    """Where lines replace as many others, yield what lies between each pair's common start and end."""
    blocks = [(kind, list(rows)) for kind, rows in groupby(range(len(lines)), lambda row: lines[row].kind)]
    for (first, removed), (second, added) in pairwise(blocks):
        if (first, second) == ("removed", "added") and len(removed) == len(added):
            for rows in zip(removed, added, strict=True):
                both = [texts[row] for row in rows]
                start = _common_start(*both)
                end = _common_start(*(text[start:][::-1] for text in both))
                if 3 * (start + end) >= max(map(len, both)):  # otherwise it is another line altogether
                    yield from ((row, range(start, len(texts[row]) - end)) for row in rows)


def _common_start(one: str, other: str) -> int:
    """Return the length of the whole words with which two texts start alike."""
    pairs = zip(_WORD.findall(one), _WORD.findall(other), strict=False)
    return sum(len(word) for word, _ in takewhile(lambda pair: pair[0] == pair[1], pairs))


def _html(pieces: Sequence[Piece], changed: range) -> Markup:
    html = _spans(pieces, 0, changed.start)
    if changed:
        html += f"<mark>{_spans(pieces, changed.start, changed.stop)}</mark>"
    return Markup(html + _spans(pieces, changed.stop, None))


def _spans(pieces: Sequence[Piece], start: int, end: int | None) -> str:
    """Return the HTML of the characters from `start` to `end`."""
    html, offset = [], 0
    for name, text in pieces:
        if part := text[max(0, start - offset) : None if end is None else max(0, end - offset)]:
            html.append(f'<span class="{name}">{escape(part)}</span>' if name else str(escape(part)))
        offset += len(text)
    return "".join(html)
