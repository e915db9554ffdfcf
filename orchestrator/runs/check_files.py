"""Finds the files by which a patch could make its own check pass: the tests, and what the check names."""

import re
from pathlib import Path, PurePosixPath

from orchestrator.runs.diffs import Patch

_TEST = re.compile(r"(?:^|/)(?:tests?|__tests__)/|(?:^|/)test_[^/]*$|[._](?:test|spec)\.\w+$")
_WORD = re.compile(r"[\w./-]+")
_MAX_NAMED = 100


def changed_check_files(check: str, patch: Path) -> list[str]:
    """Return those that the patch changes. A new test weakens nothing, so it counts only if it is named."""
    words = {str(PurePosixPath(word)) for word in _WORD.findall(check)}
    found = []
    for file in Patch(patch).files:
        path = PurePosixPath(file.old_path or file.path)
        is_named = str(path) in words or (
            path.suffix == ".py" and ".".join(path.with_suffix("").parts) in words
        )
        if is_named or path.name == "conftest.py" or (file.change != "added" and _TEST.search(str(path))):
            found.append(str(path))
    return found[:_MAX_NAMED]
