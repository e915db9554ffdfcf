"""When `setup` runs again, and when its image goes. tests/subagents/test_setup.py builds real ones."""

import os
import shutil
import threading

import pytest

from driver import plant
from fake.engine import SETUP_BYTES
from fake.subagents import add_a_line, writing
from orchestrator.errors import HermesError
from standins import eventually

pytestmark = pytest.mark.slow
SETUP = "sh './ci/install deps.sh' --from=pins.txt"
TASK = {"id": "a", "setup": SETUP}


@pytest.fixture
def coder(fake, project):
    fake.create("coder")
    fake.ok("profile", "set", "coder", "--egress", "open")
    plant(project, {"pyproject.toml": "one\n", "ci/install deps.sh": "one\n", "pins.txt": "one\n"})
    return fake


@pytest.fixture
def builds(coder, tasks):
    """builds(**keys) runs a task, and returns how often that ran a `setup`."""

    def run(**keys):
        before = len(coder.engine.setups)
        coder.ok("fanout", tasks(TASK | keys))
        return len(coder.engine.setups) - before

    return run


def cached(hermes):
    return [row for row in hermes.json("image", "list") if "setup" in row]


def on_engine(hermes):
    return hermes.engine.images(hermes.runtime.labels())


@pytest.mark.parametrize(
    ("changed", "expected"),
    [
        *((name, 0) for name in ("app.py", "src/new.py", "README.md", "ci/other.sh")),
        *((name, 1) for name in ("pyproject.toml", "web/package-lock.json", "docs/requirements/dev.txt")),
        *((name, 1) for name in ("uv.lock", "go.sum", "ci/install deps.sh", "pins.txt")),
    ],
)
def test_only_a_manifest_or_a_file_that_the_command_names_runs_it_again(builds, project, changed, expected):
    assert builds() == 1
    plant(project, {changed: "two\n"})
    assert builds() == expected


def test_another_command_image_or_project_has_an_image_of_its_own(coder, builds, project, tmp_path):
    coder.engine.add_image("tools:1")
    assert [builds(), builds(setup="true"), builds(image="tools:1"), builds()] == [1, 1, 1, 0]

    coder.engine.add_image("tools:1", sqlite_version="3.52.0")
    assert builds(image="tools:1") == 1

    twin = shutil.copytree(project, tmp_path / "twin")
    assert "Running setup" in coder.ok("run", "a", "--repo", twin, "--setup", SETUP).stderr


def test_setup_inputs_replace_the_usual_ones_and_what_setup_read(coder, builds, project):
    coder.engine.setup = lambda say: say("@hermesctl read app.py")
    keys = {"setup_inputs": ["deps/", "!*.md"]}
    builds(**keys)

    plant(project, dict.fromkeys(("pyproject.toml", "pins.txt", "app.py", "deps/notes.md"), "two\n"))
    assert builds(**keys) == 0
    plant(project, {"deps/list": "new\n"})
    assert builds(**keys) == 1


def test_a_pattern_that_is_not_valid_is_refused(coder, tasks):
    assert "`setup_inputs`" in coder.run("fanout", tasks(TASK | {"setup_inputs": ["!"]})).stderr
    assert coder.engine.setups == []


def test_a_file_that_setup_read_counts_with_its_like_and_an_older_image_serves_again(coder, builds, project):
    coder.engine.setup = lambda say: say("@hermesctl read api/a%20b.proto")
    plant(project, {"api/a b.proto": "one\n"})
    builds()

    for files, expected in (
        ({"api/a b.proto": "two\n"}, 1),
        ({"api/a b.proto": "one\n"}, 0),
        ({"api/notes.txt": "new\n"}, 0),
        ({"api/c.proto": "new\n"}, 1),
    ):
        plant(project, files)
        assert builds() == expected, files


def test_a_file_that_setup_read_may_have_any_name(coder, builds, project):
    coder.engine.setup = lambda say: say("@hermesctl read %FF.c")
    plant(project, {os.fsdecode(b"\xff.c"): "one\n"})

    assert [builds(), builds()] == [1, 0]


def test_a_copy_of_the_project_that_stays_installed_is_named_in_every_run(coder, tasks):
    coder.engine.setup = lambda say: say("@hermesctl copied native")

    for _ in range(2):
        assert "a copy of the Python project in 'native'" in coder.ok("fanout", tasks(TASK)).stderr


def test_follow_ups_and_apply_share_the_image_and_a_retry_gets_that_of_its_own_copy(coder, builds, project):
    coder.engine.subagent = add_a_line
    builds(check="grep -q old app.py")
    run = coder.json("runs", "show")["run"]
    coder.ok("runs", "continue", run, "a", "More")
    coder.ok("runs", "retry", run, "a")
    assert len(coder.engine.setups) == 1

    plant(project, {"pyproject.toml": "two\n"})
    coder.ok("runs", "retry", run, "a")
    coder.ok("runs", "apply", run, "--check")

    assert [files["pyproject.toml"] for files in coder.engine.setups] == [b"one\n", b"two\n"]


def test_setup_sees_no_named_secret_and_no_patch(coder, builds, project):
    plant(project, {".env": "API_KEY=named-secret-1234\n"})
    coder.engine.subagent = writing({"pyproject.toml": "the agent's\n"})
    builds(files=[".env"], check="grep -q agent pyproject.toml")
    coder.ok("image", "clear")

    coder.ok("runs", "apply", "last", "--check")

    assert [(files["pyproject.toml"], ".env" in files) for files in coder.engine.setups] == [
        (b"one\n", False)
    ] * 2


def test_two_runs_that_want_one_image_build_it_once(coder, tasks):
    go_on, file = threading.Event(), tasks(TASK)
    coder.engine.setup = lambda say: go_on.wait(30)

    def is_waiting():
        return any("Waiting for another" in one.read_text() for one in coder.root.glob("runs/*/events.jsonl"))

    coder.ok("fanout", file, "--detach")
    eventually(lambda: coder.engine.setups)
    coder.ok("fanout", file, "--detach")
    eventually(is_waiting)
    go_on.set()

    for run in coder.root.glob("runs/*"):
        coder.ok("runs", "wait", run.name)
    assert len(coder.engine.setups) == 1


def test_a_build_shows_progress_and_a_failed_one_its_output_and_leaves_nothing(coder, tasks, builds):
    def fail(say):
        for line in ("Collecting a", "Collecting b", "No such package", "@hermesctl failed ", "Removing it"):
            say(line)
        raise HermesError("the image did not build")

    coder.engine.setup = fail

    progress, _, error = coder.refused("fanout", tasks(TASK)).partition("setup failed")

    assert "Collecting a" in progress
    assert all(line in error for line in ("Collecting a", "Collecting b", "No such package"))
    assert "Removing" not in error
    assert on_engine(coder) == list((coder.root / "image-cache").iterdir()) == []
    coder.engine.setup = lambda say: None
    assert builds() == 1


def test_the_least_recently_used_image_goes_first(coder, builds):
    coder.settings(subagents={"cache_size": 2 * SETUP_BYTES})

    assert [builds(setup=name) for name in ("a", "b", "a", "c")] == [1, 1, 0, 1]

    assert [row["setup"] for row in cached(coder)] == ["c", "a"]
    assert len(on_engine(coder)) == 2


def test_an_image_in_use_stays_until_its_run_ends(coder, tasks):
    """The second task has no container yet, so only its run keeps the image."""
    coder.settings(subagents={"cache_size": 0})
    go_on = threading.Event()
    coder.engine.subagent = lambda work: (go_on.wait(30), work.answer("Done."))
    coder.ok("fanout", tasks("first", TASK | {"needs": ["first"]}), "--detach")
    eventually(lambda: coder.engine.working)

    [row] = cached(coder)
    assert row["in_use"]
    assert coder.json("image", "clear", code=1)["in_use"] == [row["image"]]

    go_on.set()
    coder.ok("runs", "wait")
    assert on_engine(coder) == []


def test_the_cache_is_listed_and_cleared_by_name_or_whole(coder, builds, project):
    builds(setup="make a\nmake more")
    builds(setup="make b")
    b, a = cached(coder)
    assert (a["setup"], a["project"], a["size"], a["in_use"]) == ("make a", str(project), SETUP_BYTES, False)
    assert all(text in coder.ok("image", "list").stdout for text in (a["image"], "make b", "2.0 MiB of"))

    assert "not in the cache" in coder.refused("image", "clear", a["image"], "hermesctl-agent:0.19.0")
    assert coder.json("image", "clear", b["image"])["freed"] == SETUP_BYTES
    assert cached(coder) == [a]
    assert builds(setup="make b") == 1

    shutil.rmtree(next((coder.root / "image-cache").iterdir()))
    coder.ok("image", "clear")
    assert on_engine(coder) == []


@pytest.mark.parametrize("loss", ["image", "entry"])
def test_what_is_lost_behind_our_back_is_built_again(coder, builds, loss):
    builds()
    if loss == "image":
        coder.engine.remove_image(cached(coder)[0]["image"])
    else:
        next(coder.root.glob("image-cache/*/entry.json")).write_text("{")

    assert cached(coder) == []
    assert builds() == 1
    assert len(on_engine(coder)) == len(list((coder.root / "image-cache").iterdir())) == 1
