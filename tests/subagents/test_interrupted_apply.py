"""`runs apply` after one that was killed, by this release or by the one that wrote journals of format 1."""

import io
import itertools
import json
import shutil
import signal
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from driver import plant, tree
from standins import eventually

pytestmark = pytest.mark.slow
RUN = "20261225-120000-0a1b2c"
TESTS = Path(__file__).parents[1]
OLD, NEW = b"old\n1\n2\n3\n4\n5\n", b"new\n1\n2\n3\n4\n5\n"
BEFORE = {"a": OLD, "b": OLD, "gone": b"bye\n", "turns": b"a file\n"}
AFTER = {"a": NEW, "b": NEW, "turns/inner": b"in a folder\n"}


class Project:
    def __init__(self, hermes):
        self.hermes = hermes
        hermes.env["TMPDIR"] = str(temporary := hermes.folder / "tmp")
        temporary.mkdir()
        self.folder = hermes.folder / "project"
        self.run = hermes.root / "runs" / RUN
        self.scratch = self.folder / f".hermesctl-{RUN}"
        self.apply = ["runs", "apply", RUN, "top", "--to", str(self.folder)]
        sides = [plant(hermes.folder / side, files) for side, files in (("a", BEFORE), ("b", AFTER))]
        diff = ["git", "diff", "--no-index", "--no-prefix", *(side.name for side in sides)]
        self.patch = subprocess.run(diff, cwd=hermes.folder, capture_output=True).stdout
        self.reset()

    def reset(self):
        for folder in (self.folder, self.run):
            shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(TESTS / "samples/run-format-1", self.run)
        plant(self.run, {"tasks/top/changes.patch": self.patch})
        plant(self.folder, BEFORE)

    def stops(self, how):
        """Start over and stop an apply before its first change to the disk, then its second, and so on.

        It ends at the first step that the apply does not reach, and fails if no signal was sent before that.
        """
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        program = [sys.executable, TESTS / "snapshots/interrupter.py"]
        with subprocess.Popen(program, env=self.hermes.env, **pipes) as interrupter:
            for step in itertools.count(1):
                self.reset()
                print(json.dumps([step, how, self.apply, "/staging/"]), file=interrupter.stdin, flush=True)
                code, was_sent = json.loads(interrupter.stdout.readline())
                if not was_sent:
                    assert (code, step > 3) == (0, True)
                    return
                assert code in ({-signal.SIGKILL} if how == signal.SIGKILL else {0, 130})
                self.exit_code = code
                yield

    def clean(self):
        """What `git clean` does to the untracked folder."""
        shutil.rmtree(self.scratch, ignore_errors=True)

    def interrupt_in_format_2(self):
        shutil.copytree(TESTS / "samples/apply-format-2", self.run, dirs_exist_ok=True)
        for name in ("applying.json", "applied.draft"):
            (self.run / name).write_text((self.run / name).read_text().replace("/project", str(self.folder)))
        for name in ("gone", "turns"):
            (self.folder / name).unlink()
        plant(self.folder, {"a": NEW})

    def interrupt_in_format_1(self, moves_made=5):
        """By default every old file is out, and `a` is in."""
        plant(self.scratch / "new", AFTER)
        plant(self.run, {"applied.draft": json.dumps({"format": 1, "folders": {str(self.folder): ["top"]}})})
        moves = [
            *((self.folder / name, self.scratch / f"old-{index}") for index, name in enumerate(BEFORE)),
            *((self.scratch / "new" / name, self.folder / name) for name in ("a", "b", "turns")),
            (self.run / "applied.draft", self.run / "applied.json"),
        ]
        steps = [(str(source), source.stat().st_ino, str(target)) for source, target in moves]
        plant(self.run, {"applying.json": json.dumps({"format": 1, "moves": steps})})
        for source, target in moves[:moves_made]:
            source.rename(target)


class Checkout(Project):
    """The project as a git checkout, with an edit staged that no patch touches."""

    def reset(self):
        super().reset()
        if not (saved := self.hermes.folder / "saved.git").exists():
            self._make_repository()
            (self.folder / ".git").rename(saved)
        shutil.copytree(saved, self.folder / ".git")
        plant(self.folder, {"mine": "staged\n"})
        self.git("update-index", "--refresh")

    def _make_repository(self):
        self.git("init", "--initial-branch=main", "--template=")
        self.git("config", "user.name", "Ada")
        self.git("config", "user.email", "ada@example.org")
        self.git("add", ".")
        self.git("commit", "--message=Start")
        plant(self.folder, {"mine": "staged\n"})
        self.git("add", "mine")

    def git(self, *arguments):
        return subprocess.check_output(["git", *arguments], cwd=self.folder, env=self.hermes.env, text=True)

    def new_states(self, how):
        """Like `stops`, but only where the user would see something that no earlier stop showed."""
        seen = set()
        for _ in self.stops(how):
            eventually(lambda: not any((self.folder / ".git").rglob("*.lock")), pause=0.01)
            journal = sorted(path.name for path in self.run.glob("appl*"))
            if (state := (self.git("status", "--short"), self.commits("--all"), *journal)) not in seen:
                seen.add(state)
                yield

    def commits(self, revision):
        return int(self.git("rev-list", "--count", revision))

    def committed(self, revision):
        archive = subprocess.check_output(["git", "archive", revision], cwd=self.folder, env=self.hermes.env)
        with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
            return {member.name: tar.extractfile(member).read() for member in tar if member.isfile()}


@pytest.fixture
def checkout(hermes):
    return Checkout(hermes)


@pytest.fixture
def project(hermes):
    return Project(hermes)


@pytest.fixture(params=[Project.interrupt_in_format_1, Project.interrupt_in_format_2])
def interrupted(project, request):
    request.param(project)
    return project


def test_a_kill_at_any_step_leaves_no_changed_file_missing_and_a_rerun_completes(hermes, project):
    half_done = 0
    for _ in project.stops(signal.SIGKILL):
        project.clean()
        assert {"a", "b"} <= tree(project.folder).keys()
        if tree(project.folder) != BEFORE:
            half_done += tree(project.folder) != AFTER
            hermes.ok(*project.apply)
            assert tree(project.folder) == AFTER
    assert half_done >= 4
    assert not any(Path(hermes.env["TMPDIR"]).iterdir())


def test_ctrl_c_at_any_step_applies_all_or_nothing(project):
    outcomes = set()
    for _ in project.stops(signal.SIGINT):
        project.clean()
        assert tree(project.folder) in ((AFTER,) if project.exit_code == 0 else (BEFORE, AFTER))
        outcomes.add((project.exit_code, tree(project.folder) == AFTER))
    assert outcomes >= {(130, False), (130, True)}


def test_after_a_kill_at_any_step_of_commit_a_rerun_leaves_one_commit(hermes, checkout):
    checkout.apply.append("--commit")
    commits_at_the_kill = set()
    for _ in checkout.new_states(signal.SIGKILL):
        commits_at_the_kill.add(checkout.commits("main"))

        hermes.ok(*checkout.apply)

        assert checkout.commits("main") == 2
        assert checkout.committed("main") == AFTER
        assert checkout.git("status", "--short") == "A  mine\n"
    assert commits_at_the_kill == {1, 2}


def test_ctrl_c_at_any_step_of_commit_lands_files_index_and_commit_together(checkout):
    """Once the index is being replaced, Ctrl-C is too late, and undoes nothing."""
    checkout.apply.append("--commit")
    outcomes = set()
    for _ in checkout.stops(signal.SIGINT):
        checkout.clean()
        assert checkout.committed("main") in ((AFTER,) if checkout.exit_code == 0 else (BEFORE, AFTER))
        assert checkout.git("status", "--short") == "A  mine\n"
        outcomes.add((checkout.exit_code, checkout.commits("main")))
    assert outcomes >= {(130, 1), (0, 2)}


def test_a_kill_at_any_step_of_branch_leaves_the_whole_branch_or_none(checkout):
    checkout.apply += ["--branch", "work"]
    for _ in checkout.new_states(signal.SIGKILL):
        assert checkout.git("status", "--short") == "A  mine\n"
        assert checkout.committed("main") == BEFORE
        assert not checkout.git("branch", "--list", "work") or checkout.committed("work") == AFTER
    assert checkout.committed("work") == AFTER  # by the last run, which no signal reached
    assert not any(Path(checkout.hermes.env["TMPDIR"]).iterdir())


@pytest.mark.parametrize("moves_made", range(9))
def test_a_journal_of_format_1_is_completed_from_any_step(hermes, project, moves_made):
    project.interrupt_in_format_1(moves_made)

    hermes.ok(*project.apply)

    assert tree(project.folder) == AFTER
    assert not (project.run / "applying.json").exists()


def test_a_rerun_completes_and_the_patch_then_counts_as_applied(hermes, interrupted):
    hermes.ok(*interrupted.apply)

    assert tree(interrupted.folder) == AFTER
    assert "no patch left" in hermes.ok(*interrupted.apply).stdout


def test_a_rerun_completes_after_checkout_and_clean(hermes, interrupted):
    plant(interrupted.folder, BEFORE)
    interrupted.clean()

    hermes.ok(*interrupted.apply)

    assert tree(interrupted.folder) == AFTER


def test_an_edit_that_the_patch_fits_around_is_kept_and_so_is_the_original(hermes, interrupted):
    plant(interrupted.folder, {"b": OLD + b"mine\n"})

    said = hermes.ok(*interrupted.apply).stderr

    assert tree(interrupted.folder) == AFTER | {"b": NEW + b"mine\n"}
    assert tree(Path(said.rpartition(" are in ")[2].strip())) == {"b": OLD}


@pytest.mark.parametrize("name", ["a", "b", "gone"])
def test_an_edit_in_the_way_is_named_and_nothing_changes_until_it_is_moved(hermes, interrupted, name):
    plant(interrupted.folder, {name: "mine\n"})
    before = tree(interrupted.folder)

    assert f"Changed since then: {name}." in hermes.refused(*interrupted.apply)
    assert tree(interrupted.folder) == before

    (interrupted.folder / name).rename(hermes.folder / "mine")
    hermes.ok(*interrupted.apply)
    assert tree(interrupted.folder) == AFTER


def test_a_dry_run_completes_nothing(hermes, interrupted):
    before = tree(hermes.folder) | {"store/locks/store": b""}

    assert hermes.json(*interrupted.apply, "--dry-run")["tasks"] == ["top"]
    assert tree(hermes.folder) == before


def test_another_folder_waits_for_the_interrupted_one(hermes, interrupted):
    other = plant(hermes.folder / "other", BEFORE)

    refusal = hermes.refused("runs", "apply", RUN, "top", "--to", other)
    hermes.ok(*refusal.rpartition(": hermes ")[2].split())
    hermes.ok("runs", "apply", RUN, "top", "--to", other)

    assert tree(interrupted.folder) == tree(other) == AFTER
