"""Sharing a skill: a copy, which the two profiles then change apart."""

import os
from dataclasses import dataclass

from orchestrator.errors import HermesError, UsageError
from orchestrator.fleet import lifecycle
from orchestrator.fleet.roles import is_live_gateway
from orchestrator.knowledge import skills
from orchestrator.knowledge.differences import differences
from orchestrator.knowledge.skills import Content, Skill
from orchestrator.profiles.profile import Profile
from orchestrator.profiles.store import Store


@dataclass(frozen=True)
class Offer:
    """What a copy would do to one profile."""

    profile: Profile
    path: str
    content: Content
    is_new: bool
    difference: str

    @property
    def outcome(self) -> str:
        return "copied" if self.is_new else "replaced" if self.difference else "unchanged"


def offer(skill: Skill, content: Content, profile: Profile) -> Offer:
    if skill.root == profile.data_dir:
        raise UsageError(f"'{profile.name}' is both the source and a target", fix="Drop it from --to.")
    if theirs := skills.counterpart(skill, profile):
        old = skills.content_of(theirs)
        files = old.files | dict.fromkeys(old.left_out, b"(a link, a special file or a .env file)")
        return Offer(profile, theirs.path, content, False, differences(files, content.files))
    if os.path.lexists(profile.data_dir / skill.path):
        raise HermesError(
            f"{profile.data_dir / skill.path} is in the way, and is not a skill", fix="Rename or remove it."
        )
    return Offer(profile, skill.path, content, True, "")


def accept(store: Store, offered: Offer) -> None:
    if offered.outcome != "unchanged":
        skills.install(store, offered.profile, {offered.path: offered.content})


def reload_skills(store: Store, profile: Profile) -> bool:
    """A gateway lists its skills once, so a running one is started anew. False if there is none."""
    if not is_live_gateway(store.container(profile)):
        return False
    lifecycle.up(store, profile.name, restart=True)
    return True
