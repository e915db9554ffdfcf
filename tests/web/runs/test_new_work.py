"""The form for new work, its preview, and the folders that it may use."""

import html
import re

import pytest

from driver import MODEL_KEY, plant
from orchestrator.runs.folder import find_run, list_runs
from orchestrator.runs.spec import Task
from visitor import text_of

pytestmark = pytest.mark.slow
TWO = {
    "context": "A ledger.",
    "task.id": ["code", "docs"],
    "task.goal": ["Write it.\r\nWell.", "Describe it."],
    "task.done_when": ["It runs.", "It reads well."],
    "task.needs": ["", "code"],
}


@pytest.fixture
def form(console, coder, project):
    """The fields of a form with one task."""
    console.name_folder(project)
    coder.engine.subagent = lambda work: work.answer("Done.")
    return {"folder": str(project), "profile": "coder", "task.goal": "Mend it."}


def test_without_a_folder_the_page_says_how_to_name_one(console, coder):
    assert "console FOLDER" in console.read("/new")


def test_the_preview_spends_nothing_and_shows_the_brief_that_is_then_sent(console, coder, form):
    briefs = []
    coder.engine.subagent = lambda work: briefs.append(work.brief) or work.answer("Done.")
    preview = console.post("/new/preview", **form | {"task.goal": 'Say "<b>".\r\nTwice.'}).text
    assert list_runs(coder.store) == []
    carried = re.findall(r'type="hidden" name="([\w.]+)" value="([^"]*)"', preview)

    console.act("/new/start", **{name: html.unescape(value) for name, value in carried})

    assert briefs == [html.unescape(re.search("<pre>(.*)</pre>", preview, re.S)[1])]


@pytest.mark.parametrize(
    ("goal", "warning"),
    [("Fix the bug from before.", "a subagent has seen no conversation"), (MODEL_KEY, "holds a secret")],
)
def test_the_preview_warns(console, form, goal, warning):
    preview = console.post("/new/preview", **form | {"task.goal": goal})

    assert warning in text_of(preview)
    assert MODEL_KEY not in preview.text


def test_empty_fields_take_the_project_files_keys_and_the_preview_says_so(console, coder, form, project):
    coder.create("other")
    plant(project, {"hermesctl.toml": 'profile = "other"\ncheck = "make test"'})
    assert re.search(r'<option value="" selected>The project', console.get("/new").text)

    preview = text_of(console.post("/new/preview", **form | {"profile": ""}))

    assert "hermesctl.toml: check, profile" in preview
    assert "as other" in preview
    assert "as coder" in text_of(console.post("/new/preview", **form))


def test_several_tasks_run_with_their_needs(console, coder, form):
    assert "2 of 2 succeeded" in console.act("/new/start", **form | TWO)

    code, docs = find_run(coder.store, "last").spec.tasks
    assert (code.goal, docs.needs) == ("Write it.\nWell.", ("code",))


def test_one_task_can_have_several_attempts(console, form):
    assert "Each of 3 attempts" in text_of(console.post("/new/preview", **form, attempts="3"))
    assert "3 of 3 succeeded" in console.act("/new/start", **form, attempts="3")


def test_the_form_has_a_field_for_each_key_of_a_task(console, coder, form):
    fields = set(re.findall(r'name="(?:task\.)?(\w+)"', console.post("/new", **form | TWO).text))
    assert set(Task.model_fields) - fields == {"mounts"}

    console.act("/new/start", **form, network="a.test, b.test", max_turns="7", memory="yes")

    [task] = find_run(coder.store, "last").spec.tasks
    assert (task.network, task.max_turns, task.memory) == (("a.test", "b.test"), 7, True)


def test_removing_a_task_keeps_the_others_as_typed(console, form):
    page = text_of(console.post("/new", **form | TWO, remove="0"))

    assert "Describe it." in page
    assert "Write it." not in page


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"timeout": "soon", "task.files": "none.py"}, "the form has 2 problems"),
        ({"task.files": "../outside"}, "should be a path inside the workspace"),
        ({"budget": "lots"}, "the budget is not an amount"),
        ({"attempts": "21"}, "from 1 to 20"),
        ({"profile": "nobody"}, "nobody"),
        ({"task.goal": ["Mend it."] * 51}, "up to 50 tasks"),
    ],
)
def test_a_problem_is_shown_above_what_was_typed(console, form, fields, problem):
    refused = console.post("/new/preview", **form | fields)

    assert refused.status_code == 400
    assert re.search(f"{problem}.*Mend it.", text_of(refused))


@pytest.mark.parametrize("folder", ["other", "project/..", "project/inner", "project/../other"])
def test_a_folder_that_the_user_never_named_is_refused(console, coder, form, tmp_path, folder):
    plant(tmp_path, {"other/notes": "private", "project/inner/a": "a"})
    form["folder"] = str(tmp_path / folder)

    assert "may not work on" in text_of(console.post("/new/preview", **form))
    assert "may not work on" in console.act("/new/start", **form)
    assert list_runs(coder.store) == []


def test_the_form_cannot_mount_another_folder(console, coder, form, tmp_path):
    other = str(plant(tmp_path / "other", {"notes": "private"}))

    console.act("/new/start", **form, mounts=other, **{"task.mounts": other})

    assert find_run(coder.store, "last").spec.mount_sources is None


def test_the_folder_of_an_earlier_run_is_offered(console, ran, project):
    ran(lambda work: work.answer("Done."))

    assert str(project) in console.read("/new")


def test_the_folder_of_a_run_that_an_agent_started_is_not_offered(console, ran, project):
    plan = ran(lambda work: work.answer("Done.")).folder / "plan.json"
    plan.write_text(plan.read_text().replace("{", '{"caller": "coder",', 1))

    assert str(project) not in console.read("/new")


def test_a_task_that_is_added_after_one_was_removed_gets_a_name_of_its_own(console, coder, project):
    console.name_folder(project)
    left = {"task.id": ["task-2", "task-3"], "task.goal": ["Two.", "Three."]}

    page = console.post("/new", folder=str(project), profile="coder", add="yes", **left)

    names = re.findall(r'value="([^"]*)" name="task.id"', page.text)
    assert len(set(names)) == 3, names


def test_new_work_that_is_refused_at_its_start_leads_back_to_the_form_as_typed(console, form):
    console.act("/new/start", **form, budget="$2", **{"task.context": "A long account of the fault."})

    back = re.search(r'href="/\w+(/[^"]+)">Back to the form', console.get("/actions").text)[1]

    assert "A long account of the fault." in (page := console.read(back))
    assert "a budget in dollars cannot be kept" in page
