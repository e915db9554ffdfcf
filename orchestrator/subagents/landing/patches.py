"""Applies patches to copies of a folder's files, and swaps the copies in.

The host's git runs only in a scratch folder, with no repository. No link is followed.
"""

import hashlib
import os
import shutil
import stat
import subprocess
import tempfile
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from orchestrator.errors import Conflict, HermesError, InvalidFile, NotFound

PLAIN, PROGRAM, LINK = "100644", "100755", "120000"


class Blob(NamedTuple):
    """A file or a link, as git sees it."""

    mode: str
    content: bytes


Files = Mapping[str, Blob]


def touched_paths(patch: Path, scratch: Path) -> set[str]:
    """Return the paths that a patch touches, and refuse any outside the folder or in .git.

    The patch is also read in reverse, since git lists a rename under its new name only.
    """
    paths = set()
    for direction in ((), ("--reverse",)):
        listed = _git(scratch, "apply", "--numstat", "-z", *direction, str(patch))
        if listed.returncode:
            raise InvalidFile(f"{patch} is not a readable patch", os.fsdecode(listed.stderr[-500:]))
        paths |= {os.fsdecode(row.split(b"\t", 2)[2]) for row in listed.stdout.split(b"\0") if row}
    for path in paths:
        parts = PurePosixPath(path).parts
        if not parts or parts[0] == "/" or ".." in parts:
            raise HermesError(f"its patch names {path!r}, which leaves the folder")
        if any(part.casefold().rstrip(". ") in (".git", "git~1") for part in parts):
            raise HermesError(f"its patch touches {path!r}, and .git is never changed")
    return paths


def apply_in(scratch: Path, patch: Path) -> str | None:
    """Apply a patch in a scratch folder. Return git's error message, or None if all of it applied."""
    done = _git(scratch, "apply", "--whitespace=nowarn", str(patch))
    return (os.fsdecode(done.stderr[-2000:]).strip() or "git failed") if done.returncode else None


def patched(files: Files, patch: Path) -> Files | None:
    """Return the files with a patch applied, or None if it does not fit. No patch means no change."""
    if not patch.exists():
        return files
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary).resolve()
        write_files(scratch, files)
        if apply_in(scratch, patch):
            return None
        return read_files(scratch, {*files, *touched_paths(patch, scratch)})


def merge_text(base: bytes, ours: bytes, theirs: bytes) -> bytes | None:
    """Merge two versions of a file by lines. Return None if they conflict, or are binary."""
    with tempfile.TemporaryDirectory() as scratch:
        sides = {"ours": ours, "base": base, "theirs": theirs}
        for name, content in sides.items():
            Path(scratch, name).write_bytes(content)
        done = _git(Path(scratch), "merge-file", "--stdout", *sides)
    return None if done.returncode else done.stdout


def read_files(root: Path, paths: Iterable[str]) -> Files:
    """Return those of the paths that are files or links."""
    files = {}
    for path in (path for path in paths if _has_leaf(root, path)):
        if (file := root / path).is_symlink():
            files[path] = Blob(LINK, os.readlink(bytes(file)))  # noqa: PTH115 (Path would tidy it)
        elif file.is_file():
            files[path] = Blob(PROGRAM if file.stat().st_mode & 0o100 else PLAIN, file.read_bytes())
    return files


def write_files(root: Path, files: Files) -> None:
    """Write files and links into an empty or new folder."""
    root.mkdir(exist_ok=True)
    for path, blob in files.items():
        require_reachable(root, path, ())
        (file := root / path).parent.mkdir(parents=True, exist_ok=True)
        if blob.mode == LINK:
            file.symlink_to(os.fsdecode(blob.content))
        else:
            file.touch(0o777 if blob.mode == PROGRAM else 0o666, exist_ok=False)
            file.write_bytes(blob.content)


def git_environment() -> dict[str, str]:
    """Return an environment in which git sees no repository and none of the machine's settings."""
    return {
        "PATH": os.environ.get("PATH", os.defpath),
        "GIT_DIR": os.devnull,
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_CONFIG_GLOBAL": os.devnull,
    }


def fingerprint(root: Path, path: str) -> str | None:
    """Return the kind of a file or link with a hash of its content, or None if there is none."""
    if not _has_leaf(root, path):
        return None
    if (file := root / path).is_symlink():
        return f"link {hashlib.sha256(os.fsencode(file.readlink())).hexdigest()}"
    if not file.is_file():
        return "special"
    with file.open("rb") as content:
        kind = "program" if file.stat().st_mode & 0o100 else "file"
        return f"{kind} {hashlib.file_digest(content, 'sha256').hexdigest()}"


def require_reachable(folder: Path, path: str, paths: Collection[str]) -> None:
    """Refuse a path that lies behind a link or a file, unless that is among `paths` too."""
    for parent in reversed(PurePosixPath(path).parents[:-1]):
        if _is_leaf(folder / parent):
            if str(parent) in paths:
                return  # a patch replaces that file by a folder
            raise HermesError(
                f"{path} lies behind {parent}, which is a link or a file", fix="Links are not followed."
            )


def copy_file(source: Path, target: Path) -> None:
    """Copy a file or a link, and nothing of any other kind."""
    if source.is_symlink() or source.is_file():
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, target, follow_symlinks=False)


def swap_moves(folder: Path, new: Path, paths: Sequence[str]) -> list[tuple[Path, Path]]:
    """Return the renames that make these paths of `folder` what they are in `new`.

    A changed file is replaced in one step, so it is never missing. Its replacement in `new` is given its
    mode and owner here. A new folder moves as one.
    """
    changed = [path for path in paths if fingerprint(folder, path) != fingerprint(new, path)]
    leaving = {folder / path: None for path in changed if not _has_leaf(new, path)}
    arrivals = {}
    for path in (path for path in changed if _has_leaf(new, path)):
        steps = [*reversed(PurePosixPath(path).parents[:-1]), PurePosixPath(path)]
        top = next((step for step in steps if _is_leaf(folder / step) or not (folder / step).exists()), None)
        if top is None:  # a folder becomes a file
            if any(_is_leaf(inner) and inner not in leaving for inner in (folder / path).rglob("*")):
                raise Conflict(f"{path} is a folder with other files in it", fix="Move them away first.")
            leaving[folder / path] = None
        elif _has_leaf(folder, path):
            _keep_permissions(folder / path, new / path)
        arrivals[new / (top or path)] = folder / (top or path)
    departures = [(path, new.with_name(f"{new.name}-{index}")) for index, path in enumerate(leaving)]
    return [*departures, *arrivals.items()]


def swap(folder: Path, moves: Sequence[tuple[Path, Path]], paths: Sequence[str]) -> None:
    """Make the moves, and remove the folders that this empties."""
    for source, target in moves:
        source.replace(target)
    _drop_emptied_folders(folder, paths)


def _git(folder: Path, *arguments: str) -> subprocess.CompletedProcess[bytes]:
    env = git_environment()
    try:
        return subprocess.run(["git", *arguments], cwd=folder, env=env, capture_output=True)
    except FileNotFoundError:
        raise NotFound("applying patches needs git", fix="Install git and try again.") from None


def _keep_permissions(old: Path, new: Path) -> None:
    """Give a new file the old one's mode and owner, since git knows only the executable bit."""
    if not old.is_symlink() and not new.is_symlink():
        before = old.stat()
        readable = stat.S_IMODE(before.st_mode) & 0o666
        new.chmod(readable | ((readable & 0o444) >> 2 if new.stat().st_mode & 0o100 else 0))
        with suppress(PermissionError):
            os.chown(new, before.st_uid, before.st_gid)


def _drop_emptied_folders(folder: Path, paths: Sequence[str]) -> None:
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
