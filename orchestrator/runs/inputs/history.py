"""Builds the .git that a task with `history` gets: the commits that lead to HEAD, and nothing else.

It is a new repository, so none of the user's settings, hooks, remotes, stashes or other branches is in it.
"""

import os
import shutil
import tarfile
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from orchestrator.errors import HermesError, TooLarge, Unsupported
from orchestrator.git.run import bare_environment, run_git
from orchestrator.runs.inputs.checkout import Checkout, agent_can_write, trusted_checkout
from orchestrator.store.store import Store

MAX_BYTES = 2 * 2**30
_BRANCH = "work"
_OR_DO_WITHOUT = "or go without history."


def require_history(store: Store, folder: Path | None) -> Checkout:
    """Return the checkout that holds a workspace. Refuse one that is missing, untrusted or has no commit."""
    if folder is None:
        raise Unsupported("history needs a workspace", fix=f'Add workspace = ".", {_OR_DO_WITHOUT}')
    if (checkout := trusted_checkout(store, folder)) is None:
        if agent_can_write(store, folder):
            raise Unsupported(
                f"the history of {folder} cannot be given, since an agent can write there",
                "Git is never run on a repository that an agent can change.",
                f"Work on a clone of your own, {_OR_DO_WITHOUT}",
            )
        raise Unsupported(
            f"{folder} has no history to give",
            "It is not in a git checkout, or git refuses that checkout, or an agent can write part of it.",
            f"Choose a folder in a checkout of your own, {_OR_DO_WITHOUT}",
        )
    if not checkout.git("rev-list", "-1", "--ignore-missing", "HEAD", "--", *_paths(checkout)):
        raise Unsupported(f"{folder} has no commits yet", fix=f"Commit its files, {_OR_DO_WITHOUT}")
    return checkout


def pack_history(checkout: Checkout, ignore_rules: str, archive: Path, tip: str = "HEAD") -> None:
    """Write a tar file that holds a .git for the checkout's folder. Refuse a history over MAX_BYTES."""
    with tempfile.TemporaryDirectory(dir=archive.parent) as scratch:
        git_dir = Path(scratch, ".git")
        git = partial(run_git, Path(scratch), env=bare_environment() | {"GIT_DIR": str(git_dir)})
        hashing = _ask(checkout, "--show-object-format")
        git("init", "--quiet", "--template=", f"--initial-branch={_BRANCH}", f"--object-format={hashing}")
        (git_dir / "objects/info/alternates").write_bytes(os.fsencode(_git_path(checkout, "objects")))
        if checkout.prefix:
            git("fast-import", "--quiet", stdin=b"".join(_subfolder_commits(checkout, tip)))
        else:
            if (shallow := _git_path(checkout, "shallow")).exists():
                shutil.copyfile(shallow, git_dir / "shallow")
            git("update-ref", "HEAD", _ask(checkout, tip))
        try:
            git("repack", "-a", "-d", "-n", "--quiet", "--no-write-bitmap-index")
        except HermesError as error:
            raise HermesError(
                f"the history of {checkout.root} could not be read",
                error.detail,
                f"A partial clone lacks old files: use a full one, {_OR_DO_WITHOUT}",
            ) from None
        if sum(file.stat().st_size for file in git_dir.glob("objects/pack/*")) > MAX_BYTES:
            raise TooLarge(
                f"the history of {checkout.root} is over {MAX_BYTES >> 30} GiB",
                fix=f"Work on a clone made with --depth, {_OR_DO_WITHOUT}",
            )
        (git_dir / "objects/info/alternates").unlink()
        shutil.rmtree(git_dir / "logs", ignore_errors=True)  # they name this machine and its user
        git("read-tree", "HEAD")
        (git_dir / "info").mkdir(exist_ok=True)
        (git_dir / "info/exclude").write_text(ignore_rules)
        with tarfile.open(archive, "w", format=tarfile.GNU_FORMAT) as tar:
            tar.add(git_dir, ".git")


def _subfolder_commits(checkout: Checkout, tip: str) -> Iterator[bytes]:
    """Yield, for git fast-import, the commits that touch the folder, with that folder as their root.

    The rest of a monorepo was not given, so it stays out of the history too. The commits get new ids.
    """
    fields = "%H%n%P%nauthor %an <%ae> %ad%ncommitter %cn <%ce> %cd%n%B"
    options = (
        "-z --parents --topo-order --reverse --date=raw --encoding=UTF-8 --no-show-signature --no-follow"
    )
    log = checkout.git("log", *options.split(), f"--format={fields}", tip, "--", *_paths(checkout))
    commits = [commit.split(b"\n", 4) for commit in log.split(b"\0")[:-1]]
    wanted = b"".join(b"%s:%s\n" % (commit[0], os.fsencode(checkout.prefix[:-1])) for commit in commits)
    trees = checkout.git("cat-file", "--batch-check=%(objectname) %(objecttype)", stdin=wanted).splitlines()
    marks = {commit[0]: number for number, commit in enumerate(commits, 1)}
    branch = f"refs/heads/{_BRANCH}".encode()
    for (name, parents, author, committer, message), tree in zip(commits, trees, strict=True):
        yield b"reset %s\ncommit %s\nmark :%d\n" % (branch, branch, marks[name])
        yield b"%s\n%s\ndata %d\n%s\n" % (author, committer, len(message), message)
        for index, parent in enumerate(parents.split()):
            yield b"%s :%d\n" % (b"merge" if index else b"from", marks[parent])
        yield b'M 040000 %s ""\n' % tree.split()[0] if tree.endswith(b" tree") else b"deleteall\n"


def _paths(checkout: Checkout) -> list[str]:
    return [f":(literal){checkout.prefix}"] if checkout.prefix else []


def _git_path(checkout: Checkout, name: str) -> Path:
    return checkout.root / _ask(checkout, "--git-path", name)


def _ask(checkout: Checkout, *question: str) -> str:
    return os.fsdecode(checkout.git("rev-parse", *question)[:-1])
