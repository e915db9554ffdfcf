"""Finds skills where the agent finds them, and reads them as it does."""

import json
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import yaml

from orchestrator.errors import (
    HermesError,
)
from orchestrator.files import untrusted
from orchestrator.files.text import decode

FILE = "SKILL.md"
GENERATED = (".git", ".venv", "venv", "node_modules", "__pycache__")
_NOT_SEARCHED = (
    *GENERATED, ".github", ".hub", ".archive", "site-packages", ".tox", ".nox",
    ".pytest_cache", ".mypy_cache", ".ruff_cache",
)  # fmt: skip
_SUPPORT = ("references", "templates", "assets", "scripts")
# Unlike a note's, the closing line needs its line break.
_FRONT_MATTER = re.compile(r"---(.*?)\n---\s*\n", re.S)
_MAX_FRONT_MATTER = 64 * 1024


class FrontMatter(NamedTuple):
    """The fields between the two --- lines that open a SKILL.md."""

    fields: dict[Any, Any]
    length: int = 0
    """In characters, with both --- lines."""
    is_yaml: bool = True


@dataclass(frozen=True)
class Skill:
    """A folder with a SKILL.md, and that file's text."""

    root: Path
    """A data directory or a template."""
    path: str
    """Its folder below `root`, such as skills/research/llm-wiki."""
    text: str
    fault: str = ""
    """Why its SKILL.md could not be read."""
    is_utf16: bool = False
    """Whether its SKILL.md is in UTF-16, which hermesctl can read and the agent cannot."""

    @cached_property
    def front_matter(self) -> FrontMatter:
        return read_front_matter(self.text)

    @property
    def name(self) -> str:
        name = self.front_matter.fields.get("name")
        return name if name and isinstance(name, str) else PurePosixPath(self.path).name

    @property
    def body(self) -> str:
        return self.text[self.front_matter.length :].strip()


def read_front_matter(text: str) -> FrontMatter:
    """Read a skill's front matter as the agent does: as YAML, or failing that, as `key: text` lines."""
    if not (found := _FRONT_MATTER.match(text, endpos=_MAX_FRONT_MATTER)):
        return FrontMatter({})
    try:
        loaded = yaml.safe_load(found[1])
    except (yaml.YAMLError, ValueError, RecursionError):
        pairs = re.findall(r"(?m)^([^:\n]*):(.*)", found[1])
        return FrontMatter({key.strip(): value.strip() for key, value in pairs}, found.end(), is_yaml=False)
    return FrontMatter(loaded if isinstance(loaded, dict) else {}, found.end())


def skills_in(root: Path) -> list[Skill]:
    """List the skills that the agent would find in a data directory or a template."""

    def searched(entry: untrusted.Entry) -> bool:
        return entry.path.partition("/")[0] == "skills" and entry.path.rpartition("/")[2] not in _NOT_SEARCHED

    paths = [PurePosixPath(entry.path) for entry in untrusted.walk(root, searched)]
    folders = {path.parent for path in paths if path.name == FILE and len(path.parts) > 2}
    return [
        _load(root, str(folder))
        for folder in sorted(folders)
        if not any(step.name in _SUPPORT and step.parent in folders for step in (folder, *folder.parents))
    ]


def _load(root: Path, path: str) -> Skill:
    try:
        raw = untrusted.read_bytes(root, f"{path}/{FILE}") or b""
        is_utf16 = not json.detect_encoding(raw).startswith("utf-8")
        return Skill(root, path, decode(raw, root / path / FILE), is_utf16=is_utf16)
    except HermesError as error:
        return Skill(root, path, "", error.what)
