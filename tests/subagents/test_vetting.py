"""Which checks are refused before a task starts, with the container's code and no engine."""

import sys
from pathlib import Path

import pytest

from driver import plant, tree
from images.subagent.vetting import CannotStart, vet

GOAL = "Write the word_count module, and make tox pass."


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    monkeypatch.delenv("PYTHONPATH", raising=False)
    files = {"src/shop/__init__.py": "open('imported', 'w')\n", "importlib.py": "open('imported', 'w')\n"}
    return plant(tmp_path / "workspace", files)


def with_python(check):
    return check.replace("PY ", f"{Path(sys.executable)} ")


@pytest.mark.parametrize(
    ("check", "cause"),
    [
        ("grep 'x a.py", "matching `''. Correct `check`"),
        ("touch ran\nif true; then", "syntax error"),
        ("absent -q", "`absent` is not on the PATH. Install it with `setup`"),
        ("CI=1 'absent' $HOME \"a b\" 2>&1 | tail", "`absent` is not"),
        ("absent $(touch ran)", "`absent` is not"),
        ("set -e\n# Tests\ncd src; touch ran &&\n  absent >out", "`absent` is not"),
        ("word_count --help", "`word_count` is not"),
        ("/usr/local/absent/go test ./...", "`/usr/local/absent/go` does not exist"),
        ("PY -m tox", "no module `tox`. Install it with `setup`"),
        ("PY -m json.tool a && PY -W error -mnox", "no module `nox`"),
        ("PY -m absent.cli", "no module `absent`.*`setup`.*name it in the goal"),
    ],
)
def test_a_check_that_cannot_start_is_refused_and_none_of_it_runs(workspace, check, cause):
    before = tree(workspace)

    with pytest.raises(CannotStart, match=cause):
        vet(with_python(check), GOAL, workspace)

    assert tree(workspace) == before


@pytest.mark.parametrize(
    "check",
    [
        "touch ran && false",
        "./new.sh && absent",
        "bash new.sh",
        "/tmp/new/tool",
        "PY new.py",
        "PY -m unittest tests.test_new",
        "PY -m word_count.cli",
        "PY -m shop.new",
        "PYTHONPATH=vendor PY -m tox",
        "touch made.py && PY -m made",
        "PY -m venv /tmp/v && absent",
        "install tool /tmp/bin && absent",
        ". .venv/bin/activate && absent",
        "source env.sh\nPY -m tox",
        "export PATH=$PWD/bin:$PATH; absent",
        "PATH=bin:$PATH absent",
        "PATH+=:bin; absent",
        "absent() { true; }; absent",
        "absent () { true; }; absent",
        "absent || true",
        "! absent",
        "if absent; then true; fi",
        "test -f Cargo.toml && absent; true",
        "test -f done && exit 0; absent",
        "echo 'a && absent' \\; absent",
        "cat <<END\nabsent\nEND",
        "$TOOL test",
        "tr$(echo ue)",
        "shopt -s extglob\nls !(a)",
    ],
)
def test_a_check_that_may_start_is_let_through_and_none_of_it_runs(workspace, check):
    before = tree(workspace)

    vet(with_python(check), GOAL, workspace)

    assert tree(workspace) == before


def test_a_task_may_write_a_program_if_the_path_leads_into_its_workspace(workspace, monkeypatch):
    monkeypatch.setenv("PATH", f"{workspace}/bin:/usr/bin:/bin")

    vet("word-count --help", GOAL, workspace)
    with pytest.raises(CannotStart, match="`absent` is not"):
        vet("absent", GOAL, workspace)
