"""Finds what a profile's settings and jobs refer to by name, and its data directory lacks.

The agent runs on without a plugin, hook or skill that is gone, so a guard can lapse unseen.
Paths of the host are for portability.py.
"""

import os
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import PurePosixPath

from orchestrator.agent import cron, layout
from orchestrator.agent.configfile import lookup
from orchestrator.agent.platforms import config_strings
from orchestrator.errors import HermesError, command
from orchestrator.files import untrusted
from orchestrator.files.text import escaped
from orchestrator.finding import Finding
from orchestrator.store.profile import Profile

BUNDLED_PLUGINS = (
    "disk-cleanup", "google_meet", "security-guidance", "spotify", "teams_pipeline", "langfuse", "nemo_relay",
    "observability", "browser", "browser-*", "web", "web-*", "platforms", "*-platform", "model-providers",
    "*-provider", "image_gen", "video_gen", "dashboard_auth", "memory", "cron_providers",
)  # fmt: skip
"""The plugins that come with the agent, and the folders that it keeps them in."""
_NAME = re.compile(r"""^name:[ \t]*["']?(.+?)["']?[ \t\r]*$""", re.M)


def dangling(profile: Profile) -> Iterator[Finding]:
    """Find each plugin, hook, script and skill that is referred to and is not there."""
    for what, place, way_out in (*_plugins(profile), *_files(profile), *_of_jobs(profile)):
        fix = f"Put it in {escaped(profile.data_dir / place)}, or {way_out}"
        yield Finding("warning", "portability.reference", escaped(what), fix)


def _plugins(profile: Profile) -> Iterator[tuple[str, str, str]]:
    enabled, disabled = (
        _texts(lookup(profile.agent_config.config, "plugins", key)) for key in ("enabled", "disabled")
    )
    wanted = [name for name in enabled if name not in disabled and not layout.matches(name, BUNDLED_PLUGINS)]
    present = _names(profile, "plugins", ("plugin.yaml", "plugin.yml", "plugin.json")) if wanted else ()
    for name in wanted:
        if name not in present:
            what = f"the plugin {name!r} is switched on, and its files are not there"
            yield what, "plugins", f"take it out of plugins.enabled in {layout.CONFIG}."


def _files(profile: Profile) -> Iterator[tuple[str, str, str]]:
    for key, text in config_strings(profile.agent_config.config):
        if key[0] in ("hooks", "quick_commands") and key[-1] == "command":
            # The program, or an interpreter's script. A later word may be a file that it writes.
            paths = [word.strip("\"'") for word in text.split()[:2]]
            paths = [path for path in paths if path.startswith("/")][:1]
        else:
            paths = [text] if key[-1] == "prefill_messages_file" else []
        for place in filter(None, (_lacking(profile, path) for path in paths)):
            setting = ".".join(map(str, key))
            what = f"{setting} in {layout.CONFIG} needs {layout.DATA}/{place}, which is not there"
            yield what, str(PurePosixPath(place).parent), "remove that setting."


def _of_jobs(profile: Profile) -> Iterator[tuple[str, str, str]]:
    jobs = [job for job in cron.jobs(profile.agent_config) if job.get("state") != "completed"]
    # A skill may also come from a folder that only the container sees, or from a plugin, as PLUGIN:SKILL.
    is_elsewhere = lookup(profile.agent_config.config, "skills", "external_dirs")
    present: set[str] | None = None
    for job in jobs:
        name = str(job.get("name") or job.get("id"))
        remove = command(f"-p {profile.name} cron remove {shlex.quote(str(job.get('id')))}")
        if place := _lacking(profile, str(job.get("script") or ""), "scripts"):
            what = f"job {name!r} runs {place}, which is not there"
            yield what, str(PurePosixPath(place).parent), f"remove the job: {remove}"
        for skill in () if is_elsewhere else _texts(job.get("skills") or job.get("skill")):
            if present is None:
                present = _names(profile, "skills", ("SKILL.md",)) | _names(profile, "skill-bundles")
            if ":" not in skill and skill.strip("/") not in present:
                what = f"job {name!r} uses the skill {skill!r}, which is not there"
                yield what, "skills", f"remove the job: {remove}"


def _lacking(profile: Profile, path: str, base: str = "") -> str | None:
    """Return the place in the data directory that a path means, if nothing is there."""
    whole = PurePosixPath(os.path.normpath(PurePosixPath(layout.DATA, base, path)))
    if not path or path.startswith(("~", "$")) or not whole.is_relative_to(layout.DATA):
        return None
    place = str(whole.relative_to(layout.DATA))
    return None if os.path.lexists(profile.data_dir / place) else place


def _names(profile: Profile, folder: str, manifests: tuple[str, ...] = ()) -> set[str]:
    """Return all that the things in a folder go by: path, last name, and the name in the manifest.

    With no `manifests`, each file is a thing. A link counts as one, since portability.py follows those.
    """
    names = set()
    for entry in untrusted.walk(profile.data_dir, lambda entry: layout.matches(entry.path, (folder,))):
        path = PurePosixPath(entry.path).relative_to(folder)
        if entry.is_link:
            names |= {str(path), path.name}
        if not entry.is_dir and (path.name in manifests or not manifests):
            names |= {str(path.parent), path.parent.name} if manifests else {path.stem}
            with suppress(HermesError):
                names.update(_NAME.findall(untrusted.read_text(profile.data_dir, entry.path) or "")[:1])
    return names


def _texts(value: object) -> list[str]:
    return [str(one).strip() for one in (value if isinstance(value, list) else [value]) if one]
