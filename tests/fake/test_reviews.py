"""Tasks that have a reviewer, and the pair, which is one such task."""

import json
import shutil
from pathlib import Path

import pytest

from driver import tree
from fake.subagents import by_id, hang, status_of
from orchestrator.store.identity import id_of
from standins import eventually

pytestmark = pytest.mark.slow
SAMPLES = Path(__file__).parents[1] / "samples"
RUN = "20261225-120000-0a1b2c"
APPROVAL = json.dumps({"verdict": "approve"})
REJECTION = json.dumps({"verdict": "reject", "findings": ["Add a test"]})


@pytest.fixture
def reviews(coder):
    """reviews(*answers) sets what the reviewer says in turn. The coder adds a line each time."""
    coder.create("reviewer")
    coder.briefs = []

    def script(*reviews):
        answers = iter(reviews)

        def subagent(work):
            if work.is_read_only:
                answer = next(answers)
                return answer(work) if callable(answer) else work.answer(answer)
            coder.briefs.append(work.brief)
            work.files["app.py"] += "tested\n" if "Add a test" in work.brief else "new\n"
            return work.answer("Done.")

        coder.engine.subagent = subagent

    return script


@pytest.fixture
def pair(coder, project, reviews):
    """pair(*answers) runs a pair, and returns the report."""

    def run(*answers, options=(), code=0):
        reviews(*answers)
        return coder.json("pair", "Improve it", "--repo", project, *options, code=code)

    return run


@pytest.fixture
def rejected(pair):
    return pair(REJECTION, options=("--rounds", 1), code=1)["run"]


def steps(report):
    return [(task["id"], task["status"]) for task in report["tasks"]]


def test_a_coder_acts_on_the_findings_until_the_reviewer_approves(pair, coder, project):
    report = pair(REJECTION, APPROVAL)
    coder.ok("runs", "apply", report["run"])

    assert report["rounds"] == 2
    assert tree(project) == {"app.py": b"old\nnew\ntested\n"}
    assert coder.engine.leftovers() == []


def test_a_pair_ends_unapproved_after_its_last_round(pair):
    report = pair(REJECTION, REJECTION, options=("--rounds", 2), code=1)

    assert report["findings"] == ["Add a test"]


def test_a_review_with_no_verdict_is_no_approval(pair):
    assert "no readable verdict" in pair("Looks fine to me.", code=1)["reason"]


def test_an_approval_does_not_outweigh_a_failed_check(pair):
    report = pair(APPROVAL, options=("--rounds", 1, "--check", "grep -q tested app.py"), code=1)

    assert report["approved"] is False


def test_each_step_of_a_pair_is_listed_with_what_it_alone_used(pair):
    report = pair(REJECTION, APPROVAL)

    assert [task["id"] for task in report["tasks"]] == ["code-1", "review-1", "code-2", "review-2"]
    assert [task["usage"]["total_tokens"] for task in report["tasks"]] == [100] * 4
    assert report["total_tokens"] == 400


def test_a_step_is_read_and_landed_by_its_name(pair, coder, project):
    run = pair(REJECTION, APPROVAL)["run"]

    assert coder.json("runs", "show", run, "review-1")["answer"] == REJECTION
    assert coder.json("runs", "diff", run, "code-1")["tasks"][0]["version"] == 1
    coder.ok("runs", "apply", run, "code-1")
    assert tree(project) == {"app.py": b"old\nnew\n"}
    coder.ok("runs", "apply", run, "code-2")
    assert tree(project) == {"app.py": b"old\nnew\ntested\n"}
    assert "no patch left" in coder.ok("runs", "apply", run).stdout


def test_a_pair_takes_the_flags_of_any_task(pair):
    report = pair(APPROVAL, options=("--model", "other", "--done-when", "It sings."))

    assert [task["model"] for task in report["tasks"]] == ["other", "scripted"]
    assert all("It sings." in Path(task["brief"]).read_text() for task in report["tasks"])


def test_a_rejected_pair_is_given_more_rounds_as_its_advice_says(rejected, coder, reviews, project):
    advice = coder.ok("runs", "show", rejected).stdout.split("To give it more rounds: hermes ")[1]
    reviews(REJECTION, APPROVAL)

    report = coder.json(*advice.splitlines()[0].split())
    coder.ok("runs", "apply", rejected)

    assert (report["approved"], report["rounds"]) == (True, 3)
    assert tree(project) == {"app.py": b"old\nnew\ntested\ntested\n"}
    assert "no round to add" in coder.refused("runs", "resume", rejected, "--rounds", 1)


def test_a_resume_alone_spends_nothing_on_a_rejected_pair(rejected, coder):
    assert coder.json("runs", "resume", rejected, code=1)["total_tokens"] == 200


@pytest.mark.parametrize("name", ["code", "code-1"])
def test_a_rejected_pair_is_continued_with_the_findings_and_reviewed_again(rejected, coder, reviews, name):
    reviews(APPROVAL)

    report = coder.json("runs", "continue", rejected, name, "Do as it says.")

    assert coder.briefs[-1].startswith("Do as it says.\n\n# The reviewer's findings\n\n1. Add a test")
    assert (report["approved"], report["rounds"], report["total_tokens"]) == (True, 2, 400)
    assert "Do as it says." in Path(report["tasks"][-1]["brief"]).read_text()


def test_a_rejected_pair_is_retried_on_the_folder_as_it_is_now(pair, coder, reviews, project):
    run = pair(REJECTION, REJECTION, options=("--rounds", 2), code=1)["run"]
    (project / "app.py").write_text("mine\n")
    reviews(REJECTION, APPROVAL)

    assert coder.json("runs", "retry", run, "code")["rounds"] == 4
    coder.ok("runs", "apply", run)

    assert tree(project) == {"app.py": b"mine\ntested\ntested\n"}


def test_a_follow_up_that_is_rejected_leaves_approved_work_as_the_result(pair, coder, reviews, project):
    run = pair(APPROVAL, options=("--rounds", 1))["run"]
    reviews(REJECTION)

    assert coder.json("runs", "continue", run, "code", "More.", code=1)["approved"] is False
    coder.ok("runs", "apply", run)

    assert tree(project) == {"app.py": b"old\nnew\n"}
    assert coder.json("runs", "show")["total_tokens"] == 400


@pytest.mark.parametrize("name", ["review-2", "code-1"])
def test_only_the_latest_work_is_continued(pair, coder, name):
    pair(REJECTION, APPROVAL)

    assert "Name its task, 'code'" in coder.refused("runs", "continue", "last", name, "More.", code=2)


def test_a_review_that_failed_is_done_again_without_the_work(pair, coder, reviews):
    pair("Looks fine to me.", code=1)
    reviews(APPROVAL)

    report = coder.json("runs", "resume", "last", "--failed")

    assert (report["approved"], report["total_tokens"], len(coder.briefs)) == (True, 300, 1)


@pytest.mark.parametrize("how", ["cancelled", "interrupted"])
def test_a_pair_that_is_stopped_in_its_review_goes_on_from_there(coder, reviews, project, how):
    reviews(hang, APPROVAL)
    command = coder.start("pair", "Improve it", "--repo", project)
    eventually(lambda: coder.engine.working and status_of(coder, "review-1") == "running")
    command.kill() if how == "interrupted" else coder.ok("runs", "cancel", "last", "review-1")
    command.join()
    assert coder.json("runs", "show")["status"] == how

    report = coder.json("runs", "resume", "last")

    assert steps(report) == [("code-1", "succeeded"), ("review-1", "succeeded")]
    assert len(coder.briefs) == 1


def test_any_task_may_have_a_reviewer_and_is_built_on_only_once_approved(coder, reviews, tasks, project):
    reviews(REJECTION, REJECTION, APPROVAL)
    file = tasks({"id": "a", "reviewer": "reviewer", "rounds": 2}, {"id": "b", "needs": ["a"]})

    results = by_id(coder.json("fanout", file, code=1))
    assert [one["status"] for one in results.values()] == ["rejected", "skipped"]
    assert results["a"]["review"]["findings"] == ["Add a test"]
    assert coder.json("runs", "show", "last", "a@2.review")["answer"] == REJECTION
    assert "did not succeed: a" in coder.run("runs", "apply", "last").stderr
    coder.ok("runs", "resume", "last", "--rounds", 1)
    coder.ok("runs", "apply", "last")

    assert tree(project) == {"app.py": b"old\nnew\ntested\ntested\nnew\n"}


def test_rounds_without_a_reviewer_are_refused(coder, project):
    assert "--rounds: there is no reviewer" in coder.refused(
        "run", "a", "--repo", project, "--rounds", 2, code=2
    )


def test_a_reviewers_calls_count_as_its_own(pair, coder):
    pair(REJECTION, APPROVAL)

    rows = coder.json("usage")["by_profile"]

    assert {row["name"]: row["calls"] for row in rows} == {"coder": 2, "reviewer": 2}


@pytest.fixture(params=["pair-format-1", "run-with-reviews"])
def stored(request, coder, reviews, project):
    """A pair that was rejected twice, and whose first round has landed."""
    folder = shutil.copytree(SAMPLES / request.param, coder.root / "runs" / RUN)
    for path in (folder / "plan.json", folder / "applied.json"):
        path.write_text(path.read_text().replace("/srv/project", str(project)))
    ids = {name: id_of(coder.store.profile(name)) for name in ("coder", "reviewer")}
    plan = folder / "plan.json"
    plan.write_text(json.dumps(json.loads(plan.read_text()) | {"profile_ids": ids}))
    (project / "app.py").write_text("old\nnew\n")
    return folder


def test_a_stored_pair_opens_whole(stored, coder):
    report = coder.json("runs", "show", RUN)

    assert steps(report) == [(name, "succeeded") for name in ("code-1", "review-1", "code-2", "review-2")]
    assert (report["approved"], report["rounds"], report["total_tokens"]) == (False, 2, 400)
    assert [task["answer"] for task in report["tasks"]] == ["Done.", REJECTION] * 2
    assert all(Path(task[key]).exists() for task in report["tasks"] for key in ("brief", "log"))
    assert coder.json("runs", "show", RUN) == report


@pytest.mark.parametrize("first", [("resume", RUN), ("apply", RUN, "code-2")])
def test_a_stored_pair_stays_whole_when_the_first_command_locks_it(stored, coder, first):
    coder.run("runs", *first)

    report = coder.json("runs", "show", RUN)

    assert (report["rounds"], report["total_tokens"], coder.briefs) == (2, 400, [])


def test_a_stored_pair_gets_more_rounds_and_lands_on_top_of_its_first(stored, coder, reviews, project):
    reviews(APPROVAL)

    assert coder.json("runs", "resume", RUN, "--rounds", 1)["rounds"] == 3
    coder.ok("runs", "apply", RUN)

    assert "A small app." in coder.briefs[0]
    assert tree(project) == {"app.py": b"old\nnew\ntested\ntested\n"}
