"""The commit message that a subagent is asked for, and what is kept of it."""

from pathlib import Path

import pytest

from driver import plant
from fake.subagents import writing


def with_message(message):
    return f"Done.\n\n<commit-message>\n{message}\n</commit-message>"


def saved(task):
    path = Path(task["brief"]).with_name("commit-message.txt")
    return path.read_text() if path.exists() else None


@pytest.fixture
def answer(coder):
    """answer(reply, *command) returns the task that the command's subagent gave this reply for."""

    def run(reply, *command):
        coder.engine.subagent = writing({"app.py": f"{len(reply)}\n"}, reply)
        coder.ok(*command)
        return coder.json("runs", "show")["tasks"][0]

    return run


def test_the_brief_shows_the_last_ten_subjects_of_the_folder_alone(coder, answer, project, git):
    for number in range(12):
        plant(project, {"web/app.py": f"{number}\n"})
        git("add", ".")
        git("commit", "-m", f"fix(web): step {number}.\n\nA BODY")
    git("commit", "--allow-empty", "-m", "ELSEWHERE")
    command = "run", "Work.", "--repo", project / "web"

    brief = Path(answer("Done.", *command)["brief"]).read_text()

    assert "\n".join(["```", *(f"fix(web): step {number}." for number in range(11, 1, -1)), "```"]) in brief
    assert brief == coder.json(*command, "--dry-run")["tasks"][0]["brief"]


def test_no_message_is_asked_for_outside_a_checkout(answer, tasks):
    assert "commit message" not in Path(answer("Done.", "fanout", tasks("a"))["brief"]).read_text()


@pytest.mark.parametrize(
    ("reply", "shown", "message"),
    [
        (with_message("Fix it\n\nIt broke."), "Done.", "Fix it\n\nIt broke.\n"),
        ("Done.\n```text\n<commit-message>Fix it</commit-message>\n```\nBye.", "Done.\n\nBye.", "Fix it\n"),
        (with_message("```\nFix it\n```"), "Done.", "Fix it\n"),
        ("Done.\n<commit-message>\nFix it", "Done.", "Fix it\n"),
        ("<commit-message>Fix it</commit-message>", "Fix it", "Fix it\n"),
        (with_message(""), "Done.", None),
        (with_message("x" * 9000), "Done.", "x" * 8000 + "\n"),
        (with_message("Use q7Zr81mmX0pLw4"), "Done.", "Use [redacted]\n"),
        ("I wrote no <commit-message> tag.", "I wrote no <commit-message> tag.", None),
    ],
    ids=range(9),
)
def test_the_message_is_taken_out_of_the_answer(coder, answer, tasks, git, reply, shown, message):
    coder.ok("profile", "set", "coder", "--api-key-stdin", stdin="q7Zr81mmX0pLw4")

    task = answer(reply, "fanout", tasks("a"))

    assert (task["answer"], saved(task)) == (shown, message)


def test_a_continued_task_keeps_its_message_until_it_writes_another_and_a_retry_does_not(answer, tasks, git):
    answer(with_message("First"), "fanout", tasks("a"))
    go_on = "runs", "continue", "last", "a", "More."

    assert saved(answer("Oops, fixed the typo.", *go_on)) == "First\n"
    assert saved(answer(with_message("Second"), *go_on)) == "Second\n"
    git("commit", "--allow-empty", "-m", "Meanwhile")
    retried = answer("Again.", "runs", "retry", "last", "a")
    assert saved(retried) is None
    assert "Meanwhile\nStart" in Path(retried["brief"]).read_text()


def test_a_pairs_coder_is_shown_its_message_so_far_and_the_reviewer_is_asked_for_none(coder, project, git):
    coder.create("reviewer")
    replies = iter([with_message("First"), '{"verdict": "reject"}', "Better.", '{"verdict": "approve"}'])
    coder.engine.subagent = lambda work: writing({"app.py": "new\n"}, next(replies))(work)

    report = coder.json("pair", "Work.", "--repo", project, "--coder", "coder", "--reviewer", "reviewer")

    *_, last, review = report["tasks"]
    assert saved(last) == "First\n"
    assert "The message so far:\n\n```\nFirst\n```" in Path(last["brief"]).read_text()
    assert "commit message" not in Path(review["brief"]).read_text()
