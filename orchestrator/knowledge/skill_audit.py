"""Whether a profile's skills are ones that the agent can find, follow and check."""

import re
from collections.abc import Iterator, Sequence
from itertools import combinations, pairwise

from orchestrator.finding import Finding
from orchestrator.knowledge import frontmatter
from orchestrator.knowledge.skills import FILE, Skill

_NAME = re.compile(r"[a-z0-9][a-z0-9._-]{0,63}")
_MAX_DESCRIPTION = 1024
_ALIKE = 0.7
# Each part's usual heading, and the words by which a heading or a label is taken for it.
_PARTS = {
    "a trigger": ("When to use", r"when|trigger|use (?:this|for)|触发|何时|适用|场景"),
    "steps": ("Steps", r"steps?\b|procedure|workflow|instructions|how to (?!verify)|步骤|流程"),
    "pitfalls": (
        "Pitfalls",
        r"pitfall|gotcha|caveat|mistake|troubleshoot|warning|陷阱|注意|常见(?:问题|错误)|坑",
    ),
    "a way to verify": ("Verification", r"verif|validat|check|done when|验证|检查|校验"),
}
_LABEL = re.compile(r"^(?:#{1,6} .*|\*\*[^*\n]+\*\*|[^:：\n]{1,30}[:：])", re.M)
# Chinese and Japanese put no spaces between words, so each such character counts as one.
_WORD = re.compile(r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+")


def audit(skills: Sequence[Skill]) -> Iterator[Finding]:
    for skill in skills:
        file = skill.root / skill.path / FILE
        if fault := skill.fault or _front_matter_fault(skill.text):
            fix = f"Open {file} with a name and a description between two --- lines."
            yield Finding("warning", "skills.front-matter", f"{skill.path}: {fault}", fix)
        elif missing := _missing_parts(skill):
            headings = ", ".join(f"'## {_PARTS[part][0]}'" for part in missing)
            what = f"the skill {skill.name} lacks {', '.join(missing)}"
            yield Finding("warning", "skills.sections", what, f"Add {headings} to {file}")
    marks = [(skill.path, skill.name, _phrases(skill.body)) for skill in skills]
    for (path, name, phrases), (other, other_name, others) in combinations(marks, 2):
        if name == other_name or _are_alike(phrases, others):
            how = "have one name" if name == other_name else "are nearly the same"
            yield Finding("warning", "skills.duplicate", f"{path} and {other} {how}", "Merge them into one.")


def _front_matter_fault(text: str) -> str | None:
    block = frontmatter.split(text)[0]
    if block is None:
        return "it has no front matter"
    if (found := frontmatter.properties(block)) is None:
        return "its front matter is not a valid YAML mapping"
    name, description = found.get("name"), found.get("description")
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        return "its name should be up to 64 lower-case letters, digits, dots, - and _"
    if not isinstance(description, str) or not 0 < len(description.strip()) <= _MAX_DESCRIPTION:
        return f"it needs a description of up to {_MAX_DESCRIPTION:,} characters"
    return None


def _missing_parts(skill: Skill) -> list[str]:
    labels = "\n".join(_LABEL.findall(skill.body))
    present = {part for part, (_, words) in _PARTS.items() if re.search(words, labels, re.I)}
    if re.search(r"\buse (?:this |it )?(?:skill )?(?:when|for|if)\b", skill.text, re.I):
        present.add("a trigger")
    if re.search(r"^ {0,3}1[.)] ", skill.body, re.M):
        present.add("steps")
    return [part for part in _PARTS if part not in present]


def _phrases(body: str) -> set[tuple[str, str]]:
    """Headings are left out, since every well-formed skill has the same ones."""
    words = _WORD.findall(re.sub(r"(?m)^#+ .*", "", body).lower())
    return set(pairwise(words))


def _are_alike(one: set[tuple[str, str]], other: set[tuple[str, str]]) -> bool:
    return bool(one) and 2 * len(one & other) >= _ALIKE * (len(one) + len(other))
