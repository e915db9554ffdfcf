"""The private copy of the workspace, and the patch that leads from it to what the agent left.

The repository lives outside the workspace and converts nothing, so a patch is exact to the byte. It does
not hold the files that were unpacked: the few whose stat has changed are read back from their archives.
"""

import os
import re
import shutil
import stat
import subprocess
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, partial
from itertools import accumulate
from pathlib import Path, PurePosixPath
from tempfile import TemporaryFile
from typing import NamedTuple

from orchestrator.files.by_products import NOTES, VENV_MARK, VENV_PARTS, is_generated
from orchestrator.wire import CHUNK_BYTES, MAX_PATCH_BYTES

WORKSPACE = Path("/workspace")
_SCRATCH = Path("/scratch")
_FROM_SETUP = Path("/opt/workspace")
_EXTRACT = "tar", "--extract", "--no-same-owner", "--record-size=64K"
# tar compares each member with each name. For more names than this, it unpacks a whole archive sooner.
_MAX_NAMES = 1000
_DELETERS = 4
# A commit reads and stores every file, which for a larger copy takes longer than all the rest of its start.
_MAX_COMMITTED_FILES = 10_000
_MAX_COMMITTED_BYTES = 100 * 2**20
# By-products that bear no mark of their tool, or not always.
_UNMARKED = ("__pycache__/", ".*_cache/", ".hypothesis/", ".tox/", ".venv/", "node_modules/", "*.egg-info/")
# The workspace's folder is root's, and git refuses a repository in another user's folder.
_AGENTS_GIT_CONFIG = """
[user]
name = Subagent
email = subagent@localhost
[safe]
directory = /workspace
[include]
path = /etc/gitconfig
"""


class _Stat(NamedTuple):
    """What tells that a file was touched, as in git's index. No program can set `changed` back."""

    inode: int
    mode: int
    size: int
    modified: int
    changed: int


class Tree:
    """A workspace, what was put into it, and what has changed since the baseline."""

    def __init__(self, workspace: Path, scratch: Path) -> None:
        self._workspace = workspace
        self._scratch = scratch
        self._repository = scratch / "git"
        self._env = {"PATH": os.defpath, "GIT_DIR": str(self._repository), "GIT_WORK_TREE": str(workspace)}
        self._archive_of: dict[bytes, Path] = {}
        self._patched: set[bytes] = set()
        self._stats_before: dict[bytes, _Stat] = {}
        self._untouched: set[bytes] = set()
        """The files that are as they were unpacked, and that git is not told of."""
        self._from_setup: set[bytes] = set()
        self._project: set[bytes] = set()
        """The files that were given or patched in, and their folders."""
        self.asked_for: list[str] = []
        """The files and folders that the task asks for, which are work even if they look like by-products."""
        self.left_out: list[str] = []
        """The new files and folders that `changes` left out, as ignored or as by-products."""
        self.too_large: list[str] = []
        """The new files that `changes` left out for their size."""

    def start_from_setup(self) -> None:
        """Put in place what `setup` made, and the settings for the agent's own git."""
        (config := self._scratch / "gitconfig").write_text(_AGENTS_GIT_CONFIG)
        os.environ["GIT_CONFIG_SYSTEM"] = str(config)
        if _FROM_SETUP.is_dir() and os.access(self._workspace, os.W_OK):
            copy = 'for entry; do cp -dR --preserve=mode,timestamps "$entry" .; done'
            self._run("sh", "-c", copy, "sh", *map(str, _FROM_SETUP.iterdir()))

    def unpack(self, chunks: Iterable[bytes], into: Path) -> None:
        """Unpack a tar archive as it arrives. One for the workspace is also kept."""
        into.mkdir(exist_ok=True)
        if into != self._workspace:
            self._extract(chunks, into)
            return
        kept = self._scratch / f"{os.urandom(8).hex()}.tar"
        for line in self._extract(_saved(chunks, kept), into).splitlines():
            if not line.endswith(b"/") and not line.startswith(b".git/"):
                self._archive_of[line.decode("unicode_escape").encode("latin-1")] = kept

    def apply(self, patch: Path) -> None:
        try:
            rows = _split(self._git("apply", "--whitespace=nowarn", "--numstat", "-z", "--apply", str(patch)))
        except RuntimeError as error:
            raise RuntimeError(f"the patches that it starts from do not apply together: {error}") from None
        self._patched.update(row.split(b"\t", 2)[2] for row in rows)

    def commit(self) -> None:
        """Give the agent a repository whose one commit is the copy, unless it has one or is too large.

        The patch never depends on it, so a copy that git refuses only goes without.
        """
        given, own = {*self._archive_of, *self._patched}, self._workspace / ".git"
        if not 0 < len(given) <= _MAX_COMMITTED_FILES or os.path.lexists(own):
            return
        present = self._untracked()
        files = self._stats(present & given)
        if sum(one.size for one in files.values()) > _MAX_COMMITTED_BYTES:
            return
        git = partial(self._run, "git", env={"GIT_DIR": str(own)})
        try:
            git("init", "--quiet", "--template=")
            git("symbolic-ref", "HEAD", "refs/heads/work")
            shutil.copytree(self._repository / "info", own / "info")
            git("-c", "pack.compression=0", "fast-import", "--quiet", "--depth=0", stdin=self._export(files))
            git("reset", "--quiet")
            if present - given:  # ignored, what `setup` made is safe from `git clean` and `git stash -u`
                made = git("ls-files", "-z", "--others", "--directory", "--exclude-standard")
                with (own / "info/exclude").open("ab") as rules:
                    rules.writelines(b"\n/" + _as_pattern(path) for path in _split(made))
        except (RuntimeError, OSError):
            shutil.rmtree(own, ignore_errors=True)

    def baseline(self) -> None:
        """Count changes from here. A file that was given counts even if it is ignored."""
        present = self._untracked()
        self._stats_before = self._stats(present & {*self._archive_of, *self._patched})
        self._untouched = self._stats_before.keys() - self._patched
        self._track(self._stats_before.keys() & self._patched)
        self._patched = set()
        self._project = {step for path in self._stats_before for step in _steps(path)}
        if from_setup := present - self._stats_before.keys():
            unignored = from_setup - self._ignored()
            self._track(path.rstrip(b"/") for path in unignored - self._by_products(unignored))
            self._from_setup = from_setup

    def changes(self) -> Iterator[bytes]:
        """Yield the patch from the baseline to the workspace as it is now."""
        # A repository that the agent made would stand in the patch as a mere reference.
        self._run("find", ".", "-name", ".git", "-prune", "-exec", "rm", "-rf", "{}", "+")
        tree = self._baseline_with_touched_files()
        self._git("add", "--update")
        self._project |= {step for path in self._patched for step in _steps(path)}
        self._track_new_files()
        if deleted := self._changed(tree, "--no-renames", "--diff-filter=D"):
            self._track_moves_to_ignored_names(tree, deleted)
        self._note_left_out()
        # Git cannot apply the rename of a link whose place a folder has taken.
        is_swap = any((self._workspace / os.fsdecode(path)).is_dir() for path in deleted)
        renames = "--no-renames" if is_swap else "--find-renames"
        command = ("git", "diff", "--cached", "--binary", renames, "--no-ext-diff", tree)
        with subprocess.Popen(command, stdout=subprocess.PIPE, env=self._env, cwd=self._workspace) as diff:
            assert diff.stdout is not None
            while chunk := diff.stdout.read(CHUNK_BYTES):
                yield chunk
        if diff.returncode:
            raise RuntimeError("its changes could not be collected")

    def delete(self) -> None:
        """Delete what can be deleted of the copy and its archives. No task has a mount in either.

        The engine deletes them too, but only after it has written them to disk, which takes far longer.
        """
        with suppress(RuntimeError, OSError):
            entries = [bytes(entry) for top in (self._workspace, self._scratch) for entry in top.iterdir()]
            in_parallel = f"--max-procs={_DELETERS}", f"--max-args={len(entries) // _DELETERS + 1}"
            self._run(
                "xargs", "--null", *in_parallel, "rm", "-rf", "--one-file-system", stdin=_joined(entries)
            )

    def _export(self, files: dict[bytes, _Stat]) -> bytes:
        """Return a commit for git fast-import, which writes one pack and not a file for each file."""
        parts = [
            b"commit refs/heads/work\ncommitter hermesctl <hermesctl@localhost> %d +0000\n" % time.time(),
            b"data <<END\nThe project as it was given\nEND\n",
        ]
        for path, found in files.items():
            file = self._workspace / os.fsdecode(path)
            if stat.S_ISLNK(found.mode):
                mode, content = 120000, os.readlink(bytes(file))  # noqa: PTH115 - a Path would tidy it
            else:
                mode, content = 755 if found.mode & stat.S_IXUSR else 644, file.read_bytes()
            quoted = re.sub(rb'["\\\n]', lambda one: b"\\%03o" % ord(one[0]), path)
            parts += b'M %d inline "%s"\ndata %d\n' % (mode, quoted, len(content)), content
        return b"".join(parts)

    def _baseline_with_touched_files(self) -> str:
        """Add the files that were written, moved or deleted as they were unpacked. Return the tree's id."""
        # Only those that git lists: a path through a folder that has become a link still has its stat.
        now = self._stats(self._untracked() & self._untouched)
        touched = {path for path in self._untouched if now.get(path) != self._stats_before[path]}
        self._untouched -= touched
        for archive in {self._archive_of[path] for path in touched}:
            self._track_originals(archive, [path for path in touched if self._archive_of[path] == archive])
        return self._git("write-tree").decode().strip()

    def _track_originals(self, archive: Path, paths: list[bytes]) -> None:
        (folder := archive.with_suffix("")).mkdir()
        names = _joined(sorted(paths))
        only = (
            ("--null", "--no-unquote", "--occurrence", "--files-from=-") if len(paths) <= _MAX_NAMES else ()
        )
        self._run(*_EXTRACT, f"--file={archive}", f"--directory={folder}", *only, stdin=names)
        add = "git", "-C", str(folder), "update-index", "--add", "-z", "--stdin"
        self._run(*add, stdin=names, env={"GIT_WORK_TREE": str(folder)})

    def _track_new_files(self) -> None:
        new = self._untracked("--exclude-standard") - self._untouched
        new -= self._by_products(new)
        given = {(one.inode, one.size) for one in self._stats_before.values()}  # a move takes no room
        large = {
            path
            for path, now in self._stats(new - self._from_setup).items()
            if now.size > MAX_PATCH_BYTES and (now.inode, now.size) not in given
        }
        self.too_large = sorted(map(_shown, large))
        self._track(new := new - large)
        if refused := new - set(_split(self._git("ls-files", "-z"))):
            raise RuntimeError(f"a patch cannot hold the path {os.fsdecode(min(refused))!r}")
        if self._patched:
            self._track(self._patched & self._ignored())

    def _by_products(self, paths: set[bytes]) -> set[bytes]:
        """Return those new files that are an agent's notes, or in an environment or a cache."""
        asked_for = set(map(os.fsencode, self.asked_for))

        @cache
        def is_by_product(step: bytes) -> bool:
            if step in self._project or step in asked_for:
                return False
            path = self._workspace / os.fsdecode(step)
            if path.name == NOTES:
                return NOTES not in self.asked_for
            is_part = path.name in VENV_PARTS and has_become_environment(path.parent)
            return is_part or (path.is_dir() and is_generated(path))

        def has_become_environment(folder: Path) -> bool:
            mark = (folder / VENV_MARK).relative_to(self._workspace)
            is_known = bytes(mark) in self._project or {bytes(mark), bytes(mark.parent)} & asked_for - {b"."}
            return not is_known and (folder / VENV_MARK).is_file()

        return {path for path in paths - asked_for if any(map(is_by_product, _steps(path)))}

    def _note_left_out(self) -> None:
        """Name what is new and not in the patch, by its outermost folder that holds nothing else."""
        rest = self._others() - self._from_setup
        kept = self._project | {step for path in _split(self._git("ls-files", "-z")) for step in _steps(path)}
        names = set()
        for path in rest:
            step = next((step for step in _steps(path) if step not in kept), path)
            names.add(step if step == path else step + b"/")
        self.left_out = sorted(map(_shown, names))

    def _track_moves_to_ignored_names(self, tree: str, deleted: list[bytes]) -> None:
        """Track each ignored file that a deleted one has become, and each such file among by-products."""
        new = self._stats(self._others() - self._from_setup)
        # An inode is used again once its file is deleted, so it is no proof by itself.
        old = {self._stats_before[path].inode: path for path in deleted if path in self._stats_before}
        moved = {
            path
            for path, now in new.items()
            if (source := old.get(now.inode))
            and (self._stats_before[source].modified == now.modified or _stem(source) == _stem(path))
        }
        self._track(moved)
        # A file that was copied or rewritten on its way is known by its content, as git knows a rename.
        if lost := self._changed(tree, "--find-renames", "--diff-filter=D"):
            others = {path for path in new.keys() - moved if new[path].size}
            self._track(others)
            status = _split(
                self._git("diff", "--cached", "-z", "--name-status", "-M", "--diff-filter=R", tree)
            )
            renames = dict(zip(status[1::3], status[2::3], strict=True))
            self._track(others - {renames.get(path) for path in lost}, "--force-remove")

    def _changed(self, tree: str, *options: str) -> list[bytes]:
        return _split(self._git("diff", "--cached", "-z", "--name-only", *options, tree))

    def _others(self) -> set[bytes]:
        """Return the new files that are not tracked, other than those that are too large."""
        new = self._untracked() - self._untouched
        return {path for path in new if _shown(path) not in self.too_large}

    def _ignored(self) -> set[bytes]:
        return self._untracked("--ignored", "--exclude-standard") - self._untouched

    def _untracked(self, *options: str) -> set[bytes]:
        return set(_split(self._git("ls-files", "-z", "--others", *options)))

    def _stats(self, paths: Iterable[bytes]) -> dict[bytes, _Stat]:
        """Return the stats of those paths that are files or links."""
        found, top = {}, os.fsencode(self._workspace) + b"/"
        for path in sorted(paths):  # folder by folder, which is faster
            with suppress(OSError):
                it = os.lstat(top + path)
                if stat.S_ISREG(it.st_mode) or stat.S_ISLNK(it.st_mode):
                    found[path] = _Stat(it.st_ino, it.st_mode, it.st_size, it.st_mtime_ns, it.st_ctime_ns)
        return found

    def _track(self, paths: Iterable[bytes], *options: str) -> None:
        if names := _joined(sorted(paths)):
            self._git("update-index", "--add", "--replace", *options, "-z", "--stdin", stdin=names)

    def _extract(self, chunks: Iterable[bytes], into: Path) -> bytes:
        """Feed an archive to tar, and return its list of the names."""
        command = *_EXTRACT, "--file=-", f"--directory={into}", "--verbose", "--quoting-style=escape"
        with TemporaryFile(dir=self._scratch) as names, TemporaryFile(dir=self._scratch) as errors:
            tar = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=names, stderr=errors, env=self._env)
            with suppress(BrokenPipeError), tar:  # its exit code tells why
                assert tar.stdin is not None
                tar.stdin.writelines(chunks)
            if tar.returncode:
                errors.seek(0)
                raise _failure(errors.read())
            names.seek(0)
            return names.read()

    def _git(self, *arguments: str, stdin: bytes = b"") -> bytes:
        if not self._repository.exists():
            self._run("git", "init", "--quiet", "--template=")
            (info := self._repository / "info").mkdir()
            (info / "attributes").write_text("* -text -filter -ident !working-tree-encoding\n")
            users = self._scratch / "rules/ignore"
            rules = "\n".join((*_UNMARKED, "")).encode() + (users.read_bytes() if users.exists() else b"")
            (info / "exclude").write_bytes(rules)
        return self._run("git", "-c", "core.looseCompression=0", *arguments, stdin=stdin)

    def _run(self, *command: str, stdin: bytes = b"", env: dict[str, str] | None = None) -> bytes:
        env = self._env | (env or {})
        done = subprocess.run(command, input=stdin, capture_output=True, env=env, cwd=self._workspace)
        if done.returncode:
            raise _failure(done.stderr)
        return done.stdout


def _failure(stderr: bytes) -> RuntimeError:
    return RuntimeError(stderr.decode(errors="replace").strip()[-1000:])


def _saved(chunks: Iterable[bytes], path: Path) -> Iterator[bytes]:
    """Yield the chunks, and write each to a file on its way."""
    with path.open("wb") as file:
        for chunk in chunks:
            file.write(chunk)
            yield chunk


def _split(output: bytes) -> list[bytes]:
    return output.split(b"\0")[:-1]


def _joined(paths: Iterable[bytes]) -> bytes:
    return b"".join(path + b"\0" for path in paths)


def _steps(path: bytes) -> Iterator[bytes]:
    """Yield a path's folders, outermost first, and then the path."""
    return accumulate(path.split(b"/"), lambda folder, name: folder + b"/" + name)


def _as_pattern(path: bytes) -> bytes:
    return re.sub(rb"[][*?\\ ]", rb"\\\g<0>", path).replace(b"\n", b"?")


def _shown(path: bytes) -> str:
    return path.decode(errors="backslashreplace")


def _stem(path: bytes) -> str:
    return PurePosixPath(os.fsdecode(path)).stem


tree = Tree(WORKSPACE, _SCRATCH)
