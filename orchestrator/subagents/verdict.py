"""Reads a reviewer's verdict. Anything unclear is no verdict, and no verdict is not approval."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

FORMAT = """End your answer with one JSON object in this form, and write no other like it:

{"verdict": "approve or reject",
 "findings": [{"file": "path", "line": 1, "problem": "what is wrong", "fix": "what to do"}]}

The coder will see your findings and nothing else of your work, so write each one out in full."""

_WORDS = {
    **dict.fromkeys(("approve", "approved"), True),
    **dict.fromkeys(("reject", "rejected", "request_changes", "changes_requested"), False),
}
_MAX_CANDIDATES = 1000


@dataclass(frozen=True)
class Verdict:
    approves: bool
    findings: tuple[str, ...]


def read_verdict(answer: str) -> Verdict | None:
    found = [verdict for candidate in _objects(answer) if (verdict := _verdict(candidate, answer))]
    # The reviewer may have quoted a patch that holds a verdict of its own.
    return found[-1] if len({verdict.approves for verdict in found}) == 1 else None


def _objects(text: str) -> Iterator[dict[str, Any]]:
    decoder, end = json.JSONDecoder(strict=False), 0
    for start in list(re.finditer(r'\{\s*"', text))[-_MAX_CANDIDATES:]:
        if start.start() >= end:
            try:
                candidate, end = decoder.raw_decode(text, start.start())
            except (ValueError, RecursionError):
                continue
            yield candidate


def _verdict(candidate: dict[str, Any], answer: str) -> Verdict | None:
    approves = _WORDS.get(re.sub(r"[ -]", "_", str(candidate.get("verdict")).strip().lower()))
    if approves is None:
        return None
    listed = candidate.get("findings") or []
    findings = tuple(map(_written_out, listed if isinstance(listed, list) else [listed]))
    return Verdict(approves, findings or (() if approves else (answer,)))


def _written_out(finding: object) -> str:
    if not isinstance(finding, dict):
        return str(finding)
    return "; ".join(f"{key}: {value}" for key, value in finding.items() if value not in (None, ""))
