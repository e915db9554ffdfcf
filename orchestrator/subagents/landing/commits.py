"""Makes a commit for each task in the user's repository, with the user's identity, hooks and signing.

The commits are made in a temporary work tree that starts from HEAD. So neither they nor the hooks ever see
an uncommitted edit, and nothing that the user can see changes until `publish`.
"""

import os
import re
import tempfile
import textwrap
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path

from orchestrator.errors import Busy, Conflict, HermesError, NotFound, Unsupported, UsageError
from orchestrator.files.text import listed
from orchestrator.store.store import Store
from orchestrator.subagents.inputs.checkout import Checkout, checkout_root, trusted_checkout
from orchestrator.subagents.landing.merging import Change, TaskChange, Unmerged, both_file_and_folder
from orchestrator.subagents.landing.patches import LINK, Blob, Files
from orchestrator.subagents.runs import Run

_TRAILER = "Hermes-Task"
_WITHOUT = "Or land the files without --commit and --branch."
_IN_PROGRESS = {
    "MERGE_HEAD": "merge",
    "rebase-merge": "rebase",
    "rebase-apply/applying": "am",
    "rebase-apply": "rebase",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
}
_COMMIT_SETTINGS = ("user.", "author.", "committer.", "commit.", "gpg.", "filter.")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_SUBJECT_WIDTH = 72
_MAX_ANSWER = 4000


@dataclass(frozen=True)
class Commit:
    task: str
    commit: str | None
    """None in a dry run."""
    subject: str


@dataclass(frozen=True)
class Repository:
    """A checkout that is ready for commits. Paths are relative to the workspace, which may be a subfolder."""

    checkout: Checkout
    head: str
    branch: str
    """The branch that gets the commits."""
    is_new_branch: bool
    scratch: Path
    env: Mapping[str, str]

    def committed(self, paths: Collection[str]) -> Files:
        """Return these files as HEAD has them."""
        return self._read(self._listing(), paths)

    def as_stored(self, files: Files, committed: Files) -> Files:
        """Convert working files as `git add` does, by the repository's attributes and filters."""

        def convert(path: str, blob: Blob) -> Blob:
            if blob.mode == LINK:
                return blob
            stored = committed[path].content if path in committed else b""
            if b"\r\n" in stored and self._cleaned(path, stored) == stored.replace(b"\r\n", b"\n"):
                return blob  # git leaves the line ends of a file that was committed with CRLF
            return Blob(blob.mode, self._cleaned(path, blob.content))

        return {path: convert(path, blob) for path, blob in files.items()}

    def require_room(self, change: Change) -> None:
        """Refuse a file inside a submodule, or in place of a folder that HEAD has other files in."""
        if blocked := both_file_and_folder({*(self._listing().keys() - change.before.keys()), *change.after}):
            raise Conflict(
                f"the patches do not fit {listed(blocked)}, a submodule, file or folder in HEAD",
                fix=f"Land the other tasks by name. {_WITHOUT}",
            )

    def index_change(self, change: Change) -> Change:
        """Return what the index needs so that, after these commits, just the same edits are staged."""
        if (lock := self._git_path("index.lock")).exists():
            raise Busy(f"another git command is at work: {lock} exists", fix="Try again when it has ended.")
        entries = self._entries("ls-files", "--stage", "-z")
        staged = self._read(entries, {*change.before, *change.after})
        try:
            merged = change.merged_into(staged)
            if blocked := both_file_and_folder({*(entries.keys() - staged.keys()), *merged}):
                raise Unmerged(blocked)
        except Unmerged as conflict:
            raise Conflict(
                f"the commits conflict with what is staged for {listed(conflict.paths)}",
                fix="Commit or unstage that first, or land on a new branch: --branch NAME",
            ) from None
        return Change(staged, merged)

    @contextmanager
    def checked_out(self, change: Change) -> Iterator[Path]:
        """Yield a temporary copy of the workspace, as HEAD has it with this change."""
        with self._without_storing()._work_tree() as tree:
            tree._check_out(change)
            (folder := tree.checkout.root / self.checkout.prefix).mkdir(parents=True, exist_ok=True)
            yield folder

    def commit_each(self, run: Run, steps: Sequence[tuple[TaskChange, Change]]) -> list[Commit]:
        """Make the commits, one on top of the other. No branch has them yet."""
        commits = []
        with self._work_tree() as tree:
            for task_change, change in steps:
                name, text = task_change.task.id, commit_message(run, task_change)
                expected = tree._check_out(change)
                try:
                    tree._git("commit", "--quiet", "--cleanup=whitespace", "--file=-", stdin=text.encode())
                except HermesError as error:
                    raise HermesError(
                        f"git refused the commit of task '{name}'",
                        error.detail,
                        f"Fix what your hook or signing program reports. {_WITHOUT}",
                    ) from None
                if altered := tree._text("diff-tree", "-r", "--name-only", expected, "HEAD"):
                    raise HermesError(
                        f"a commit hook rewrote the work of task '{name}', in {listed(altered.splitlines())}",
                        fix="Land the files without --commit and --branch, and commit them yourself.",
                    )
                commits.append(Commit(name, tree._text("rev-parse", "HEAD"), text.partition("\n")[0]))
        return commits

    def publish(self, tip: str, index: Change) -> None:
        """Point the branch at a commit, unless it has moved meanwhile, and bring the index along.

        After an error or Ctrl-C the index is put back. Once the branch has the commit, Ctrl-C is too late.
        """
        ref, expected = f"refs/heads/{self.branch}", "" if self.is_new_branch else self.head
        try:
            self._stage(index)
            self._git("update-ref", "-m", "hermesctl: runs apply", ref, tip, expected)
        except (HermesError, KeyboardInterrupt):
            if _ask(self.checkout, "rev-parse", "--verify", ref) != tip:
                self._stage(Change(index.after, index.before))
                raise

    @contextmanager
    def _work_tree(self) -> Iterator["Repository"]:
        """Yield a linked work tree at HEAD. The repository has no record of it, so a crash leaves nothing."""
        settings = (row.partition("\n") for row in self._text("config", "--list", "-z").split("\0"))
        forced = [
            # An includeIf that matches the user's checkout does not match this one.
            *(
                (key, value if has else "true")
                for key, has, value in settings
                if key.startswith(_COMMIT_SETTINGS)
            ),
            ("core.hooksPath", str(self._git_path("hooks"))),
            *((key, "false") for key in ("core.fsmonitor", "core.sparseCheckout", "maintenance.auto")),
            ("submodule.recurse", "false"),
        ]
        env = {**self.env, "GIT_CONFIG_COUNT": str(len(forced))}
        for number, (key, value) in enumerate(forced):
            env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        with tempfile.TemporaryDirectory(dir=self.scratch) as temporary:
            git_dir, root = Path(temporary, "git"), Path(temporary, "tree")
            git_dir.mkdir()
            root.mkdir()
            common = self.checkout.root / self._text("rev-parse", "--git-common-dir")
            (git_dir / "commondir").write_bytes(os.fsencode(common))
            (git_dir / "HEAD").write_text(f"{self.head}\n")
            (root / ".git").write_bytes(b"gitdir: " + os.fsencode(git_dir))
            yield replace(self, checkout=Checkout(root, self.checkout.prefix), env=env)

    def _check_out(self, change: Change) -> str:
        """Make a temporary work tree and its index hold HEAD with a change. Return that tree's id."""
        draft = replace(self, env={**self.env, "GIT_INDEX_FILE": str(self.checkout.root.with_name("index"))})
        draft._git("read-tree", "HEAD")
        draft._stage(change)
        self._git("read-tree", "--reset", "-u", tree := draft._text("write-tree"))
        return tree

    def _stage(self, change: Change) -> None:
        rows = []
        for path in sorted(change.paths, key=lambda path: path in change.after):
            entry = f"0 {'0' * len(self.head)}"
            if blob := change.after.get(path):
                entry = f"{blob.mode} {self._text('hash-object', '-w', '--stdin', stdin=blob.content)}"
            rows.append(os.fsencode(f"{entry}\t{self.checkout.prefix}{path}\0"))
        if rows:
            self._git("update-index", "-z", "--index-info", stdin=b"".join(rows))

    def _cleaned(self, path: str, content: bytes) -> bytes:
        trial = self._without_storing()
        arguments = ("hash-object", "-w", "--stdin", f"--path={self.checkout.prefix}{path}")
        return trial._git(
            "cat-file", "blob", trial._text("-c", "core.safecrlf=false", *arguments, stdin=content)
        )

    def _without_storing(self) -> "Repository":
        """Return this repository with a temporary folder for its new objects."""
        return replace(self, env={**self.env, "GIT_OBJECT_DIRECTORY": str(self.scratch / "objects")})

    def _listing(self) -> dict[str, tuple[str, str]]:
        return self._entries("ls-tree", "-r", "-z", self.head)

    def _entries(self, *arguments: str) -> dict[str, tuple[str, str]]:
        """Return each path's mode and object id, from ls-tree or ls-files."""
        rows = (row.split("\t", 1) for row in self._text(*arguments).split("\0")[:-1])
        return {
            path.removeprefix(self.checkout.prefix): (entry.split()[0], max(entry.split(), key=len))
            for entry, path in rows
            if path.startswith(self.checkout.prefix)
        }

    def _read(self, entries: Mapping[str, tuple[str, str]], paths: Collection[str]) -> Files:
        found = {path: entries[path] for path in paths if path in entries and entries[path][0] != "160000"}
        return {path: Blob(mode, self._git("cat-file", "blob", name)) for path, (mode, name) in found.items()}

    def _git_path(self, name: str) -> Path:
        return self.checkout.root / self._text("rev-parse", "--git-path", name)

    def _text(self, *arguments: str, stdin: bytes = b"") -> str:
        return os.fsdecode(self._git(*arguments, stdin=stdin)).removesuffix("\n")

    def _git(self, *arguments: str, stdin: bytes = b"") -> bytes:
        return self.checkout.git(*arguments, stdin=stdin, env=self.env)


def committed_versions(checkout: Checkout, run: Run, history: str = "HEAD") -> dict[str, int]:
    """Return each task's last committed version. `history` is for `git log`, such as HEAD or --branches."""
    since, trailers = f"--since={run.created - timedelta(days=1):%F}", f"--format=%(trailers:key={_TRAILER})"
    values = _ask(checkout, "log", "--no-show-signature", "--reverse", since, trailers, history, "--")
    return {task: int(version) for task, version in re.findall(rf"{run.id} (\S+) v(\d+)", values)}


def open_repository(store: Store, folder: Path, new_branch: str | None, scratch: Path) -> Repository:
    """Return the repository around a folder. Refuse one in which the commits could not be made."""
    checkout = _checkout(store, folder)
    git_dir = Path(_ask(checkout, "rev-parse", "--absolute-git-dir"))
    for marker, verb in _IN_PROGRESS.items():
        if (git_dir / marker).exists():
            raise Busy(f"a git {verb} is in progress", fix=f"Finish it, or give it up: git {verb} --abort")
    if not (current := _ask(checkout, "symbolic-ref", "HEAD").removeprefix("refs/heads/")):
        raise HermesError("HEAD is detached", fix="Get on a branch first: git switch -c NAME")
    if not (head := _ask(checkout, "rev-parse", "--verify", "HEAD")):
        raise HermesError(f"the branch {current} has no commit yet", fix=f"Make the first one. {_WITHOUT}")
    if not all(_ask(checkout, "var", f"GIT_{role}_IDENT") for role in ("AUTHOR", "COMMITTER")):
        raise HermesError(
            "git does not know who you are",
            fix="Tell it: git config user.name NAME && git config user.email ADDRESS",
        )
    if new_branch is not None:
        _require_free(checkout, new_branch)
    (scratch / "objects/info").mkdir(parents=True)
    objects = checkout.root / _ask(checkout, "rev-parse", "--git-path", "objects")
    (scratch / "objects/info/alternates").write_bytes(os.fsencode(objects))
    return Repository(checkout, head, new_branch or current, new_branch is not None, scratch, {})


def commit_message(run: Run, change: TaskChange) -> str:
    """Return a task's goal as the subject, its answer as the body, and a trailer that names the task."""
    goal, answer = (
        _CONTROL.sub("", text).strip() for text in (change.task.goal, run.files(change.task).read_answer())
    )
    first_line = " ".join(goal.partition("\n")[0].split()).removesuffix(".")
    subject = next(
        iter(textwrap.wrap(first_line, _SUBJECT_WIDTH, max_lines=1, placeholder="...")), change.task.id
    )
    parts = (
        subject,
        "" if goal.removesuffix(".") == subject else goal,
        answer if len(answer) <= _MAX_ANSWER else f"{answer[:_MAX_ANSWER]}...",
        f"{_TRAILER}: {run.id} {change.task.id} v{change.version}",
    )
    return "\n\n".join(filter(None, parts)) + "\n"


def _checkout(store: Store, folder: Path) -> Checkout:
    if checkout := trusted_checkout(store, folder):
        return checkout
    if checkout_root(folder) is None:
        raise NotFound(f"{folder} is not in a git checkout", fix=f"Name one with --to DIR. {_WITHOUT}")
    raise Unsupported(
        f"git is not run in {folder}: an agent could write that checkout, or git does not accept it",
        "Git runs the hooks and filters that a checkout names.",
        f"Name a clone of your own with --to DIR. {_WITHOUT}",
    )


def _require_free(checkout: Checkout, branch: str) -> None:
    if branch == "@" or not branch or _ask(checkout, "check-ref-format", "--branch", branch) != branch:
        raise UsageError(f"{branch!r} is not a valid branch name", fix="Choose one such as agents/fix-dates.")
    for other in _ask(checkout, "for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads").splitlines():
        if f"{other}/".startswith(f"{branch}/") or branch.startswith(f"{other}/"):
            raise Conflict(
                f"there is a branch {other} already",
                fix="Choose another name, or switch to that branch and add to it with --commit.",
            )


def _ask(checkout: Checkout, *arguments: str) -> str:
    """Return git's answer, or nothing if it fails."""
    try:
        return os.fsdecode(checkout.git(*arguments)).removesuffix("\n")
    except HermesError:
        return ""
