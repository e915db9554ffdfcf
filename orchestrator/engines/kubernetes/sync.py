"""Makes folders on one side of a stream like those on the other, sending only what differs.

This file runs on both sides, so it imports nothing of ours. The receiver says what it has; the
sender answers with a line for every entry, followed by its content where that is new. Whatever
comes from a pod is untrusted: no path leaves its folder and no link is followed.
"""

import json
import os
import shutil
import stat
import sys
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

Stamp = list[Any]
"""["folder", mode], ["link", target] or ["file", mode, size, mtime]."""
Listing = dict[str, Stamp]
Roots = Mapping[str, str]
"""Where each top folder lies on this side."""

MAX_ENTRIES = 2_000_000
_CHUNK_BYTES = 2**20
_MAX_LINE_BYTES = 2**16
_SPARE_BYTES = 64 * 2**20
_CLOCK_SLACK_NS = 2_000_000_000


def is_within(path: str, only: Sequence[str]) -> bool:
    """Tell whether a path is one of `only`, lies below one, or leads to one. With none, all are."""
    return not only or any(f"{path}/".startswith(f"{one}/") or one.startswith(f"{path}/") for one in only)


def listing(roots: Roots, only: Sequence[str] = ()) -> Listing:
    """Return the stamp of every path below the roots. One that its owner cannot access is chmod-ed first."""
    return {path: stamp for path, _, stamp in _walk(roots, only)}


def stamp_of(local: Path) -> Stamp | None:
    """Return what tells whether a path has changed, or None for a socket, pipe or device."""
    found = local.lstat()
    if stat.S_ISDIR(found.st_mode):
        return ["folder", found.st_mode & 0o777 | 0o700]
    if stat.S_ISLNK(found.st_mode):
        return ["link", str(local.readlink())]
    if stat.S_ISREG(found.st_mode):
        return ["file", found.st_mode & 0o777 | 0o400, found.st_size, found.st_mtime_ns]
    return None


def line(value: object) -> bytes:
    """Encode a value as one line of JSON."""
    return json.dumps(value).encode() + b"\n"


def send(
    roots: Roots, theirs: Listing, write: Callable[[bytes], object], only: Sequence[str], *, quiescent: bool
) -> None:
    """Write a line for each entry, with the content of the files that differ from `theirs`.

    `quiescent` says that nothing writes to the folders meanwhile.
    """
    for path, local, stamp in _walk(roots, only):
        if stamp[0] != "file" or theirs.get(path) == stamp:
            write(line([path, stamp, False]))
            continue
        if not quiescent and time.time_ns() - stamp[3] < _CLOCK_SLACK_NS:
            stamp[3] -= 1  # it may change again and show the same time, so the next pass must not trust it
        try:
            file = open(os.open(local, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb")  # noqa: PTH123, SIM115
        except FileNotFoundError:
            continue
        with file:
            write(line([path, stamp, True]))
            for size in _chunks(stamp[2]):
                write(file.read(size).ljust(size, b"\0"))
    write(line(None))


class Arrival:
    """The entries received so far, with their content staged. The folders change only in `apply`."""

    def __init__(self, roots: Roots, staging: Path, only: Sequence[str] = ()) -> None:
        self.before = listing(roots, only)
        self.wanted = dict(self.before)
        self.contents: dict[str, Path] = {}
        self.roots, self._staging, self.only = roots, staging, only

    def receive(self, stream: IO[bytes]) -> None:
        """Read one pass of a sender that was told `wanted`. Raise ValueError if it is malformed."""
        wanted: Listing = {}
        while (entry := json.loads(stream.readline(_MAX_LINE_BYTES))) is not None:
            path, stamp, follows = entry
            self._check(path, stamp, wanted)
            if follows:
                self._stage(path, stamp, stream)
            elif stamp[0] == "file" and self.wanted.get(path) != stamp:
                raise ValueError(f"{path!r} came without its content")
            wanted[path] = stamp
        self.wanted = wanted
        self.contents = {
            path: file for path, file in self.contents.items() if wanted.get(path, [""])[0] == "file"
        }

    def apply(self, skipped: Collection[str] = ()) -> None:
        """Make the folders match what was received, except for the `skipped` paths."""
        for path in sorted(self.before.keys() - skipped, reverse=True):
            kind, stamp = self.before[path][0], self.wanted.get(path)
            if stamp is None or stamp[0] != kind or (kind == "link" and stamp != self.before[path]):
                self._remove(path, kind)
        for path in sorted(self.wanted.keys() - skipped):
            local, stamp = self._local_path(path), self.wanted[path]
            if local is None or (stamp == self.before.get(path) and path not in self.contents):
                continue
            with suppress(FileExistsError, IsADirectoryError):  # something that was skipped is in the way
                if stamp[0] == "file":
                    self.contents[path].replace(local)
                elif stamp[0] == "link":
                    local.symlink_to(stamp[1])
                elif not local.is_symlink():
                    local.mkdir(exist_ok=True)
                    local.chmod(stamp[1] & 0o777 | 0o700)

    def _check(self, path: str, stamp: Stamp, so_far: Listing) -> None:
        parent, _, name = path.rpartition("/")
        has_parent = so_far.get(parent, [""])[0] == "folder" if parent else path in self.roots
        shape = {"folder": [int], "link": [str], "file": [int, int, int]}.get(stamp[0])
        is_well_formed = shape == [type(one) for one in stamp[1:]] and (parent or stamp[0] == "folder")
        if (
            not (has_parent and is_well_formed and is_within(path, self.only))
            or name in ("", ".", "..")
            or "\0" in name
        ):
            raise ValueError(f"{path[:200]!r} is not a path in the profile")
        if len(so_far) >= MAX_ENTRIES:
            raise ValueError(f"it has over {MAX_ENTRIES:,} files")

    def _stage(self, path: str, stamp: Stamp, stream: IO[bytes]) -> None:
        _, mode, size, mtime = stamp
        if size > shutil.disk_usage(self._staging).free - _SPARE_BYTES:
            raise ValueError(f"there is no room for {path!r}, which has {size:,} bytes")
        self.contents[path] = staged = self._staging / os.urandom(12).hex()
        with staged.open("xb") as file:
            for wanted in _chunks(size):
                if file.write(stream.read(wanted)) < wanted:
                    raise ValueError(f"{path!r} was cut short")
        staged.chmod(mode & 0o777 | 0o400)
        os.utime(staged, ns=(mtime, mtime))

    def _local_path(self, path: str) -> Path | None:
        """Return where a path lies on this side, or None unless real folders lead to it."""
        top, *rest = path.split("/")
        local = Path(self.roots[top])
        for name in rest:
            if local.is_symlink() or not local.is_dir():
                return None
            local /= name
        return local

    def _remove(self, path: str, kind: str) -> None:
        if "/" not in path or not (local := self._local_path(path)):
            return
        if kind != "folder":
            local.unlink(missing_ok=True)
        elif not listing({"": str(local)}).keys() - {""}:
            shutil.rmtree(local)  # it may still hold sockets


def _chunks(size: int) -> Iterator[int]:
    return (min(_CHUNK_BYTES, size - start) for start in range(0, size, _CHUNK_BYTES))


def _walk(roots: Roots, only: Sequence[str]) -> Iterator[tuple[str, Path, Stamp]]:
    """Yield each entry, parents first. Sockets, pipes and devices have no content, and are left out."""
    pending = [(name, Path(root)) for name, root in roots.items()]
    while pending:
        path, local = pending.pop()
        with suppress(FileNotFoundError, NotADirectoryError):  # removed meanwhile
            if is_within(path, only) and (stamp := stamp_of(local)):
                is_folder = stamp[0] == "folder"
                if stamp[0] != "link" and not os.access(local, os.R_OK | (os.W_OK | os.X_OK) * is_folder):
                    local.chmod(stamp[1])
                if is_folder:
                    pending += [(f"{path}/{inner.name}", inner) for inner in local.iterdir()]
                yield path, local, stamp


def main() -> None:
    """Run the pod's side: receive if the request names a staging folder, or else send."""
    request = json.loads(sys.stdin.buffer.readline())
    output = sys.stdout.buffer
    if "staging" not in request:
        send(request["roots"], request["have"], output.write, request["only"], quiescent=request["quiescent"])
        return
    shutil.rmtree(staging := Path(request["staging"]), ignore_errors=True)
    staging.mkdir()
    arrival = Arrival(request["roots"], staging)
    output.write(line(arrival.before))
    output.flush()
    arrival.receive(sys.stdin.buffer)
    arrival.apply()
    shutil.rmtree(staging)
    os.sync()


if __name__ == "__main__":
    try:
        main()
    except (OSError, ValueError) as error:
        sys.exit(str(error))
