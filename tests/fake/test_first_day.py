"""Small traps on a user's first day."""

import json
import signal
import subprocess
import sys
from contextlib import closing
from itertools import count
from pathlib import Path

import pytest

from driver import MODEL_KEY, plant
from fake.command import MODEL_URL, FakeHermes
from orchestrator.errors import HermesError

pytestmark = pytest.mark.slow
INTERRUPTER = Path(__file__).parents[1] / "snapshots/interrupter.py"


def kills(hermes, arguments):
    """Kill `arguments()` before its first change to the store, then its second, and so on."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, INTERRUPTER], env=hermes.env, **pipes) as interrupter:
        for step in count(1):
            print(
                json.dumps([step, signal.SIGKILL, arguments(), "/nowhere/"]),
                file=interrupter.stdin,
                flush=True,
            )
            if not json.loads(interrupter.stdout.readline())[1]:
                assert step > 3
                return
            yield


@pytest.mark.parametrize(
    ("config", "lack", "values"),
    [
        ("{}", "no model", {"MODEL": "gpt-5"}),
        ("model: {default: gpt-5, provider: openai-api}", "no OPENAI_API_KEY", {}),
        ("model: vendor/model", "no model key", {}),
        ("model: {default: m, provider: custom}", "no address", {"URL": MODEL_URL}),
        ("model: m", "who serves it", {"URL,": MODEL_URL}),
    ],
)
def test_a_profile_that_cannot_answer_is_not_healthy_and_its_advice_mends_it(fake, config, lack, values):
    fake.ok("profile", "create", "coder")
    plant(fake.data("coder"), {"config.yaml": config})
    assert lack in fake.show("coder")["reason"]
    fake.ok("up", "coder")

    [row] = fake.json("ps")

    assert (row["state"], lack in row["reason"]) == ("degraded", True)
    assert lack in fake.ok("profile", "show", "coder").stdout
    advice = row["reason"].partition(": hermes ")[2].partition(" or ")[0].split()
    fake.ok(*(values.get(word, word) for word in advice), stdin=MODEL_KEY)
    fake.ok("up", "coder")
    assert [(row["state"], row["reason"]) for row in fake.json("ps")] == [("healthy", "")]


def test_the_only_profile_stays_chosen_when_a_pair_makes_a_reviewer(coder, project):
    coder.engine.subagent = lambda work: work.answer("Done.")
    coder.run("pair", "Work.", "--repo", project, "--yes")

    coder.ok("run", "Work.", "--repo", project)

    assert (coder.names(), coder.json("profile", "show")["name"]) == (["coder", "reviewer"], "coder")


def test_a_run_that_is_refused_before_it_starts_is_not_kept(coder, project, monkeypatch):
    def refuse(_):
        raise HermesError("no subnet is free")

    coder.engine.subagent = lambda work: work.answer("Done.")
    first = coder.json("run", "Work.", "--repo", project)["run"]
    monkeypatch.setattr(coder.engine, "prepare_network", refuse)

    assert "no subnet" in coder.refused("run", "Work.", "--repo", project)
    assert [row["run"] for row in coder.json("runs", "list")] == [first]


def test_a_killed_rename_keeps_the_chosen_profile(hermes):
    for name in ("default", "n0"):
        hermes.create(name)
    hermes.ok("profile", "use", "n0")
    chosen, numbers = ["n0"], count(1)

    for _ in kills(hermes, lambda: ["profile", "rename", chosen[-1], f"n{next(numbers)}"]):
        chosen.append(hermes.json("profile", "show")["name"])
        assert chosen[-1] != "default"
    assert len(set(chosen)) > 1


def test_a_killed_store_restore_ends_well_when_it_is_run_again(coder, tmp_path):
    restore = ["store", "restore", coder.json("store", "snapshot")["path"]]
    with closing(FakeHermes(tmp_path / "other")) as other:
        for number, _ in enumerate(kills(other, lambda: restore)):
            assert "Restored" in other.ok(*restore).stdout
            assert other.names() == ["coder"]
            other.root.rename(tmp_path / f"used-{number}")  # the killed one's sweeper may still lock it

        assert "is not empty" in other.refused(*restore)


def test_a_post_quantum_key_of_age_is_refused_as_what_it_is(coder):
    said = coder.refused("snapshot", "create", "coder", "--recipient", "age1pq1" + "q" * 1952, code=2)

    assert "post-quantum" in said
