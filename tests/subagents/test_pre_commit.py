"""The user's pre-commit hook, in the check's container, with the real engine and agent."""

import subprocess

import pytest

from driver import plant
from standins import call

LINT = """#!/bin/sh
echo "on $(git rev-parse --abbrev-ref HEAD) as $(git config user.name): $(git diff --cached --name-only)"
[ "$(git branch --show-current)" != main ] || { echo no commits on main; exit 1; }
! grep -r TODO web
"""


@pytest.fixture
def shop(coder, tmp_path):
    plant(coder.home, {".gitconfig": "[user]\nname = Dev\nemail = dev@example.com\n"})
    repo = plant(
        tmp_path / "shop", {"web/app.py": "port = 80\n", "tools/lint.sh": LINT, ".gitignore": "bin/\n"}
    )

    def sh(script):
        return subprocess.check_output(["sh", "-ec", script], cwd=repo, env=coder.env, text=True)

    sh("chmod +x tools/lint.sh; git init -qb main; git add .; git commit -qm Start")
    sh("ln -s ../../tools/lint.sh .git/hooks/pre-commit")
    sh.folder = repo
    return sh


@pytest.mark.parametrize("folder", [".", "web"])
def test_the_hook_judges_each_commit_on_its_branch(coder, model, task_file, shop, folder):
    inside = "web/" * (folder == ".")
    model.script("Move the port", call("terminal", command=f"sed -i s/80/8080/ {inside}app.py"), "Done.")
    model.script("Leave a note", call("terminal", command=f"echo TODO > {inside}notes"), "Done.")
    tasks = {"id": "port", "goal": "Move the port"}, {"id": "note", "goal": "Leave a note"}
    coder.ok("fanout", task_file(*tasks, workspace=str(shop.folder / folder)))

    on_main = coder.refused("runs", "apply", "last", "port", "--commit")
    with_note = coder.refused("runs", "apply", "last", "--branch", "work")
    coder.ok("runs", "apply", "last", "port", "--branch", "work")
    coder.ok("runs", "apply", "last", "--branch", "work", "--no-verify")

    assert "| no commits on main" in on_main
    assert "refused the commit of task 'note', in a container" in with_note
    assert "| on work as Dev: web/notes\n" in with_note
    assert shop("git log --format=%s work; git status --short") == "Leave a note\nMove the port\nStart\n"
    assert coder.containers() == []


def test_a_hook_that_lacks_its_tool_or_rewrites_the_work_lands_nothing(coder, model, task_file, shop):
    model.script("Move the port", call("terminal", command="sed -i s/80/8080/ web/app.py"), "Done.")
    coder.ok("fanout", task_file("Move the port", workspace=str(shop.folder)))
    land, hook = ("runs", "apply", "last", "--branch", "work"), ".husky/_/pre-commit"
    plant(shop.folder, {"bin/lint": "#!/bin/sh\ngrep -q 8080 web/app.py\n", ".husky/_/.gitignore": "*\n"})
    plant(shop.folder, {hook: "echo more >> web/app.py; git add web\n"})
    shop(f"chmod +x bin/lint {hook}; git config core.hooksPath .husky/_")
    assert "rewrote the work of task 'task-1'\n  | web/app.py" in coder.refused(*land)

    plant(shop.folder, {hook: "bin/lint\n"})
    refusal = coder.refused(*land)

    assert all(way in refusal for way in ("not found", "`setup`", "--no-verify", "--hooks-on-host"))
    assert shop("git branch --list work") == ""
    coder.ok(*land, "--hooks-on-host")
    assert shop("git show work:web/app.py") == "port = 8080\n"


def test_a_hook_has_the_cached_setup_and_finds_the_commits_source_through_it(coder, model, task_file, shop):
    """The link stands for an editable install, and the run is on a subfolder of the repository."""
    model.script("Move the port", call("terminal", command="sed -i s/80/8080/ app.py"), "Done.")
    setup = "ln -s /workspace/app.py /opt/installed.py; mkdir bin; echo made >bin/tool"
    coder.ok("fanout", task_file("Move the port", workspace=str(shop.folder / "web"), setup=setup))
    plant(shop.folder, {".git/own/pre-commit": "cat web/bin/tool /opt/installed.py; exit 1\n"})
    shop("chmod +x .git/own/pre-commit; git config core.hooksPath .git/own")

    refusal = coder.refused("runs", "apply", "last", "--branch", "work")

    assert "| made\n  | port = 8080\n" in refusal
    assert "Running setup" not in refusal
