import json
from pathlib import Path

import pytest

from driver import MODEL_KEY, plant, tree
from standins import call

APPROVE = '{"verdict": "approve", "findings": []}'
REJECT = (
    '{"verdict": "reject", "findings": [{"file": "half.py", "problem": "It rounds down: half(3) is 1."}]}'
)


@pytest.fixture
def repo(coder, model, tmp_path):
    coder.create("reviewer", model=model)
    for name in ("coder", "reviewer"):
        skill = f"---\nname: {name}-skill\ndescription: SKILL-OF-{name}\n---\nSteps."
        own = {"SOUL.md": f"SOUL-OF-{name}", "memories/MEMORY.md": f"MEMORY-OF-{name}"}
        plant(coder.data(name), {**own, "skills/own/SKILL.md": skill})
    return plant(tmp_path / "repo", {"half.py": "def half(n):\n    pass\n"})


def test_a_bug_is_rejected_then_fixed_and_no_memory_crosses(coder, model, repo):
    first = "sed -i 's|pass|return n // 2|' half.py; echo notes >NOTES"
    model.script("Write half", call("terminal", command=first), "Written.", system="SOUL-OF-coder")
    model.script("It rounds down", call("terminal", command="sed -i 's|//|/|' half.py"), "Fixed.")
    model.script("+    return n // 2", call("terminal", command="cat half.py; touch mine"), REJECT)
    model.script("+    return n / 2", APPROVE)
    before = tree(repo)

    report = coder.json(
        "pair", "Write half", "--repo", repo, "--check", "python3 half.py && echo CHECK-$((6*7))"
    )

    assert report["approved"] is True
    assert report["rounds"] == 2
    assert "It rounds down" in Path(report["report"]).read_text()
    for own, other in (("coder", "reviewer"), ("reviewer", "coder")):
        seen = [json.dumps(request["body"]) for request in model.requests(f"SOUL-OF-{own}")]
        assert len(seen) >= 3
        assert all(f"MEMORY-OF-{own}" in body and f"SKILL-OF-{own}" in body for body in seen)
        assert not any(f"-OF-{other}" in body for body in seen)
    reviewed = json.dumps(model.requests("SOUL-OF-reviewer")[1])
    assert "Read-only file system" in reviewed
    assert "CHECK-42" in reviewed
    assert tree(repo) == before
    coder.ok("runs", "apply", report["run"])
    assert tree(repo) == {"half.py": b"def half(n):\n    return n / 2\n", "NOTES": b"notes\n"}
    assert coder.containers() == []


@pytest.fixture
def pair(fake, tmp_path):
    """pair(write, review) runs a pair on the fake engine. `write` does the coder's work."""
    repo = plant(tmp_path / "repo", {"half.py": "pass\n"})
    for name in ("coder", "reviewer"):
        fake.create(name)

    def run(write, review, *options, code=0):
        def subagent(work):
            if work.is_read_only:
                run.told_to_reviewer.append(work.brief + json.dumps(work.files))
                work.answer(review)
            else:
                write(work)
                work.answer("Written.")

        fake.engine.subagent = subagent
        return fake.json("pair", "Write half", "--repo", repo, *options, code=code)

    run.told_to_reviewer = []
    return run


@pytest.mark.parametrize(
    ("review", "options", "reason"),
    [
        ("Looks good to me!", [], "no readable verdict"),
        (APPROVE, ["--check", "grep -q absent x", "--rounds", "1"], "its check exited with code 1"),
        (REJECT, ["--rounds", "1"], "the reviewer rejects it"),
    ],
    ids=["no verdict", "failing check", "out of rounds"],
)
def test_what_is_not_approval_exits_1_and_is_not_applied(fake, pair, review, options, reason):
    report = pair(lambda work: work.files.update(x="x\n"), review, *options, code=1)

    assert report["approved"] is False
    assert report["rounds"] == 1
    assert report["status"] == "failed"
    assert reason in report["reason"]
    assert "was not approved" in fake.refused("runs", "apply", "last")


def test_a_patch_with_a_secret_goes_back_to_the_coder_and_never_to_the_reviewer(fake, pair):
    def write(work):
        if "out of these files\n\nkeys.txt" in work.brief:
            del work.files["keys.txt"]
        else:
            work.files.update({"keys.txt": f"LLM_API_KEY={MODEL_KEY}\n", "notes": "Notes.\n"})

    report = pair(write, APPROVE)

    assert [task["status"] for task in report["tasks"]] == ["succeeded", "skipped", "succeeded", "succeeded"]
    assert [MODEL_KEY in told for told in pair.told_to_reviewer] == [False]
    assert MODEL_KEY not in Path(report["tasks"][1]["brief"]).read_text()
    assert fake.json("runs", "apply", "last")["files"] == ["notes"]
