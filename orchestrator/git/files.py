"""Files as git sees them: a mode and a content at a path. No link is followed."""

import hashlib
import os
import shutil
import stat
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple

from orchestrator.errors import HermesError

PLAIN, PROGRAM, LINK, SUBMODULE = "100644", "100755", "120000", "160000"


class Blob(NamedTuple):
    """A file or a link, as git sees it."""

    mode: str
    content: bytes


Files = Mapping[str, Blob]


def only(files: Files, paths: Iterable[str]) -> dict[str, Blob]:
    return {path: files[path] for path in paths if path in files}


def moved(files: Files, old: str, new: str) -> dict[str, Blob]:
    """Return the files below the prefix `old`, with `new` in its place."""
    return {new + path.removeprefix(old): blob for path, blob in files.items() if path.startswith(old)}


def folders_above(path: str) -> Iterator[str]:
    """Yield the folders that lead to a path, outermost first."""
    return (path[:index] for index, character in enumerate(path) if character == "/")


def read_files(root: Path, paths: Iterable[str]) -> dict[str, Blob]:
    """Return those of the paths that are files or links."""
    files, is_in_the_way = {}, cache(lambda folder: is_leaf(f"{root}/{folder}"))
    for path in paths:
        mode = 0 if any(map(is_in_the_way, folders_above(path))) else _mode_of(file := f"{root}/{path}")
        if stat.S_ISLNK(mode):
            files[path] = Blob(LINK, os.readlink(os.fsencode(file)))  # noqa: PTH115 (Path would tidy it)
        elif stat.S_ISREG(mode):
            files[path] = Blob(PROGRAM if mode & 0o100 else PLAIN, Path(file).read_bytes())
    return files


def write_files(root: Path, files: Files) -> None:
    """Write files and links into an empty or new folder."""
    root.mkdir(exist_ok=True)
    for folder in sorted({folder for path in files for folder in folders_above(path)}):
        if folder in files:
            raise HermesError(
                f"files would lie behind {folder}, a link or a file", fix="Links are not followed."
            )
        (root / folder).mkdir(exist_ok=True)  # all before any link, so that none is followed
    for path, blob in files.items():
        file = root / path
        if blob.mode == LINK:
            file.symlink_to(os.fsdecode(blob.content))
        else:
            flags, mode = os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o777 if blob.mode == PROGRAM else 0o666
            with os.fdopen(os.open(file, flags, mode), "wb") as written:
                written.write(blob.content)


def fingerprint(root: Path, path: str) -> str | None:
    """Return the kind of a file or link with a hash of its content, or None if there is none."""
    if blob := read_files(root, [path]).get(path):
        return fingerprint_of(blob)
    return "special" if has_leaf(root, path) else None


def fingerprint_of(blob: Blob) -> str:
    kind = {LINK: "link", PROGRAM: "program", PLAIN: "file"}[blob.mode]
    return f"{kind} {hashlib.sha256(blob.content).hexdigest()}"


def require_reachable(folder: Path, path: str, paths: Collection[str]) -> None:
    """Refuse a path that lies behind a link or a file, unless that is among `paths` too."""
    for parent in folders_above(path):
        if is_leaf(f"{folder}/{parent}"):
            if parent in paths:
                return  # a patch replaces that file by a folder
            raise HermesError(
                f"{path} lies behind {parent}, which is a link or a file", fix="Links are not followed."
            )


def copy_file(source: Path, target: Path) -> None:
    """Copy a file or a link, and nothing of any other kind."""
    if source.is_symlink() or source.is_file():
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, target, follow_symlinks=False)


def is_leaf(path: Path | str) -> bool:
    """Return whether something other than a folder is there. A link to a folder is a leaf."""
    return bool(mode := _mode_of(path)) and not stat.S_ISDIR(mode)


def has_leaf(root: Path, path: str) -> bool:
    """Return whether a leaf is at a path, and only folders lead to it."""
    is_behind_one = any(is_leaf(f"{root}/{parent}") for parent in folders_above(path))
    return not is_behind_one and is_leaf(f"{root}/{path}")


def _mode_of(path: Path | str) -> int:
    """Return the mode of what is at a path, without following a link, or 0 if nothing is."""
    try:
        return os.lstat(path).st_mode
    except (FileNotFoundError, NotADirectoryError):
        return 0
