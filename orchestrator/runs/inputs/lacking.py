"""Warns of a brief that asks for what its task does not get.

A warning that is often wrong is soon ignored. So a skill or server counts only where the text calls it one,
a path only if it exists here, and a task's `error` is not read at all.
"""

import logging
import os
import re
import shlex
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from orchestrator.agent import layout
from orchestrator.agent.skills import skills_in
from orchestrator.errors import HermesError
from orchestrator.files.text import escaped, expand_user, listed
from orchestrator.runs.inputs.mcp import servers_of
from orchestrator.runs.spec import RunSpec, Task
from orchestrator.store.profile import Profile
from orchestrator.store.store import Store

log = logging.getLogger(__name__)

_HISTORY = re.compile(r"\bgit (?:log|blame|bisect)\b|\b(?:git|commit) history\b", re.I)
_PATH = re.compile(r"(?<![\w/:.~$}>*-])~?(?:/[\w.@+-]*\w){1,40}")
_IN_ANY_CONTAINER = (
    layout.WORKSPACE, layout.DATA, "/bin", "/dev", "/etc", "/lib", "/opt", "/proc", "/run", "/sbin", "/sys",
    "/usr", "/var",
)  # fmt: skip
_MAX_WARNINGS = 10


class _Mention(NamedTuple):
    key: str
    """The task key that would give it."""
    name: str


def warn_of_lacking_inputs(store: Store, spec: RunSpec) -> None:
    """Warn once of each thing that tasks of a resolved spec mention and lack."""

    @cache
    def mentions(profile: str, text: str) -> list[_Mention]:
        return list(_mentions(store.profile(profile), text, on_host=not spec.caller))

    lacking: dict[_Mention, set[str]] = defaultdict(set)
    for task in spec.tasks:
        for text in (spec.context, task.goal, task.context, task.done_when, task.check or ""):
            for mention in mentions(task.profile or "", text):
                if _lacks(spec, task, mention):
                    lacking[mention].add(f"'{task.id}'")
    for (key, name), tasks in list(lacking.items())[:_MAX_WARNINGS]:
        what = {"skills": f"the skill {name}", "mcp": f"the MCP server {name}"}.get(key, name)
        message = f"the brief of {listed(tasks)} mentions {what}, which the subagent does not get."
        log.warning("%s\n  To give it, %s.", escaped(message), escaped(_advice(key, name)))


def _advice(key: str, name: str) -> str:
    value = _folder_of(name) if key == "mounts" else name
    setting = "history = true" if key == "history" else f'{key} = ["{value}"]'
    flag = "--history" if key == "history" else f"--{key.removesuffix('s')} {shlex.quote(value)}"
    return f"set {setting} in the task file, or add {flag} to `run`"


def _mentions(profile: Profile, text: str, *, on_host: bool) -> Iterator[_Mention]:
    if found := _HISTORY.search(text):
        yield _Mention("history", found[0])
    with suppress(HermesError):  # a file that does not parse is reported where it is needed
        for skill in skills_in(profile.data_dir) if "skill" in text.lower() else ():
            if _is_called(text, skill.name, "skill"):
                yield _Mention("skills", skill.name)
        for name in servers_of(profile.agent_config) if "mcp" in text.lower() else ():
            if _is_called(text, name, "MCP(?: server)?"):
                yield _Mention("mcp", name)
    for path in dict.fromkeys(_PATH.findall(text)):
        if own := next((one.at for one in profile.config.mounts if Path(path).is_relative_to(one.at)), None):
            if not Path(own).is_relative_to(layout.WORKSPACE):
                yield _Mention("mounts", str(Path(own)))
        elif on_host and _is_host_path(path):
            yield _Mention("mounts", path)


def _is_called(text: str, name: str, kind: str) -> bool:
    """Tell whether the name stands right before or after the word for its kind."""
    name, gap = re.escape(name), r"""[\s`'"“”*:_]{1,4}"""
    return bool(re.search(rf"(?<![\w-])(?:{name}{gap}{kind}\b|{kind}{gap}{name}(?![^\W_]|-))", text, re.I))


def _is_host_path(text: str) -> bool:
    path = expand_user(text)
    is_common = any(map(Path(text).is_relative_to, _IN_ANY_CONTAINER)) or "site-packages" in path.parts
    return len(path.parts) > 2 and not is_common and os.path.lexists(path)


def _lacks(spec: RunSpec, task: Task, mention: _Mention) -> bool:
    """Tell whether a task lacks what it mentions. An empty list or `false` counts as a choice, not a lack."""
    given = getattr(task, mention.key)
    if given is not None and not given:
        return False
    if mention.key == "history":
        return bool(spec.workspace) and not given
    if mention.key == "mounts":
        path, mounted = expand_user(mention.name), spec.mounts_of(task)
        real = Path(os.path.realpath(path))
        folders = filter(None, (spec.workspace, *mounted, *mounted.values()))
        return not any(path.is_relative_to(one) or real.is_relative_to(one) for one in folders)
    has_all_skills = mention.key == "skills" and task.memory
    return not has_all_skills and mention.name not in (given or ())


def _folder_of(name: str) -> str:
    return str(Path(name).parent) if expand_user(name).is_file() else name
