"""Finds what a profile's data directory refers to and its container will not have.

The agent passes over a dead link or a missing folder without a word, so each is a warning here, with its fix.
An agent can write all of these references. So no fix ever offers it a path that `mount add` would refuse.
"""

import os
import re
import shlex
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from orchestrator.agent import cron, layout
from orchestrator.agent.config import AgentConfig
from orchestrator.agent.native import native_root
from orchestrator.agent.platforms import config_strings
from orchestrator.errors import command
from orchestrator.files import untrusted
from orchestrator.files.places import Place
from orchestrator.files.text import escaped
from orchestrator.finding import Finding
from orchestrator.profiles.mounts import forbidden_overlap, reserved_overlap
from orchestrator.profiles.references import dangling
from orchestrator.runtime import Runtime
from orchestrator.store.profile import Profile
from orchestrator.store.store import Store

_MAX_LINKS_NAMED = 10
_MAX_LINK_HOPS = 40
_NOT_SEARCHED = (*layout.CACHE, f"{layout.SHELL_HOME}/.cache")
# What lies below these depends on the image, which is not looked into.
_IMAGE_FOLDERS = ("/bin", "/dev", "/etc", "/lib", "/lib64", "/opt/hermes", "/proc", "/sbin", "/sys", "/usr")
_USER_FOLDERS = ("/home", "/Users", "/root", "/media", "/mnt", "/srv", "/Volumes", "/opt/homebrew")
# We override these in the container, or another check reports them.
_IGNORED_SETTING = re.compile(r"terminal\.(cwd|docker_|singularity_|ssh_|sandbox_)|security\.tirith_path")
_IGNORED_VARIABLE = re.compile(r"TERMINAL_\w+|MESSAGING_CWD|HERMES_HOME|HOME|PATH")
_HOME = re.compile(r"\$HOME\b|\$\{HOME}")
_PATH_IN_TEXT = re.compile(r"""(?<![^\s"'`=,(])~?/[^\s"'`,;:()/][^\s"'`,;:()]*(?<![.!?])""")
_OWN_HOME = "~/.hermes"
_NODE = ("npx", "npm", "node")


class _Reference(NamedTuple):
    """A setting or a cron job's field that may name a path."""

    subject: str
    text: str
    edit: str
    """Says how to change it, once the new path is appended."""
    is_written_to: bool = False


def findings(
    store: Store,
    runtime: Runtime,
    profile: Profile,
    programs: Collection[str] | None = None,
    origin: Path | None = None,
) -> list[Finding]:
    """Find all that the container will lack. See the functions below for the arguments."""
    return [
        *links(store, profile, origin),
        *host_paths(store, runtime, profile, origin),
        *missing_programs(profile, programs),
        *dangling(profile),
    ]


def links(store: Store, profile: Profile, origin: Path | None = None) -> Iterator[Finding]:
    """Find the links that lead out of the container's folders, or to nothing.

    `origin` is the folder that the data was copied from, by default the one it was adopted from.
    """
    entries = untrusted.walk(profile.data_dir, lambda entry: not layout.matches(entry.path, _NOT_SEARCHED))
    targets = {entry.path: entry.link_target() for entry in entries if entry.is_link}
    dead = [link for link in targets if not _leads_somewhere(profile, link, targets)]
    origin = _origin(profile, origin)
    for link in dead[:_MAX_LINKS_NAMED]:
        what = f"{escaped(link)} is a link to {escaped(targets[link])}, which is not in the container"
        yield Finding("warning", "portability.link", what, _link_fix(store, profile, link, targets, origin))
    if more := dead[_MAX_LINKS_NAMED:]:
        what = f"{len(more)} more links lead nowhere in the container, from {escaped(more[0])} on"
        fix = f"List every link: find {shlex.quote(str(profile.data_dir))} -type l"
        yield Finding("warning", "portability.link", what, fix)


def host_paths(
    store: Store, runtime: Runtime, profile: Profile, origin: Path | None = None
) -> Iterator[Finding]:
    """Find the paths of the host in config.yaml, .env and the cron jobs that no mount covers."""
    for reference in _references(profile):
        for path in dict.fromkeys(_paths_in(reference.text)):
            if _is_host_path(profile, path):
                what = f"{reference.subject} names {escaped(path)}, which is not in the container"
                fix = _path_fix(store, runtime, profile, path, reference, _origin(profile, origin))
                yield Finding("warning", "portability.path", what, fix)


def missing_programs(profile: Profile, programs: Collection[str] | None) -> Iterator[Finding]:
    """Find the MCP servers whose program the image lacks.

    `programs` holds those of `mcp_commands` that the image has, or is None when that is unknown.
    """
    for server, program in mcp_commands(profile.agent_config).items():
        if programs is not None and program not in programs:
            what = f"the MCP server '{server}' runs {program}, which is not in {profile.config.image}"
            yield Finding("warning", "portability.program", what, program_fix(profile, program))


def mcp_commands(agent_config: AgentConfig) -> dict[str, str]:
    """Map each enabled MCP server to the program that the image must have for it."""
    commands = {
        name: agent_config.expanded(server.get("command"))
        for name, server in _enabled_servers(agent_config).items()
        if "url" not in server
    }
    return {
        name: program
        for name, program in commands.items()
        if program and ("/" not in program or _is_below(program, _IMAGE_FOLDERS))
    }


def program_fix(profile: Profile, program: str) -> str:
    option = "--node" if PurePosixPath(program).name in _NODE else "--packages DEBIAN_PACKAGE"
    return (
        f"Build an image that has it: {command(f'image build {option}')}\n"
        f"Then use that image: {command(f'profile set {profile.name} --image IMAGE')}"
    )


def _origin(profile: Profile, given: Path | None) -> Path:
    return given or Path(profile.config.adopted_from or native_root())


def _is_below(path: str | PurePosixPath, folders: Iterable[str]) -> bool:
    return any(PurePosixPath(path).is_relative_to(folder) for folder in folders)


def _is_provided(profile: Profile, path: str | PurePosixPath) -> bool:
    mounted = (mount.at for mount in profile.config.mounts)
    return _is_below(path, (layout.DATA, layout.WORKSPACE, *_IMAGE_FOLDERS, *mounted))


def _resolve(link: str, targets: Mapping[str, str]) -> PurePosixPath | None:
    """Follow a link as the container would, without touching the host. None means a loop."""
    path, parts, hops = PurePosixPath(layout.DATA), link.split("/"), 0
    while parts:
        part = parts.pop(0)
        path = path.parent if part == ".." else path / part
        if target := targets.get(str(path).removeprefix(f"{layout.DATA}/")):
            if (hops := hops + 1) > _MAX_LINK_HOPS:
                return None
            path, parts = path.parent, [*PurePosixPath(target).parts, *parts]
    return path


def _leads_somewhere(profile: Profile, link: str, targets: Mapping[str, str]) -> bool:
    if (end := _resolve(link, targets)) is None:
        return False
    if end.is_relative_to(layout.DATA):
        return os.path.lexists(profile.data_dir / end.relative_to(layout.DATA))
    return _is_provided(profile, end)


def _link_fix(store: Store, profile: Profile, link: str, targets: Mapping[str, str], origin: Path) -> str:
    file = shlex.quote(str(profile.data_dir / link))
    source = Path(os.path.normpath((origin / link).parent / targets[link]))
    if (seen := _seen_at(profile, source, origin)) and seen != PurePosixPath(layout.DATA, link):
        return f"Point it at what the container has: ln -sfn {shlex.quote(str(seen))} {file}"
    if _may_be_given(store, source):
        return f"Put a copy in its place: rm {file} && cp -RH {shlex.quote(str(source))} {file}"
    return f"Remove it: rm {file}"


def _enabled_servers(agent_config: AgentConfig) -> dict[str, dict[str, object]]:
    servers = agent_config.config.get("mcp_servers")
    return {
        str(name): server
        for name, server in (servers.items() if isinstance(servers, dict) else ())
        if isinstance(server, dict) and str(server.get("enabled")).lower() not in ("false", "0", "no", "off")
    }


def _references(profile: Profile) -> Iterator[_Reference]:
    agent_config = profile.agent_config
    for key, text in config_strings({**agent_config.config, "mcp_servers": _enabled_servers(agent_config)}):
        if not _IGNORED_SETTING.match(setting := ".".join(map(str, key))):
            edit = f"In {agent_config.folder / layout.CONFIG}, change that path to"
            yield _Reference(f"{setting} in {layout.CONFIG}", text, edit)
    for name, text in agent_config.env.items():
        if not _IGNORED_VARIABLE.fullmatch(name):
            edit = f"In {agent_config.folder / layout.ENV}, change that path to"
            yield _Reference(f"{name} in {layout.ENV}", text, edit)
    for job in cron.jobs(agent_config):
        if job.get("state") == "completed":
            continue
        name = str(job.get("name") or job.get("id"))
        edit_job = command(f"-p {profile.name} cron edit {shlex.quote(str(job.get('id')))}")
        for field, edit in (
            ("workdir", f"Point the job at it: {edit_job} --workdir"),
            ("script", f"Point the job at it: {edit_job} --script"),
            ("prompt", f"With `{edit_job} --prompt TEXT`, change that path to"),
        ):
            yield _Reference(f"the {field} of job {name!r}", str(job.get(field)), edit, field == "workdir")


def _paths_in(text: str) -> list[str]:
    """List the paths in a value, which may be one path with spaces, a list of paths, a command or prose."""
    text = _HOME.sub("~", text.strip())
    if not text.startswith(("/", "~/")):
        return _PATH_IN_TEXT.findall(text)
    if _exists(Path(text).expanduser()):
        return [text]
    return _PATH_IN_TEXT.findall(text.replace(":", " "))


def _is_host_path(profile: Profile, path: str) -> bool:
    """Guess whether a path works only on the host.

    That is a `~/` path that the agent's home lacks, or one that the container lacks and that lies in a user's
    folder or exists on this machine. In the container, `~/.hermes` is the data directory.
    """
    if PurePosixPath(path).is_relative_to(_OWN_HOME):
        return not os.path.lexists(profile.data_dir / PurePosixPath(path).relative_to(_OWN_HOME))
    if path.startswith("~/"):
        return not os.path.lexists(f"{profile.data_dir / layout.SHELL_HOME}{path[1:]}")
    if _is_provided(profile, path) or len(PurePosixPath(path).parts) < 3:
        return False
    return _is_below(path, _USER_FOLDERS) or _exists(path)


def _path_fix(
    store: Store, runtime: Runtime, profile: Profile, path: str, reference: _Reference, origin: Path
) -> str:
    def edit(new: PurePosixPath) -> str:
        return f"{reference.edit} {shlex.quote(str(new))}"

    source = Path(os.path.normpath(Path(path).expanduser()))
    if seen := _seen_at(profile, source, origin):
        return edit(seen)
    if not _may_be_given(store, source):
        return (
            f"Remove it, or put what it needs in {profile.data_dir}, which the agent sees as {layout.DATA}."
        )
    if runtime.is_remote or not source.is_dir():
        copy = shlex.join(("cp", "-RHi", str(source), f"{profile.data_dir}/"))
        return f"Copy it in: {copy}\n{edit(PurePosixPath(layout.DATA, source.name))}"
    keeps_its_path = path.startswith("/") and not reserved_overlap(PurePosixPath(source))
    at = PurePosixPath(source) if keeps_its_path else PurePosixPath("/mnt", source.name)
    arguments = [profile.name, str(source), "--at", str(at), *["--writable"] * reference.is_written_to]
    mount = f"Mount it: {command(f'mount add {shlex.join(arguments)}')}"
    return mount if keeps_its_path else f"{mount}\n{edit(at)}"


def _seen_at(profile: Profile, source: Path, origin: Path) -> PurePosixPath | None:
    """Find where the container already has a path of the host: in a mount, or copied with the data."""
    folders = [
        (origin, profile.data_dir, layout.DATA),
        (profile.data_dir, profile.data_dir, layout.DATA),
        (profile.workspace_dir, profile.workspace_dir, layout.WORKSPACE),
        *((Path(mount.source), Path(mount.source), mount.at) for mount in profile.config.mounts),
    ]
    for before, now, at in folders:
        if source.is_relative_to(before) and _exists(now / source.relative_to(before)):
            return PurePosixPath(at, source.relative_to(before))
    return None


def _may_be_given(store: Store, source: Path) -> bool:
    return _exists(source) and not forbidden_overlap(store, Place.of(source))


def _exists(path: Path | str) -> bool:
    return os.path.exists(path)  # noqa: PTH110 - Path.exists raises on a long text or an unreadable folder
