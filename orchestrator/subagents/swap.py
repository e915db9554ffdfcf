"""Replaces some files of a user's folder by way of copies that were changed aside. No link is followed."""

import os
import shutil
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from orchestrator.errors import HermesError


def copy_aside(folder: Path, new: Path, path: str, paths: set[str]) -> None:
    for parent in reversed(PurePosixPath(path).parents[:-1]):
        if _is_leaf(folder / parent):
            if str(parent) in paths:
                return  # a patch replaces that file by a folder
            raise HermesError(
                f"{path} lies behind {parent}, which is a link or a file", fix="Links are not followed."
            )
    if (folder / path).is_symlink() or (folder / path).is_file():
        (new / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(folder / path, new / path, follow_symlinks=False)


def swap_moves(folder: Path, new: Path, paths: Sequence[str]) -> Iterator[tuple[Path, Path]]:
    """First the old files out, then the new ones in. A new folder moves as one."""
    arrivals = {}
    old = [folder / path for path in paths if _has_leaf(folder, path)]
    for path in (path for path in paths if _has_leaf(new, path)):
        steps = [*reversed(PurePosixPath(path).parents[:-1]), PurePosixPath(path)]
        top = next((step for step in steps if _is_leaf(folder / step) or not (folder / step).exists()), None)
        if top is None:  # a folder becomes a file
            if any(_is_leaf(inner) and inner not in old for inner in (folder / path).rglob("*")):
                raise HermesError(f"{path} is a folder with other files in it", fix="Move them away first.")
            old.append(folder / path)
        elif folder / path in old:
            _keep_permissions(folder / path, new / path)
        arrivals[new / (top or path)] = folder / (top or path)
    yield from ((path, new.with_name(f"old-{index}")) for index, path in enumerate(old))
    yield from arrivals.items()


def _keep_permissions(old: Path, new: Path) -> None:
    """Git knows only whether a file is executable. A private file stays private."""
    if not old.is_symlink() and not new.is_symlink():
        before = old.stat()
        readable = stat.S_IMODE(before.st_mode) & 0o666
        new.chmod(readable | ((readable & 0o444) >> 2 if new.stat().st_mode & 0o100 else 0))
        with suppress(PermissionError):
            os.chown(new, before.st_uid, before.st_gid)


def drop_emptied_folders(folder: Path, paths: Sequence[str]) -> None:
    for parent in sorted(
        {parent for path in paths for parent in PurePosixPath(path).parents[:-1]}, reverse=True
    ):
        with suppress(OSError):
            (folder / parent).rmdir()


def _is_leaf(path: Path) -> bool:
    return path.is_symlink() or (path.exists() and not path.is_dir())


def _has_leaf(root: Path, path: str) -> bool:
    return not any(_is_leaf(root / parent) for parent in PurePosixPath(path).parents) and _is_leaf(
        root / path
    )
