"""A landing stops at each of its steps, something else happens in its folder, and the landing goes on."""

import logging
import subprocess

import pytest

from driver import Hermes, plant
from landing.pausing import OWN_INDEX, Command
from landing.repositories import LINES, Saved, sh
from subagents.test_copies import Copy

pytestmark = pytest.mark.slow
log = logging.getLogger(__name__)
"""A failure's report shows from this at which step it was."""

MODES = {"plain": (), "commit": ("--commit",), "branch": ("--branch", "work")}
# These use only settings, objects and scratch files, which no company changes.
ALOOF = {
    "config", "var", "check-ref-format", "check-attr", "hash-object", "fast-import", "cat-file", "ls-tree",
    "commit-tree", "apply", "--git-path", "--show-toplevel", "--show-object-format", "--absolute-git-dir",
    OWN_INDEX,
}  # fmt: skip


def meets_an_editor(step):
    event, *words = step
    if event == "subprocess.Popen":
        return "update-ref" in words or "diff-index" in words
    return "app.txt" in words or event == "os.rename"


def meets_git(step):
    event, *words = step
    if event == "subprocess.Popen":
        return not ALOOF.intersection(words)
    return event == "os.rename"


def meets_a_landing(step):
    return meets_an_editor(step) or (step[0] == "subprocess.Popen" and step[1] != "git")


class Scene:
    """A checkout, and a run that changes line 3 of app.txt and adds new.txt."""

    def __init__(self, hermes, mode):
        self.hermes, self.mode = hermes, mode
        self.folder = plant(hermes.folder / "project", dict.fromkeys(("app.txt", "notes.txt"), LINES))
        self.sh("git init -q --template=; git add .; git commit -qm Start")
        self.sh("git switch -qc other; echo other >> notes.txt; git commit -qam Other; git switch -q main")
        self.apply = self.hand_out(hermes, "sed -i 's/^line 3$/first/' app.txt; echo first > new.txt")
        self.where = "work" if mode == "branch" else "HEAD"

    def sh(self, script):
        return sh(self.folder, script)

    def hand_out(self, hermes, work):
        """Make a run, and return the command that lands it."""
        copy = Copy(hermes, self.folder, hermes.folder / f"box-{len(list(hermes.folder.glob('box-*')))}")
        sh(copy.folder, work)
        return ("runs", "apply", copy.finish(), *MODES[self.mode])

    def stops(self, matters, *stores):
        """Yield a landing that has stopped: before each step that matters, and after the last of them.

        What happens before any other step would have the same effect before the next one that matters.
        A landing that the caller has not finished goes on to the next stop.
        """
        saved = Saved(self.folder, *{store.root / "runs" for store in (self.hermes, *stores)})

        def start(stop_at):
            saved.restore()
            self.sh("git update-index -q --refresh")
            return Command(self.hermes, self.apply, self.folder, stop_at)

        code, said = (alone := start(None)).finish()
        assert code == 0, said
        numbers = [number for number, step in enumerate(alone.steps) if matters(step)]
        last = len(alone.steps) - 1
        landing = alone
        for number in sorted({0, *numbers, min(max(numbers, default=last) + 1, last)}):
            log.warning("Before step %d of %d: %s", number, last, " ".join(alone.steps[number]))
            if landing.is_finished:
                landing = start(number)
            else:
                landing.go_on(number)
            assert landing.has_stopped()
            yield landing

    def with_git_at_each_step(self, *arguments):
        """Yield a stopped landing, and whether git did its work. Where a lock refuses it, it tries later."""
        outcomes = []
        for landing in self.stops(meets_git):
            done = subprocess.run(["git", *arguments], cwd=self.folder, capture_output=True, text=True)
            assert done.returncode == 0 or "lock" in done.stderr, done.stderr
            outcomes.append(done.returncode == 0)
            if outcomes[-1]:
                yield landing, True
        if not outcomes[-1]:
            yield landing, False
        assert outcomes.count(True) > 1

    def finish(self, landing):
        """Let it go on. If it refuses, nothing of it may be there, and a rerun must land."""
        code, said = landing.finish()
        log.warning("Exit %d: %s", code, said)
        assert code in (0, 1)
        assert "Traceback" not in said
        assert "error: unexpected" not in said
        if code:
            assert "first" not in self.lines("app.txt") | self.lines("app.txt", "")
            assert not (self.folder / "new.txt").exists()
            assert self.sh("git log --branches --format=%s -S first") == ""
            self.hermes.ok(*self.apply)
        assert list(self.folder.glob(".git/**/*.lock")) == []

    def lines(self, name, revision=None):
        """Of a file, or of its version in a revision. The index is the revision ''."""
        text = (
            (self.folder / name).read_text() if revision is None else self.sh(f"git show {revision}:{name}")
        )
        return set(text.splitlines())

    def has_landed(self, line="first", name="new.txt"):
        """Whether work is in all the places where this mode puts it."""
        revisions = {"plain": [None], "commit": [None, "", "HEAD"], "branch": ["work"]}[self.mode]
        return all(line in self.lines(file, one) for one in revisions for file in ("app.txt", name))

    def status(self):
        return self.sh("git status --porcelain").splitlines()


@pytest.fixture(params=MODES)
def scene(request, hermes, at_home):
    return Scene(at_home(hermes), request.param)


@pytest.mark.parametrize("how", ["in place", "by rename"])
def test_an_edit_of_a_file_that_the_patch_changes_is_kept(scene, how):
    file = scene.folder / "app.txt"
    for landing in scene.stops(meets_an_editor):
        edited = file.read_text().replace("line 15\n", "mine\n")
        (target := file if how == "in place" else file.with_suffix(".swp")).write_text(edited)
        target.replace(file)

        scene.finish(landing)

        assert scene.has_landed()
        assert "mine" in scene.lines("app.txt")
        assert "mine" not in scene.lines("app.txt", "") | scene.lines("app.txt", scene.where)


@pytest.mark.parametrize("command", ["commit -qam Mine", "add app.txt notes.txt"], ids=["commit", "add"])
def test_what_the_user_commits_or_stages_stays_so(scene, command):
    scene.sh("sed -i 's/^line 15$/mine/' app.txt notes.txt")
    for landing, is_done in scene.with_git_at_each_step(*command.split()):
        is_committed = is_done and command.startswith("commit")

        scene.finish(landing)

        assert scene.has_landed()
        assert ("Mine" in scene.sh("git log --format=%s main").split()) == is_committed
        for name in ("app.txt", "notes.txt"):
            assert "mine" in scene.lines(name)
            assert ("mine" in scene.lines(name, "")) == is_done
            assert ("mine" in scene.lines(name, "main")) == is_committed


@pytest.mark.parametrize("target", ["other", "--force-create=new"])
def test_after_a_switch_the_files_and_the_index_are_those_of_the_branch(scene, target):
    expected = [" M app.txt", "?? new.txt"] if scene.mode == "plain" else []
    for landing, is_done in scene.with_git_at_each_step("switch", "-q", target):
        was_committed = "new.txt" in scene.sh("git ls-tree --name-only main")

        scene.finish(landing)

        branch = target.removeprefix("--force-create=") if is_done else "main"
        assert scene.sh("git branch --show-current") == f"{branch}\n"
        assert scene.status() == expected
        assert "other" in scene.lines("notes.txt", "other")
        if was_committed:  # and the switch has left it behind, as it would any commit
            scene.sh("git switch -q main")
        assert scene.has_landed()


@pytest.mark.parametrize("store", ["the same store", "another store"])
def test_two_landings_on_one_file_both_land(scene, store):
    other = scene.hermes
    if store == "another store":
        other = Hermes(other.folder / "other", other.env["DOCKER_HOST"])
        other.env["HOME"] = scene.hermes.env["HOME"]
    apply = scene.hand_out(other, "sed -i 's/^line 9$/second/' app.txt; echo second > also.txt")
    for landing in scene.stops(meets_a_landing, other):
        (second := Command(other, apply)).wait_until_idle()

        ends = landing.finish(), second.finish()

        assert [code for code, _ in ends] == [0, 0], ends
        assert scene.has_landed()
        assert scene.has_landed("second", "also.txt")
        assert scene.mode == "plain" or scene.status() == []
