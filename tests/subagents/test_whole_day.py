"""A developer's day on a real repository, with the real agent: fan out, review, answer, retry and land."""

import subprocess

import pytest

from driver import plant, tree
from standins import call

APP = "port = 80\n\nhost = None\n\n\n\ndebug = False\n\nretries = 1\n"


@pytest.mark.guarantee(5)
def test_four_tasks_are_reviewed_answered_retried_and_landed_on_a_branch(coder, model, task_file, tmp_path):
    repo = plant(tmp_path / "shop", {"app.py": APP, "limits.py": "LIMIT = 1\n", "README.md": "Shop\n"})
    plant(coder.home, {".gitconfig": "[user]\nname = Dev\nemail = dev@example.com\n"})

    def git(*arguments):
        return subprocess.check_output(["git", *arguments], cwd=repo, env=coder.env, text=True)

    def edits(when, command, answer="Done."):
        model.script(when, call("terminal", command=command), answer)

    git("init", "--quiet", "--initial-branch=main")
    git("add", ".")
    git("commit", "--quiet", "--message=Start")
    edits("Move the port", "sed -i 's/= 80/= 8080/' app.py")
    edits("Turn debug on", "sed -i 's/False/True/' app.py")
    edits("Raise the limit", "sed -i '/^LIMIT/s/= [0-9]*/= 100/' limits.py")
    edits("Add a licence", "echo Copyright >LICENSE", "BLOCKED: Which licence?")
    edits("Use MIT", "echo MIT >>LICENSE")
    file = task_file(
        {"id": "port", "goal": "Move the port", "check": "grep -q 8080 app.py"},
        {"id": "debug", "goal": "Turn debug on", "check": "grep -q True app.py"},
        {"id": "limit", "goal": "Raise the limit", "check": "grep -q 100 limits.py"},
        {"id": "licence", "goal": "Add a licence"},
        workspace=str(repo),
    )

    report = coder.json("fanout", file, code=1)
    assert [task["status"] for task in report["tasks"]] == ["succeeded", "succeeded", "succeeded", "blocked"]

    # Meanwhile the developer commits two lines from one hunk and on top of another, and leaves work undone.
    plant(repo, {"app.py": APP.replace("None", "'shop'"), "limits.py": "LIMIT = 5  # for each cart\n"})
    git("commit", "--quiet", "--all", "--message=Mine")
    plant(repo, {"README.md": "Shop, staged\n"})
    git("add", "README.md")
    plant(
        repo, {"app.py": (repo / "app.py").read_text().replace("retries = 1", "retries = 9"), "notes": "Mine"}
    )
    head, status = git("rev-parse", "HEAD"), git("status", "--porcelain")
    files = {path: content for path, content in tree(repo).items() if not path.startswith(".git/")}

    assert "+port = 8080" in coder.ok("runs", "diff", "last", "port").stdout

    coder.ok("runs", "continue", "last", "licence", "Use MIT")
    assert "Which licence?" in str(model.requests("Use MIT")[0]["body"])

    land = ("runs", "apply", "last", "--branch", "agents/day", "--check")
    refusal = coder.refused(*land)
    assert "limits.py" in refusal
    assert f"runs retry {report['run']} limit" in refusal
    assert git("branch", "--list", "agents/day") == ""

    coder.ok("runs", "retry", "last", "limit")
    landed = coder.json(*land)

    assert landed["checked"] == ["port", "debug", "limit"]
    assert git("log", "--format=%an", "main..agents/day").split() == ["Dev"] * 4
    expected = APP.replace("80", "8080").replace("None", "'shop'").replace("False", "True")
    assert git("show", "agents/day:app.py") == expected
    assert git("show", "agents/day:limits.py") == "LIMIT = 100  # for each cart\n"
    assert git("show", "agents/day:LICENSE") == "Copyright\nMIT\n"
    assert git("diff", "--name-only", "main", "agents/day").split() == ["LICENSE", "app.py", "limits.py"]
    assert git("fsck", "--strict") == ""
    assert git("rev-parse", "HEAD") == head
    assert git("status", "--porcelain") == status
    assert {path: tree(repo)[path] for path in files} == files
    assert coder.containers() == []
