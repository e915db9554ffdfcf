"""Copies skills between profiles."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Literal

from orchestrator.agent.skills import GENERATED, Skill, skills_in
from orchestrator.bundled import TEMPLATES
from orchestrator.errors import (
    Conflict,
    InvalidFile,
    NotFound,
    TooLarge,
    UsageError,
    command,
    did_you_mean,
)
from orchestrator.files import untrusted
from orchestrator.files.atomic import make_private_folder, write_file
from orchestrator.files.untrusted import make_parents
from orchestrator.knowledge.diff import diff_files
from orchestrator.profiles.capture import paused_and_locked
from orchestrator.runtime import Runtime
from orchestrator.store.profile import Profile
from orchestrator.store.store import Store

MAX_BYTES = 64 * 2**20
MAX_FILES = 5000
CopyOutcome = Literal["copied", "replaced", "unchanged"]


@dataclass
class Content:
    """A skill's files at one moment, so that what is approved is what gets installed."""

    files: dict[str, bytes] = field(default_factory=dict)
    executables: set[str] = field(default_factory=set)
    left_out: list[str] = field(default_factory=list)
    """Links, special files and .env files."""


@dataclass(frozen=True)
class SkillCopy:
    """What copying a skill would do to one profile."""

    profile: Profile
    path: str
    outcome: CopyOutcome
    diff: str = ""


def bundled_skills() -> dict[str, Skill]:
    """Return the skills for vaults, by name. They are kept in the briefing template."""
    return {skill.name: skill for skill in skills_in(TEMPLATES / "briefing")}


def find_skill(profile: Profile, wanted: str) -> Skill:
    """Find a profile's skill by its name, its folder's name, or its path below skills/."""
    skills = skills_in(profile.data_dir)
    found = [skill for skill in skills if skill.path == f"skills/{wanted.strip('/')}"] or [
        skill for skill in skills if wanted in (skill.name, PurePosixPath(skill.path).name)
    ]
    if not found:
        hint = did_you_mean(wanted, [skill.name for skill in skills])
        raise NotFound(
            f"'{profile.name}' has no skill {wanted[:80]!r}",
            fix=f"{hint}See them all: {command(f'-p {profile.name} skills list')}",
        )
    if len(found) > 1:
        paths = ", ".join(skill.path.removeprefix("skills/") for skill in found)
        raise Conflict(f"'{profile.name}' has {len(found)} skills {wanted!r}", fix=f"Name one of: {paths}")
    if found[0].fault:
        raise InvalidFile(found[0].fault, fix="Make it a plain UTF-8 file.")
    return found[0]


def content_of(skill: Skill) -> Content:
    """Read a skill's files, without links, .env files or generated folders. Refuse one over the limits."""

    def wanted(entry: untrusted.Entry) -> bool:
        inside = entry.path.startswith(f"{skill.path}/") and entry.path.rpartition("/")[2] not in GENERATED
        return inside or f"{skill.path}/".startswith(f"{entry.path}/")

    content, bytes_left = Content(), MAX_BYTES
    for entry in untrusted.walk(skill.root, wanted):
        path = entry.path.removeprefix(f"{skill.path}/")
        if entry.is_file and PurePosixPath(path).name != ".env":
            with entry.open() as file:
                content.files[path] = file.read(bytes_left + 1)
            bytes_left -= len(content.files[path])
            if entry.stat.st_mode & 0o100:
                content.executables.add(path)
        elif not entry.is_dir:
            content.left_out.append(path)
        if bytes_left < 0 or len(content.files) > MAX_FILES:
            raise TooLarge(
                f"{skill.root / skill.path} passes the limit of {MAX_BYTES >> 20} MiB or {MAX_FILES:,} files",
                fix="Move its data elsewhere.",
            )
    return content


def plan_copy(skill: Skill, content: Content, profile: Profile) -> SkillCopy:
    """Work out where a copy of the skill goes in a profile, and what it changes there."""
    if skill.root == profile.data_dir:
        raise UsageError(f"'{profile.name}' is both the source and a target", fix="Drop it from --to.")
    if theirs := _counterpart(skill, profile):
        old = content_of(theirs)
        files = old.files | dict.fromkeys(old.left_out, b"(a link, a special file or a .env file)")
        diff = diff_files(files, content.files)
        return SkillCopy(profile, theirs.path, "replaced" if diff else "unchanged", diff)
    if os.path.lexists(target := profile.data_dir / skill.path):
        raise Conflict(f"{target} is in the way, and is not a skill", fix="Rename or remove it.")
    return SkillCopy(profile, skill.path, "copied")


def install_bundled(store: Store, runtime: Runtime, profile: Profile) -> None:
    """Install the bundled skills, except where the profile has a skill of that name."""
    missing = [
        skill
        for skill in bundled_skills().values()
        if not _counterpart(skill, profile) and not os.path.lexists(profile.data_dir / skill.path)
    ]
    install(store, runtime, profile, {skill.path: content_of(skill) for skill in missing})


def install(store: Store, runtime: Runtime, profile: Profile, skills: Mapping[str, Content]) -> None:
    """Write each skill to its path in the data directory, replacing what is there, as one change.

    A running agent is paused while the folders are moved into place.
    """
    if not skills:
        return
    with store.staging() as staging:
        drafts = {path: staging / str(index) for index, path in enumerate(skills)}
        for path, content in skills.items():
            for name, raw in content.files.items():
                make_private_folder((drafts[path] / name).parent)
                write_file(drafts[path] / name, raw, 0o700 if name in content.executables else 0o600)
        with paused_and_locked(store, runtime, profile):
            arrivals = [(draft, make_parents(profile.data_dir, path)) for path, draft in drafts.items()]
            old = [
                (target, draft.with_suffix(".old")) for draft, target in arrivals if os.path.lexists(target)
            ]
            store.move([*old, *arrivals])


def _counterpart(skill: Skill, profile: Profile) -> Skill | None:
    """Return the skill that a copy would replace: the one at its path, or else one of its name."""
    theirs = skills_in(profile.data_dir)
    matches = [one for one in theirs if one.path == skill.path] or [
        one for one in theirs if one.name == skill.name
    ]
    return matches[0] if matches else None
