"""Owners and modes in the store."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path

from orchestrator.agent import layout
from orchestrator.errors import command
from orchestrator.files import untrusted
from orchestrator.finding import Finding
from orchestrator.profiles.profile import Profile
from orchestrator.profiles.store import Store

_OTHERS = stat.S_IRWXG | stat.S_IRWXO
_SHOWN = 3


def store_modes(store: Store) -> Iterator[Finding]:
    yield from _modes(too_open(store))


def profile_modes(_: Store, profile: Profile) -> Iterator[Finding]:
    yield from _modes(too_open(profile))


def owners(_: Store, profile: Profile) -> Iterator[Finding]:
    """A folder of another's is named and not entered."""
    uid, foreign = os.getuid(), []

    def is_own(entry: untrusted.Entry) -> bool:
        if entry.stat.st_uid != uid:
            foreign.append(f"{entry.path} (uid {entry.stat.st_uid})")
        return entry.stat.st_uid == uid and not layout.matches(entry.path, layout.CACHE)

    for _entry in untrusted.walk(profile.data_dir, is_own):
        pass
    if not foreign:
        yield Finding("ok", "files.owners", f"its data belongs to uid {uid}, which the agent runs as")
        return
    more = f" and {len(foreign) - _SHOWN} more" * (len(foreign) > _SHOWN)
    yield Finding(
        "error",
        "files.owners",
        f"the agent runs as uid {uid}, but another owns {', '.join(foreign[:_SHOWN])}{more}",
        f"sudo chown -R {uid}:{os.getgid()} {profile.data_dir}",
    )


def too_open(owner: Store | Profile) -> list[Path]:
    """What holds secrets and is open to other users."""
    if isinstance(owner, Store):
        paths = [owner.root, owner.profiles_dir, owner.snapshots_dir, owner.runs_dir]
    else:
        paths = [owner.folder, owner.data_dir, *(owner.data_dir / name for name in (layout.ENV, layout.AUTH))]
    return [
        path for path in paths if path.exists() and not path.is_symlink() and path.lstat().st_mode & _OTHERS
    ]


def tighten(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        os.fchmod(descriptor, stat.S_IMODE(os.fstat(descriptor).st_mode) & ~_OTHERS)
    finally:
        os.close(descriptor)


def _modes(paths: list[Path]) -> Iterator[Finding]:
    for path in paths:
        what = f"{path} is open to other users (mode {stat.S_IMODE(path.lstat().st_mode):o})"
        yield Finding("warning", "files.modes", what, f"Close it: {command('doctor --fix')}")
    if not paths:
        yield Finding("ok", "files.modes", "secrets are closed to other users")
