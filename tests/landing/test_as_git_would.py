"""Random work lands in each kind of repository as it does by `git apply`, `git add` and `git commit`."""

import os
import random
import shlex
import subprocess
from dataclasses import dataclass

import pytest
import tomli_w

from driver import plant
from fake.subagents import writing
from landing.repositories import LINES, Saved, sh
from subagents.test_copies import Copy

pytestmark = pytest.mark.slow

NAMES = ("a.txt", "b.txt", "c.dat", "d.dat", "with space.txt", "ünï.txt", "deep/e.txt", "[glob]*.txt")
FILES = {f"src/{name}": f"{name} $Id$\n{LINES}" for name in NAMES}
# No patch touches these.
FILES |= {name: f"{name}\n{LINES}" for name in ("one.txt", "two.txt", "far/f.txt", "far/away/g.dat")}
START = "git add .; git commit -qm Start"
INIT = f"git init -q; {START}"
CRLF = r"sed -i 's/$/\r/' src/*.txt"
CHECK_OUT = "rm -r src; git checkout -q ."
LFS = "git init -q; git lfs install --local; git lfs track '*.dat'"
ORIGIN = f"""
    {INIT}; echo more | tee -a far/f.txt one.txt src/b.txt; git commit -qam More
    git config uploadpack.allowFilter true; git config uploadpack.allowAnySHA1InWant true
    mv ../repo ../origin; cd ..
"""
CONE = "git sparse-checkout set src"


def partial(options, then="true"):
    return f"{ORIGIN}\ngit clone -q {options} file://$PWD/origin repo; cd repo; {then}"


def attributes(line):
    return f"echo {shlex.quote(line)} > .gitattributes"


@dataclass(frozen=True)
class Kind:
    setup: str
    """Runs in `repo`, which holds FILES."""
    workspace: str = "repo"
    also: str = "true"
    """What the subagent does after its random edits."""
    program: str = "git"
    edits: bool = True


KINDS = {
    "plain": Kind(INIT),
    "with the user's own edits": Kind(
        f"{INIT}; echo staged >> one.txt; git add .; echo more | tee -a one.txt two.txt untracked.txt"
    ),
    "reftable": Kind(f"git init -q --ref-format=reftable; {START}"),
    "sha256": Kind(f"git init -q --object-format=sha256; {START}"),
    "git-crypt": Kind(
        f"git init -q; git-crypt init; {attributes('*.dat filter=git-crypt diff=git-crypt')}; {START}",
        also="echo secret | tee -a src/c.dat src/new.dat",
        program="git-crypt",
    ),
    "LFS": Kind(f"{LFS}; {START}", also="echo small | tee -a src/c.dat src/new.dat", program="git-lfs"),
    "LFS, a file that grows past 1 kB": Kind(
        f"{LFS}; {START}", also="seq 1000 >> src/c.dat", program="git-lfs"
    ),
    "LFS, with unfetched files": Kind(
        f"""{LFS}; {START}; mv ../repo ../origin; cd ..
        GIT_LFS_SKIP_SMUDGE=1 git clone -q file://$PWD/origin repo; cd repo
        git lfs install --local; git lfs pull --include 'src/*'""",
        also="echo more >> src/c.dat",
        program="git-lfs",
    ),
    "sparse": Kind(f"{INIT}; {CONE}"),
    "sparse index": Kind(f"{INIT}; {CONE} --sparse-index"),
    "sparse, with a new file outside the cone": Kind(f"{INIT}; {CONE}", also="mkdir far; echo new > far/new"),
    "partial clone": Kind(partial("--filter=blob:none")),
    "partial and sparse clone": Kind(partial("--filter=blob:none --sparse", CONE)),
    "treeless clone, sparse index": Kind(partial("--filter=tree:0 --sparse", f"{CONE} --sparse-index")),
    "shallow clone": Kind(partial("--depth=1")),
    "autocrlf": Kind(f"{INIT}; git config core.autocrlf true; {CHECK_OUT}"),
    "autocrlf=input": Kind(f"git init -q; git config core.autocrlf input; {CRLF}; {START}"),
    "text=auto": Kind(f"{attributes('* text=auto')}; {CRLF}; {INIT}"),
    "eol=crlf": Kind(f"{attributes('*.txt text eol=crlf')}; {INIT}; {CHECK_OUT}"),
    "committed with CRLF, then autocrlf": Kind(f"{CRLF}; {INIT}; git config core.autocrlf true"),
    "committed with CRLF, then text=auto": Kind(f"{CRLF}; {INIT}; {attributes('* text=auto')}; {START}"),
    "ident": Kind(f"{attributes('*.txt ident')}; {INIT}; {CHECK_OUT}"),
    "fileMode=false": Kind(
        f"chmod +x src/a.txt; {INIT}; git config core.fileMode false; chmod -x src/a.txt; chmod +x src/c.dat",
        also="echo more >> src/c.dat",
    ),
    "skip-worktree": Kind(f"{INIT}; git update-index --skip-worktree one.txt two.txt; echo mine >> one.txt"),
    "assume-unchanged": Kind(f"{INIT}; git update-index --assume-unchanged one.txt; echo mine >> one.txt"),
    "intent-to-add": Kind(f"{INIT}; echo mine > src/later.txt; git add -N src/later.txt"),
    "index v4": Kind(f"{INIT}; git update-index --index-version 4"),
    "split index": Kind(f"{INIT}; git config core.splitIndex true; git update-index --split-index"),
    "linked worktree": Kind(f"{INIT}; git worktree add -q ../linked", workspace="linked"),
    "subfolder": Kind(f"{attributes('*.txt text eol=crlf')}; {INIT}; {CHECK_OUT}", workspace="repo/src"),
    "a patch that adds .gitattributes": Kind(
        INIT, also=rf"{attributes('*.crlf text')}; printf 'one\r\ntwo\r\n' > src/new.crlf"
    ),
    "a patch that changes .gitattributes": Kind(
        f"{attributes('*.crlf text')}; {INIT}",
        also=rf"{attributes('*.crlf -text')}; printf 'one\r\ntwo\r\n' > src/new.crlf",
    ),
    "detached HEAD": Kind(f"{INIT}; git switch -q --detach"),
    "unborn HEAD": Kind("git init -q; git add one.txt", also="echo new | tee new src/new.txt", edits=False),
}


def edit_at_random(folder, chance):
    """Change a line of a.txt, and do something else to each of five other files."""

    def change(file):
        number = chance.randrange(1, 21)
        file.write_bytes(file.read_bytes().replace(b"line %d" % number, b"changed %d" % number, 1))

    def rename(file):
        change(file.rename(file.with_name(f"moved {file.name}")))

    def add(file):
        ending = chance.choice([b"\n", b"\r\n", b"", b"\0\xff"])
        file.with_name(f"beside {file.name}").write_bytes(b"new $Id$" + ending)

    def make_link(file):
        file.unlink()
        file.symlink_to("a.txt")

    def make_folder(file):
        file.unlink()
        plant(file, {"inner.txt": "inner\n"})

    def make_executable(file):
        file.chmod(0o755)

    actions = (change, change, rename, add, make_link, make_folder, make_executable, os.unlink)
    change(folder / "a.txt")
    for name in chance.sample([name for name in NAMES if name not in ("a.txt", "c.dat")], 5):
        chance.choice(actions)(folder / name)


class Checkout:
    def __init__(self, hermes, kind):
        self._hermes, self._kind, self._place = hermes, kind, hermes.folder / "checkouts"
        sh(plant(self._place / "repo", FILES), kind.setup)
        self.folder = self._place / kind.workspace

    def git(self, arguments):
        command = ["git", "--no-optional-locks", "--literal-pathspecs", *shlex.split(arguments)]
        return subprocess.check_output(command, cwd=self.folder).decode(errors="replace")

    def hand_out(self, seed):
        """Make a run whose task has done random work."""
        source = "." if self.folder.name == "src" else "src"
        named = tuple(os.path.normpath(f"{source}/{name}") for name in NAMES if name.endswith(".dat"))
        copy = Copy(self._hermes, self.folder, self._hermes.folder / "box", files=named)
        if self._kind.edits:
            edit_at_random(copy.folder / source, random.Random(seed))
        sh(copy.folder, self._kind.also)
        self.run = copy.finish()
        self._patch = self._hermes.root / "runs" / self.run / "tasks/a/changes.patch"
        self._saved = Saved(self._place, self._hermes.root / "runs")

    def start_over(self):
        self._saved.restore()
        sh(self.folder, "git status")  # the copies have other inodes than the index knows

    def apply_by_git(self):
        """A subagent's patch is of the files' own bytes, so `git apply` must convert nothing."""
        neutral = self._hermes.folder / "neutral.git"
        sh(self._hermes.folder, f"git init -q --bare --object-format=sha1 {neutral}")
        plant(neutral, {"info/attributes": "* -text -filter -ident\n"})
        before = self.files()
        self.git(f"--git-dir={neutral} --work-tree=. apply --whitespace=nowarn {self._patch}")
        return {path for path, _ in before.items() ^ self.files().items()}

    def commit_by_git(self, paths):
        # A file that has become a folder stands for all that is in it.
        names = shlex.join(sorted(path for path in paths if path.rpartition("/")[0] not in paths))
        self.git(f"add --sparse -- {names}")
        if not self.git("diff --cached --name-only -- one.txt"):
            self.git("commit -qm Work")
            return
        # The user has staged it. `git commit --only` would leave it out, but fails on such a folder.
        entry = shlex.quote(self.git("ls-files --stage one.txt"))
        self.git("reset -q -- one.txt")
        self.git("commit -qm Work")
        sh(self.folder, f"printf %s {entry} | git update-index --index-info")

    def undo_by_a_patch(self):
        """`git apply --index` refuses a file whose stat differs from its entry's, and refreshes nothing."""
        parent = self.git("log -1 --format=%P").strip() or "$(git mktree </dev/null)"
        sh(self.folder, f"git diff-tree -p --binary HEAD {parent} | git apply --index --whitespace=nowarn")

    def files(self):
        return {
            str(path.relative_to(self.folder)): (
                path.readlink() if path.is_symlink() else (path.read_bytes(), path.stat().st_mode & 0o100)
            )
            for top in self.folder.iterdir()
            if top.name != ".git"
            for path in (top, *top.rglob("*"))
            if path.is_symlink() or not path.is_dir()
        }

    def commit(self, revision):
        parents = self.git(f"log -1 --format=%P {revision}")
        return {"parents": parents, "tree": self.git(f"ls-tree -r --full-tree {revision}").splitlines()}

    def state(self):
        index, *shared = self.git("rev-parse --git-path index --shared-index-path").splitlines()
        return {
            "index": self.git("ls-files --stage -v --sparse").splitlines(),
            "index version": (self.folder / index).read_bytes()[7],
            "index is split": bool(shared),
            "status": self.git("status --porcelain --branch --untracked-files=all").splitlines(),
            "files": self.files(),
        }

    def not_downloaded(self):
        objects = self.git("rev-list --objects --all --missing=print").splitlines()
        return {line for line in objects if line.startswith("?")}

    def in_lfs(self):
        return {path.name for path in (self._place / "repo/.git/lfs/objects").glob("*/*/*")}

    def stored(self):
        return self.not_downloaded(), self.in_lfs()


@pytest.mark.parametrize("seed", range(int(os.environ.get("LANDING_SEEDS", "2"))))
@pytest.mark.parametrize("kind", KINDS)
def test_files_commit_and_index_are_as_git_would_leave_them(fake, at_home, needs, use_recent_git, kind, seed):
    needs(KINDS[kind].program)
    if seed % 2 or kind == "reftable":
        use_recent_git(fake)
    checkout = Checkout(at_home(fake), KINDS[kind])
    checkout.hand_out(f"{kind} {seed}")
    checkout.start_over()
    before, not_downloaded = checkout.state(), checkout.not_downloaded()
    paths = checkout.apply_by_git()
    applied = checkout.state()
    checkout.commit_by_git(paths)
    stored, committed, commit = (not_downloaded, checkout.in_lfs()), checkout.state(), checkout.commit("HEAD")
    checkout.undo_by_a_patch()
    undone = checkout.state()

    checkout.start_over()
    fake.ok("runs", "apply", checkout.run)
    assert checkout.state() == applied

    checkout.start_over()
    fake.ok("runs", "apply", checkout.run, "--branch", "work")
    assert checkout.stored() == stored
    assert checkout.commit("work") == commit
    assert checkout.state() == before

    checkout.start_over()
    fake.ok("runs", "apply", checkout.run, "--commit")
    assert checkout.stored() == stored
    assert checkout.commit("HEAD") == commit
    assert checkout.state() == committed
    checkout.undo_by_a_patch()
    assert checkout.state() == undone


@pytest.mark.parametrize(("flag", "tag"), [("--assume-unchanged", "h"), ("--skip-worktree", "S")])
def test_a_flagged_file_that_the_patch_changes_is_committed_and_keeps_its_flag(fake, at_home, flag, tag):
    """Git is no model here: `git add` would pass over the file, and the work would be left out."""
    setup = f"{INIT}; git update-index {flag} one.txt; sed -i 's/^line 1$/mine/' one.txt"
    checkout = Checkout(at_home(fake), Kind(setup, also="echo more >> one.txt", edits=False))
    checkout.hand_out(0)

    fake.ok("runs", "apply", checkout.run, "--commit")

    committed = FILES["one.txt"] + "more\n"
    assert checkout.git("show HEAD:one.txt") == checkout.git("show :one.txt") == committed
    assert (checkout.folder / "one.txt").read_text() == committed.replace("line 1\n", "mine\n")
    assert checkout.git("ls-files -v one.txt") == f"{tag} one.txt\n"


@pytest.mark.parametrize("how", [(), ("--commit",), ("--branch", "work")], ids=["plain", "commit", "branch"])
@pytest.mark.parametrize("kind", ["partial and sparse clone", "LFS, with unfetched files"])
def test_a_check_downloads_nothing(fake, at_home, needs, kind, how):
    needs(KINDS[kind].program)
    checkout = Checkout(at_home(fake), KINDS[kind])
    before = checkout.stored()
    task = {"id": "a", "goal": "Work.", "done_when": "Done.", "check": "grep -q new src/a.txt"}
    content = {"context": "Background.", "workspace": str(checkout.folder), "task": [task]}
    plant(fake.folder, {"tasks.toml": tomli_w.dumps(content)})
    fake.create("coder")
    fake.engine.subagent = writing({"src/a.txt": "new\n"})
    fake.ok("fanout", "tasks.toml")

    assert fake.json("runs", "apply", "last", "--check", *how)["checked"] == ["a"]
    assert checkout.stored() == before
