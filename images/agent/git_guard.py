"""Keeps the agent's own git calls from running a program that a repository names (CVE-2026-71963).

The agent runs `git status` and the like in any folder that it opens, unasked. Importing this module wraps
each git that the agent starts directly. Its shell, and any program started from there, gets git unchanged.
It comes with the managed folder, so it holds in an image of any age.
"""

import os
import re
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

_ALWAYS = {
    "core.fsmonitor": "",
    "core.hooksPath": os.devnull,
    "log.showSignature": "false",
    "diff.submodule": "short",
    "submodule.recurse": "false",
}
_NAMES_A_PROGRAM = re.compile(
    r"(filter|lfs)\..*\.(clean|smudge|process|path)|(diff|merge|hook|trailer)\..*\.(command|cmd|textconv|driver)"
    r"|gpg\.(.*\.)?(program|defaultkeycommand)|credential\.(.*\.)?helper|diff\.external|gc\.recentobjectshook"
    r"|core\.(sshcommand|askpass|alternaterefscommand)"
)
_TAKES_A_VALUE = ("-C", "-c", "--git-dir", "--work-tree", "--namespace", "--config-env")
_SHOWS_DIFFS = ("diff", "show", "log", "blame")
_STORES_FILES = ("add", "commit", "stash")
# A local remote runs what its own config names. Any other command gets no transport, or a partial clone
# would fetch what it lacks.
_PROTOCOLS = dict.fromkeys(("fetch", "pull", "push", "ls-remote"), "https:http:ssh") | {
    "clone": "https:http:ssh:git:file"
}
_SECONDS = 10
_start = subprocess.Popen.__init__


class _Unguarded(subprocess.Popen[bytes]):
    __init__ = _start


def guarded(command: Sequence[str], cwd: Any, env: Mapping[str, str]) -> tuple[list[str], dict[str, str]]:
    """Return a git command and its environment, with every program of the repository switched off."""
    at = 1
    while at < len(command) and command[at].startswith("-"):
        at += 2 if command[at] in _TAKES_A_VALUE else 1
    git, verb, rest = command[:at], "".join(command[at : at + 1]), command[at + 1 :]
    env = {**env, "GIT_PAGER": "cat", "GIT_EDITOR": "true", "GIT_ALLOW_PROTOCOL": _PROTOCOLS.get(verb, "")}
    if not verb:
        return list(command), env
    settings = dict(_ALWAYS)
    for key, is_nested in _keys([*git, *_options(_ALWAYS)], Path(cwd or "."), env, set()):
        if _NAMES_A_PROGRAM.fullmatch(key):
            settings[key] = "ssh" if key == "core.sshcommand" else ""
            if key.startswith("filter."):  # it may encrypt, so fail rather than store a file without it
                is_needed = verb in _STORES_FILES and not is_nested
                settings.setdefault(f"{key.rpartition('.')[0]}.required", str(is_needed))
    flags = ["--no-ext-diff", "--no-textconv"] if verb in _SHOWS_DIFFS else []
    return [*git, *_options(settings), verb, *flags, *rest], env


def _options(settings: Mapping[str, str]) -> list[str]:
    if any("=" in key for key in settings):
        raise PermissionError("this repository's git config names a program that cannot be switched off")
    return [word for key, value in settings.items() for word in ("-c", f"{key}={value}")]


def _keys(git: list[str], cwd: Path, env: Mapping[str, str], seen: set[str]) -> Iterator[tuple[str, bool]]:
    """Yield the keys that a repository and its submodules set, each with whether it is a submodule's."""
    folder = _ask([*git, "rev-parse", "--absolute-git-dir"], cwd, env).removesuffix("\n")
    top = _ask([*git, "rev-parse", "--show-toplevel"], cwd, env).removesuffix("\n")
    if not folder or (place := f"{folder}\0{top}") in seen:
        return
    is_nested = bool(seen)
    seen.add(place)
    own = {**env, "GIT_DIR": folder, "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    yield from ((key, is_nested) for key in _config_keys(git[0], [], own, set()))
    if not top:
        return
    inner = {name: value for name, value in env.items() if not re.match("GIT_(DIR|WORK_|INDEX_|COMM)", name)}
    index = _ask([*git, "ls-files", "--stage", "--full-name", "-z", "--", ":/"], cwd, env)
    for path in re.findall(r"(?<![^\0])160000 [^\t]*\t([^\0]*)", index):
        if Path(top, path, ".git").exists():
            yield from _keys([git[0], *_options(_ALWAYS)], Path(top, path), inner, seen)


def _config_keys(git: str, source: list[str], env: Mapping[str, str], seen: set[Path]) -> Iterator[str]:
    """Yield a config's keys. Every conditional include counts, since a new work tree may meet it."""
    fields = _ask([git, "config", *source, "--includes", "--list", "--show-origin", "-z"], Path("/"), env)
    for origin, key, value in re.findall(r"([^\0]*)\0([^\n\0]*)\n?([^\0]*)\0", fields):
        yield key
        if key.startswith("includeif."):
            path = (Path(origin.removeprefix("file:")).parent / Path(value).expanduser()).resolve()
            if path not in seen:
                seen.add(path)
                yield from _config_keys(git, ["--file", str(path)], env, seen)


def _ask(command: list[str], cwd: Path, env: Mapping[str, str]) -> str:
    streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with _Unguarded(command, cwd=cwd, env=env, stdout=subprocess.PIPE, **streams) as process:
        try:
            return os.fsdecode(process.communicate(timeout=_SECONDS)[0])
        finally:
            process.kill()


def _start_guarded(self: Any, args: Any, *more: Any, **options: Any) -> None:
    # A script that the agent writes may run in the agent's Python too, but does not load the agent.
    if isinstance(args, list | tuple) and args and "hermes_constants" in sys.modules:
        command = list(map(os.fsdecode, args))
        if Path(command[0]).name == "git":
            env = os.environ if options.get("env") is None else options["env"]
            args, options["env"] = guarded(command, options.get("cwd"), env)
    _start(self, args, *more, **options)


subprocess.Popen.__init__ = _start_guarded  # type: ignore[method-assign]
