"""What a subagent's copy holds and what its patch brings back, with the container's code and no engine."""

import os
import random
import shutil
import subprocess
from pathlib import Path

import pytest

from driver import plant, tree
from images.subagent.prompt import about_git
from images.subagent.tree import Tree
from orchestrator.errors import Unsupported
from orchestrator.files.tar import archive_of
from orchestrator.git.files import fingerprint
from orchestrator.runs import stored
from orchestrator.runs.folder import PLAN, Run, new_run_id
from orchestrator.runs.inputs.checkout import trusted_checkout
from orchestrator.runs.inputs.workspace import freeze_workspace, send_workspace
from orchestrator.runs.landing.changes import touched_paths
from orchestrator.runs.results import Result
from orchestrator.runs.spec import RunSpec, Task
from orchestrator.store.store import Store

pytestmark = pytest.mark.slow
COMMIT = "git add -f . && git commit -qm"


def sh(folder, script):
    return subprocess.run(
        ["bash", "-ec", script], cwd=folder, check=True, stdout=subprocess.PIPE, text=True
    ).stdout


class Copy:
    """A folder as a subagent gets it. It stands where the sandbox does."""

    def __init__(self, hermes, source, place, *, caller=None, committed=False, **keys):
        self._source, self._store = source, Store(hermes.root)
        self.folder, self._scratch = place / "workspace", place / "scratch"
        self._run = Run(self._store.runs_dir / new_run_id())
        for folder in (self.folder, self._scratch, self._run.folder):
            folder.mkdir(parents=True)
        self.tree = Tree(self.folder, self._scratch)
        task = Task(id="a", goal="Work.", done_when="Done.", **keys)
        plan = RunSpec(title="Work", workspace=str(source), tasks=(task,), caller=caller)
        (self._run.folder / PLAN).write_text(plan.model_dump_json())
        freeze_workspace(self._store, plan, self._run)
        send_workspace(self, self._run, task)
        if committed:
            self.tree.commit()
        self.tree.baseline()

    def send_file(self, _, content, into):
        with stored.open_bytes(content) if isinstance(content, Path) else content as archive:
            self.tree.unpack([archive.read()], self._scratch.parent / into.removeprefix("/"))

    def patch(self):
        (patch := self._scratch / "changes.patch").write_bytes(b"".join(self.tree.changes()))
        return patch

    def finish(self):
        """Save the patch as the task's result, and return the run's id."""
        self._run.files("a").save_result(Result(status="succeeded"))
        shutil.copy(self.patch(), self._run.files("a").patch)
        return self._run.id

    def changed(self):
        return touched_paths(self.patch(), self._scratch)


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    home = plant(tmp_path / "ada", {".gitconfig": "[user]\nname = Ada\nemail = ada@example.org\n"})
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    return home


@pytest.fixture
def repo(tmp_path):
    files = {
        ".gitignore": "*.log\nbuild/\n",
        "web/app.js": "one\n",
        "web/samples/a.log": "kept\n",
        "other.txt": "x\n",
    }
    sh(plant(tmp_path / "repo", files), f"git init -q && {COMMIT} Start")
    return tmp_path / "repo"


@pytest.fixture
def copy_of(hermes, tmp_path):
    return lambda source, place="box", **keys: Copy(hermes, source, tmp_path / place, **keys)


@pytest.mark.parametrize(
    ("file", "rule"),
    [
        ("ada/.config/git/ignore", "out/"),
        ("repo/.git/info/exclude", "/web/out"),
        ("repo/.gitignore", "out/"),
        ("repo/.gitignore", "/*/out/*.js"),
        ("repo/.gitignore", "**/web/out"),
        ("repo/.gitignore", "web/**/out/"),
    ],
)
def test_a_rule_from_outside_the_folder_holds_for_the_copy_and_the_patch(copy_of, repo, tmp_path, file, rule):
    plant(tmp_path, {file: f"{rule}\n", "repo/web/out/old.js": "old\n"})

    copy = copy_of(repo / "web")
    assert set(tree(copy.folder)) == {"app.js", "samples/a.log"}

    plant(copy.folder, {"app.js": "two\n", "out/new.js": "two\n"})
    assert copy.changed() == {"app.js"}


def test_a_rule_for_another_folder_keeps_nothing_out_of_the_patch(copy_of, repo):
    plant(repo, {".gitignore": "/out\napi/out\n*.tmp\n!web/kept.tmp\n"})
    copy = copy_of(repo / "web")

    plant(copy.folder, {"out/new.js": "new\n", "kept.tmp": "kept\n", "other.tmp": "other\n"})

    assert copy.changed() == {"out/new.js", "kept.tmp"}


@pytest.mark.parametrize(
    "add", ["git clone -q ../lib", "git -c protocol.file.allow=always submodule -q add ../lib"]
)
def test_a_repository_inside_the_checkout_has_its_own_rules(copy_of, repo, tmp_path, add):
    sh(plant(tmp_path / "lib", {".gitignore": "*.o\n", "kept.o": "kept\n"}), f"git init -q && {COMMIT} Start")
    sh(repo, add)
    plant(repo / "lib", {"built.o": "", "new.c": ""})

    assert set(tree(copy_of(repo).folder / "lib")) == {".gitignore", "kept.o", "new.c"}


def test_an_ignored_file_in_a_new_folder_is_left_out(copy_of, repo):
    plant(repo, {"new/deep/a.txt": "", "new/deep/b.log": "", "new/build/c.txt": ""})

    assert set(tree(copy_of(repo).folder / "new")) == {"deep/a.txt"}


def test_a_folder_that_git_ignores_can_still_be_the_workspace(copy_of, repo):
    plant(repo, {"build/site/a.txt": ""})

    assert set(tree(copy_of(repo / "build/site").folder)) == {"a.txt"}


def test_the_callers_git_variables_do_not_choose_the_repository(hermes, repo, tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_DIR", str(tmp_path / "elsewhere"))

    checkout = trusted_checkout(Store(hermes.root), repo / "web")

    assert checkout.prefix == "web/"
    assert checkout.git("log", "--format=%s") == b"Start\n"


@pytest.mark.parametrize("folder", ["repo", "worktree"])
def test_git_never_opens_a_checkout_that_an_agent_can_write(hermes, copy_of, repo, tmp_path, folder):
    sh(repo, f"git worktree add -q ../worktree && git config core.fsmonitor 'touch {tmp_path}/ran'")
    hermes.create("coder", "--model", "m", "--base-url", "http://model:8000/v1")
    hermes.append(
        "coder", "../profile.toml", f'\n[[mounts]]\nsource = "{repo}"\nat = "/mnt/repo"\nwritable = true\n'
    )
    plant(tmp_path / folder, {"web/new.log": ""})

    assert set(tree(copy_of(tmp_path / folder / "web").folder)) == {"app.js", "samples/a.log"}
    with pytest.raises(Unsupported, match="history"):
        copy_of(tmp_path / folder, "second", history=True)
    assert not (tmp_path / "ran").exists()


def test_a_delegated_task_gets_the_repository_that_its_caller_has_mounted(hermes, copy_of, repo):
    hermes.create("coder", "--model", "m", "--base-url", "http://model:8000/v1")
    hermes.append(
        "coder", "../profile.toml", f'\n[[mounts]]\nsource = "{repo}"\nat = "/workspace/src/repo"\n'
    )
    plant(hermes.workspace("coder"), {"notes.md": "", "src/repo/hidden.txt": ""})
    plant(repo, {".env": "KEY=1\n", "new.log": "", "named.log": ""})

    copy = copy_of(hermes.workspace("coder"), caller="coder", files=("src/repo/named.log",))

    given = (".gitignore", "other.txt", "named.log", "web/app.js", "web/samples/a.log")
    assert set(tree(copy.folder)) == {"notes.md", *(f"src/repo/{name}" for name in given)}


@pytest.mark.parametrize(
    ("script", "changed"),
    [
        ("mv web/samples web/data", {"web/samples/a.log", "web/data/a.log"}),
        ("mv web/samples web/data; echo other > web/data/a.log", {"web/samples/a.log", "web/data/a.log"}),
        ("mv other.txt other.log; echo noise > run.log", {"other.txt", "other.log"}),
        ("mkdir build; cp other.txt build/y; rm other.txt", {"other.txt", "build/y"}),
        ("rm other.txt; echo noise > run.log", {"other.txt"}),
        ("mkdir build; cp other.txt build; mv other.txt new.txt", {"other.txt", "new.txt"}),
    ],
)
def test_a_file_that_moves_to_an_ignored_name_is_in_the_patch_and_a_by_product_is_not(
    copy_of, repo, script, changed
):
    copy = copy_of(repo)

    sh(copy.folder, script)

    assert copy.changed() == changed


@pytest.mark.parametrize(
    ("script", "changed"),
    [
        ("cp -p other.txt ../was; echo y > other.txt; touch -r ../was other.txt", {"other.txt"}),
        (
            "mv web site; ln -s site web",
            {"web", "web/app.js", "web/samples/a.log", "site/app.js", "site/samples/a.log"},
        ),
        ("touch other.txt; mv web site; mv site web; echo two > web/app.js", {"web/app.js"}),
    ],
)
def test_a_patch_holds_what_changed_whatever_the_times_of_the_files_say(copy_of, repo, script, changed):
    copy = copy_of(repo)

    sh(copy.folder, script)

    assert copy.changed() == changed


@pytest.mark.parametrize(
    ("script", "changed", "left_out"),
    [
        ("mkdir -p e/bin; touch e/pyvenv.cfg e/bin/tool; ln -s /usr/bin/env e/bin/python", [], ["e/"]),
        ("mkdir -p new/c/conda-meta; touch new/c/lib.so new/a.py", ["new/a.py"], ["new/c/"]),
        ("mkdir target; touch target/CACHEDIR.TAG target/app run.log", [], ["run.log", "target/"]),
        ("mkdir bin; touch pyvenv.cfg bin/pip new.py", ["new.py"], ["bin/", "pyvenv.cfg"]),
        ("touch web/CACHEDIR.TAG web/new.js", ["web/CACHEDIR.TAG", "web/new.js"], []),
        ("mkdir venv bin; touch venv/__init__.py bin/run", ["venv/__init__.py", "bin/run"], []),
        ("mkdir c; touch c/CACHEDIR.TAG; mv other.txt c", ["other.txt", "c/other.txt"], ["c/CACHEDIR.TAG"]),
        ("touch TASK_STATUS.md web/TASK_STATUS.md", [], ["TASK_STATUS.md", "web/TASK_STATUS.md"]),
        ("mkdir wanted; touch wanted/pyvenv.cfg", ["wanted/pyvenv.cfg"], []),
    ],
)
def test_a_by_product_is_known_by_what_it_is_and_is_named(copy_of, repo, script, changed, left_out):
    copy = copy_of(repo)
    copy.tree.asked_for = ["wanted"]

    sh(copy.folder, f"{script}; echo two > web/app.js")

    assert copy.changed() == {"web/app.js", *changed}
    assert copy.tree.left_out == left_out


def test_a_project_that_tracks_its_status_gets_the_changes_to_it(copy_of, repo):
    sh(repo, f"echo open > TASK_STATUS.md; {COMMIT} Status")
    copy = copy_of(repo)

    sh(copy.folder, "echo done >> TASK_STATUS.md")

    assert copy.changed() == {"TASK_STATUS.md"}


def test_a_patch_holds_the_one_change_among_many_touched_files(copy_of, tmp_path):
    copy = copy_of(plant(tmp_path / "plain", {f"{number}.txt": "same\n" for number in range(1001)}))

    sh(copy.folder, "touch *; echo more >> 7.txt")

    assert copy.changed() == {"7.txt"}


def test_a_new_path_that_git_refuses_is_an_error_and_not_left_out(copy_of, repo):
    copy = copy_of(repo)
    plant(copy.folder, {".GIT/new.txt": "new\n"})

    with pytest.raises(RuntimeError, match=r"\.GIT/new\.txt"):
        copy.patch()


@pytest.mark.parametrize("length", [99, 100, 101, 255])
def test_long_names_and_links_arrive_whole(copy_of, tmp_path, length):
    name = "n" * length
    source = plant(
        tmp_path / "plain", {f"{name}/{name}/é": bytes(length * 5000), name[:-1] + "f": b"x" * 512}
    )
    (source / name / name / "link").symlink_to(name)
    (source / "link").symlink_to(name)

    assert state_of(copy_of(source).folder) == state_of(source)


def test_an_archive_that_tar_rejects_is_an_error(copy_of, repo):
    copy = copy_of(repo)

    with pytest.raises(RuntimeError, match="tar"):
        copy.tree.unpack([b"no archive" * 100_000] * 3, copy.folder)


def test_deleting_the_copy_follows_no_link(copy_of, repo):
    copy = copy_of(repo)
    (copy.folder / "link").symlink_to(repo)

    copy.tree.delete()

    assert not any(copy.folder.iterdir())
    assert (repo / "other.txt").exists()


def test_an_ignored_file_from_an_earlier_patch_stays_in_the_next_one(copy_of, repo):
    first, second = copy_of(repo), copy_of(repo, "second")
    sh(first.folder, "mv other.txt other.log")

    second.tree.apply(first.patch())
    sh(second.folder, "echo 'all of it is new' > other.log")

    assert second.changed() == {"other.txt", "other.log"}


def test_history_holds_the_commits_of_head_and_nothing_else(copy_of, repo):
    sh(repo, f"git checkout -qb side; echo CANARY > side.txt; {COMMIT} Side; git checkout -q -")
    sh(repo, "echo CANARY > other.txt; git stash -q; git remote add origin https://CANARY@example.org/r")
    plant(repo, {".git/hooks/post-commit": "CANARY", "other.txt": "dirty\n"})

    folder = copy_of(repo, history=True).folder

    assert sh(folder, "git log --all --format=%H") == sh(repo, "git log --format=%H")
    assert sh(folder, "git fsck --no-progress; git status --short") == " M other.txt\n"
    assert "CANARY" not in sh(folder, "git cat-file --batch-all-objects --batch | tr -cd '[:print:]'")
    assert not [name for name, data in tree(folder).items() if b"CANARY" in data or bytes(repo) in data]


def test_a_subfolders_history_holds_only_that_folder(copy_of, repo):
    sh(repo, f"git checkout -qb side; echo side > web/side.js; {COMMIT} Side; git checkout -q -")
    sh(repo, f"echo CANARY > other.txt; {COMMIT} Other")
    sh(repo, f"echo two >> web/app.js; {COMMIT} Two; git merge -q side -m Merge")

    folder = copy_of(repo / "web", history=True).folder

    assert sorted(sh(folder, "git log --format=%s").split()) == ["Merge", "Side", "Start", "Two"]
    assert "summary Two" in sh(folder, "git blame --porcelain -L2,2 app.js")
    assert sh(folder, "git fsck --no-progress; git status --short") == ""
    assert "CANARY" not in sh(folder, "git cat-file --batch-all-objects --batch | tr -cd '[:print:]'")


@pytest.mark.parametrize("folder", ["shallow", "shallow/web"])
def test_a_shallow_clone_gives_the_history_that_it_has(copy_of, repo, tmp_path, folder):
    sh(repo, f"echo two > web/app.js; {COMMIT} Two; git clone -q --depth 1 file://{repo} ../shallow")

    assert sh(copy_of(tmp_path / folder, history=True).folder, "git log --format=%s") == "Two\n"


def test_a_subagents_own_commits_do_not_change_its_patch(copy_of, repo):
    copy = copy_of(repo, history=True)

    sh(copy.folder, "echo two > web/app.js; git commit -qam Mine; echo new > new.txt")

    assert copy.changed() == {"web/app.js", "new.txt"}


@pytest.mark.parametrize(
    ("setup", "cause"), [("true", "not in a git checkout"), ("git init -q", "no commits")]
)
def test_history_is_refused_where_there_is_none(hermes, task_file, tmp_path, setup, cause):
    hermes.create("coder", "--model", "m", "--base-url", "http://model:8000/v1")
    sh(plant(tmp_path / "plain", {"a.txt": ""}), setup)

    done = hermes.run("fanout", task_file("Work.", workspace="plain", history=True), "--dry-run")

    assert done.returncode == 1
    assert cause in done.stderr


NAMES = ("a", "b.txt", "c d", 'é"\\', "-x", "[y]*", "new\nline")
IGNORED_NAMES = ("z.log", "build", "node_modules")
CONTENTS = (b"", b"one\ntwo\n", b"one\r\ntwo\r\n", b"mixed\r\nends\n", b"no end", b"\0\xff\x01", b"$Id$ \n")


def state_of(folder):
    paths = (path for path in folder.rglob("*") if path.is_symlink() or path.is_file())
    names = sorted(str(path.relative_to(folder)) for path in paths)
    return {name: fingerprint(folder, name) for name in names if not name.startswith(".git/")}


def free_path(chance, folder, names):
    """Clear the way to a random path, which turns files into folders and folders into files."""
    path = folder.joinpath(*chance.choices(names, k=chance.randint(1, 3)))
    for step in reversed((path, *path.parents)):
        if step.is_relative_to(folder) and (step.is_symlink() or step.is_file()):
            step.unlink()
    shutil.rmtree(path, ignore_errors=True)
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def create(chance, folder, names):
    path = free_path(chance, folder, names)
    if chance.random() < 0.2:
        path.symlink_to(f"{chance.choice(NAMES)}.missing")
    else:
        path.write_bytes(chance.choice(CONTENTS))


def edit(chance, folder, given):
    path = folder / chance.choice([name for name in state_of(folder) if not name.startswith(".git")])
    match chance.choice(("create", "delete", "move", "mode", "endings")):
        case "delete":
            path.unlink()
        case "move":  # a new file with an ignored name is a by-product, so only a given one moves there
            is_given = given.pop(path, None) == path.lstat().st_mtime_ns
            aside = path.rename(folder.with_name("aside"))
            target = aside.rename(free_path(chance, folder, NAMES + IGNORED_NAMES * 2 * is_given))
            given.pop(target, None)
        case "mode" if not path.is_symlink():
            path.chmod(path.stat().st_mode ^ 0o111)
        case "endings" if not path.is_symlink() and path in given:
            path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
        case _:
            create(chance, folder, NAMES)


@pytest.mark.parametrize("seed", range(20))
def test_random_edits_land_exactly(hermes, copy_of, tmp_path, seed):
    chance = random.Random(seed)
    source = plant(
        tmp_path / "repo", {".gitignore": "*.log\nbuild\n", ".gitattributes": "*.txt text ident\n"}
    )
    for _ in range(25):
        create(chance, source, NAMES + IGNORED_NAMES)
    sh(source, f"git init -q && git config core.safecrlf false && {COMMIT} Start")
    for name in state_of(source):
        os.utime(source / name, (1e9, 1e9), follow_symlinks=False)
    copy = copy_of(source, committed=True)
    assert state_of(copy.folder) == state_of(source)
    assert sh(copy.folder, "git status --short; git rev-list --count HEAD") == "1\n"

    given = {copy.folder / name: 10**18 for name in state_of(copy.folder)}
    for _ in range(8):
        edit(chance, copy.folder, given)
    expected = state_of(copy.folder)
    plant(copy.folder, {"noise.log": "A by-product, like no other file.\n"})
    hermes.ok("runs", "apply", copy.finish())

    assert state_of(source) == expected


@pytest.mark.parametrize(
    "afterwards",
    [
        "git commit -qam Mine",
        "git stash -qu && git stash pop -q",
        "git commit -qam Mine && git checkout -q HEAD~ && git checkout -q work",
        "rm crlf.txt kept.log && git checkout -q crlf.txt kept.log && git clean -qfd",
        "git rm -qr --cached . && echo broken >.git/HEAD",
    ],
)
def test_what_the_agent_does_with_its_repository_leaves_the_patch_alone(copy_of, tmp_path, afterwards):
    files = {".gitignore": "*.log\n", ".gitattributes": "* text\n", "a.py": "old\n", "kept.log": "kept\n"}
    source = plant(tmp_path / "repo", files | {"crlf.txt": "one\r\n"})
    sh(source, f"git init -q && git config core.safecrlf false && {COMMIT} Start")
    copy = copy_of(source, committed=True)

    assert sh(copy.folder, f"echo new >a.py; git diff --name-only; {afterwards}") == "a.py\n"
    assert list(copy.changed()) == ["a.py"]


def test_what_setup_made_is_neither_committed_nor_cleaned_away(tmp_path):
    made = {"gen [1]/parser.py": "", "version.py": ""}
    workspace = plant(tmp_path / "workspace", made)
    (scratch := tmp_path / "scratch").mkdir()
    copy = Tree(workspace, scratch)
    copy.unpack([archive_of({"a.py": ""}).read()], workspace)
    copy.commit()
    copy.baseline()

    assert sh(workspace, "git status --short; git clean -fd; git ls-files") == "a.py\n"
    assert b"".join(copy.changes()) == b""


@pytest.mark.parametrize("limit", ["_MAX_COMMITTED_FILES", "_MAX_COMMITTED_BYTES"])
def test_a_large_copy_goes_without_a_repository(copy_of, tmp_path, monkeypatch, limit):
    monkeypatch.setattr(f"images.subagent.tree.{limit}", 1)
    copy = copy_of(plant(tmp_path / "repo", {"a.py": "a\n", "b.py": "b\n"}), committed=True)

    assert "is not a git repository" in about_git(copy.folder)


@pytest.mark.parametrize("flags", [(), ("--dry-run",)])
def test_a_workspace_that_is_too_large_is_refused_and_leaves_no_run(fake, tmp_path, flags):
    fake.create("coder")
    with (plant(tmp_path / "repo", {"sparse": ""}) / "sparse").open("wb") as file:
        file.truncate(3 * 2**30)

    assert "2 GiB" in fake.refused("run", "Work.", "--repo", tmp_path / "repo", *flags)
    assert fake.json("runs", "list") == []
