"""Leaves out of the agent's requests what is untrue of a subagent, and that no setting turns off.

It uses the agent's interfaces for toolsets and plugins. An agent that lacks one, or words a paragraph in
another way, only keeps a longer prompt.
"""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from images.probes.internals import UnsupportedAgent, internal

_READ_SKILLS = "read-skills"
_UNTRUE = (
    re.compile(r"^You run on .*When the user needs help with Hermes itself.*\n*", re.M),
    re.compile(r"^Active Hermes profile: .*\n*", re.M),
    # The list of skills stays. This is the advice above it, on saving and mending them.
    re.compile(r"^## Skills.*\nBefore replying, scan the skills(?:.+\n)+\n(?=<available_skills>)", re.M),
)


def without_saving_skills(toolsets: list[str]) -> list[str]:
    """Return the toolsets with skills that can only be read, since nothing is written back."""
    with suppress(UnsupportedAgent):
        internal("create_custom_toolset")(_READ_SKILLS, "Read skills", ["skills_list", "skill_view"])
        return [_READ_SKILLS if name == "skills" else name for name in toolsets]
    return toolsets


def drop_other_profiles(tools: list[dict[str, Any]]) -> None:
    """Remove the argument with which the file tools would write to another profile."""
    for tool in tools:
        if tool["function"]["name"] in ("patch", "write_file"):
            tool["function"]["parameters"]["properties"].pop("cross_profile", None)


def about_git(workspace: Path) -> str:
    if (workspace / ".git").exists():
        return f"{workspace} is a git repository. Your changes count whether or not you commit them."
    return f"{workspace} is not a git repository."


def shorten(request: dict[str, Any], **_: object) -> dict[str, Any]:
    """Return a request without the untrue paragraphs, wherever its protocol keeps the system prompt."""
    changed: dict[str, Any] = {
        key: _shortened(request[key]) for key in ("system", "instructions") if key in request
    }
    if (messages := request.get("messages")) and messages[0].get("role") in ("system", "developer"):
        changed["messages"] = [_shortened(messages[0]), *messages[1:]]
    return {"request": request | changed}


def _shortened(part: Any) -> Any:
    if isinstance(part, dict):
        return {key: _shortened(value) for key, value in part.items()}
    if isinstance(part, list):
        return list(map(_shortened, part))
    if isinstance(part, str):
        for paragraph in _UNTRUE:
            part = paragraph.sub("", part, count=1)
    return part
