"""Finds the skills that the agent will skip, misread or confuse, and those that are only stubs."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations, pairwise
from pathlib import PurePosixPath

from orchestrator.agent.skills import FILE, Skill
from orchestrator.finding import Finding

# The limits of the agent's list of skills.
_MAX_NAME = 64
_LISTED_CHARACTERS = 4000
_ALIKE = 0.7
_STUB_CHARACTERS = 200
_TRIGGER = re.compile(r"\b(?:when(?:ever)?|trigger|use (?:this|for|if))\b|触发|何时|适用|场景", re.I)
_STRUCTURE = re.compile(r"^ *(?:##+ |[-*] |\d+[.)] |```)", re.M)
# Chinese and Japanese put no spaces between words, so each such character counts as one.
_WORD = re.compile(r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+")


def audit(skills: Sequence[Skill]) -> Iterator[Finding]:
    """Yield a warning for each problem among one profile's skills."""
    stubs = []
    for skill in skills:
        file = skill.root / skill.path / FILE
        if fault := _reading_fault(skill) or _field_fault(skill):
            what, fix = fault
            yield Finding("warning", "skills.front-matter", f"{skill.path}: {what}", f"{fix} in {file}")
        elif _is_stub(skill):
            stubs.append(skill.path)
    if stubs:
        what = f"these skills have no instructions, or no trigger and no steps: {', '.join(stubs)}"
        fix = f"In each {FILE}, start the description with 'Use when', and list the steps."
        yield Finding("warning", "skills.sections", what, fix)
    yield from _duplicates(skills)
    yield from _for_other_systems(skills)


def _reading_fault(skill: Skill) -> tuple[str, str] | None:
    """Say why the agent does not get the front matter that was meant, and what to do."""
    front_matter = skill.front_matter
    if skill.fault or skill.is_utf16:
        return skill.fault or "the agent cannot read UTF-16", "Save plain UTF-8 text"
    if not front_matter.length:
        return (
            "the agent finds no front matter, so its prompt does not say what the skill is for",
            "Put a name and a description between two --- lines, from line 1 and above the instructions,",
        )
    if front_matter.length > _LISTED_CHARACTERS:
        what = f"the agent's list of skills ignores front matter of over {_LISTED_CHARACTERS:,} characters"
        return what, "Shorten it"
    # Plain lines survive broken YAML, such as a description with a colon in it. Lists and tables do not.
    is_nested = re.search(r"^[ \t]+\S|^- |^[\w-]+: *[\[{|>\"']", skill.text[: front_matter.length], re.M)
    if is_nested and not front_matter.is_yaml:
        what = "its front matter is not valid YAML, so the agent takes each line as plain text"
        return what, "Correct it, and quote any value that holds a colon,"
    return None


def _field_fault(skill: Skill) -> tuple[str, str] | None:
    fields = skill.front_matter.fields
    name, description = fields.get("name", skill.name), fields.get("description")
    if not isinstance(name, str) or not name:
        return "its name is not text, so the agent cannot list it", "Put the name in quotes"
    if len(name) > _MAX_NAME:
        return f"the agent cuts its name to {_MAX_NAME} characters, and cannot load it by that", "Shorten it"
    if not description:
        return "it has no description, so the agent's prompt does not say what it is for", "Add one"
    if not isinstance(description, str):
        return "its description is not text", "Put the description in quotes"
    return None


def _is_stub(skill: Skill) -> bool:
    """Return whether a skill gives no real instructions. No particular heading is required."""
    is_bare = len(skill.body) < _STUB_CHARACTERS and not _STRUCTURE.search(skill.body)
    return not skill.body or (is_bare and not _TRIGGER.search(skill.text))


def _duplicates(skills: Sequence[Skill]) -> Iterator[Finding]:
    """Warn of skills that are nearly the same, or share a name, which the agent refuses to load."""
    answering_to = defaultdict(list)
    for skill in skills:
        for name in {skill.name, PurePosixPath(skill.path).name}:
            answering_to[name].append(skill.path)
    for name in dict.fromkeys(skill.name for skill in skills):
        if len(paths := answering_to[name]) > 1:
            what = f"{' and '.join(paths)} have one name, so the agent refuses to load {name!r}"
            yield Finding("warning", "skills.duplicate", what, "Keep one, or rename one and its folder.")
    marks = [(skill, _phrases(skill.body)) for skill in skills]
    for (skill, phrases), (other, others) in combinations(marks, 2):
        if skill.name != other.name and _are_alike(phrases, others):
            what = f"{skill.path} and {other.path} are nearly the same"
            yield Finding("warning", "skills.duplicate", what, "Merge them into one.")


def _for_other_systems(skills: Sequence[Skill]) -> Iterator[Finding]:
    """Warn of the skills that do not run on Linux. It is one finding, since a Mac's agent has many."""
    if hidden := [skill.name for skill in skills if not _runs_on_linux(skill)]:
        what = f"the agent hides the skills whose platforms lack the container's linux: {', '.join(hidden)}"
        fix = "Add linux to the list `platforms` of those that work there, and the rest to skills.disabled."
        yield Finding("warning", "skills.platform", what, fix)


def _runs_on_linux(skill: Skill) -> bool:
    platforms = skill.front_matter.fields.get("platforms") or "linux"
    listed = platforms if isinstance(platforms, list) else [platforms]
    return any(isinstance(one, str) and "linux".startswith(one.strip().lower()) for one in listed)


def _phrases(body: str) -> set[tuple[str, str]]:
    """Return the text's pairs of words. Headings are left out, since many skills have the same ones."""
    words = _WORD.findall(re.sub(r"(?m)^#+ .*", "", body).lower())
    return set(pairwise(words))


def _are_alike(one: set[tuple[str, str]], other: set[tuple[str, str]]) -> bool:
    return bool(one) and 2 * len(one & other) >= _ALIKE * (len(one) + len(other))
