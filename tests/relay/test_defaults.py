"""The README's commands with the real engine and agent, and no setting but those that keep a test inside."""

import json

import pytest

from driver import MODEL_KEY, docker, plant
from standins import call

PLACES = "/data /tmp /workspace /scratch /etc /run /dev/shm /proc/[0-9]*/environ /proc/[0-9]*/cmdline"
# The brackets keep a search from finding itself. The virtual key shows that it finds what is there.
WANTED = {"key": f"{MODEL_KEY[:-1]}[{MODEL_KEY[-1]}]", "virtual": "sk-hermesct[l]-"}
SEARCH = "; ".join(f"echo {name}; grep -rls '{word}' {PLACES} | wc -l" for name, word in WANTED.items())


@pytest.mark.guarantee(7, 10)
def test_no_agent_finds_the_key_and_down_all_leaves_nothing(live, model, tmp_path):
    live.create("coder", model=model, relayed=True)
    live.create("holder", model=model)
    model.script("Look around", call("terminal", command=SEARCH), "Done.")
    tasks = "".join(
        f"[[task]]\nprofile = '{name}'\ngoal = 'Look around'\ndone_when = 'Done.'\n"
        for name in ("coder", "holder")
    )
    plant(tmp_path, {"tasks.toml": f"context = 'A test.'\n{tasks}"})

    live.ok("fanout", tmp_path / "tasks.toml")
    live.ok("profile", "create", "twin", "--clone-from", "coder")
    live.ok("up", "twin")
    live.ask("twin", "Look around")

    requests = [one for one in model.requests("Look around") if one["body"]["messages"][-1]["role"] == "tool"]
    found = [json.loads(one["body"]["messages"][-1]["content"])["output"].split() for one in requests]
    assert [(words[:3], int(words[3]) > 0) for words in found] == [(["key", "0", "virtual"], True)] * 3
    assert {one["authorization"] for one in requests} == {f"Bearer {MODEL_KEY}"}
    assert {row["name"] for row in live.json("usage")["by_source"]} == {"relay"}
    assert len(live.containers("hermesctl.role=relay")) == 1
    live.ok("down", "--all")
    ours = f"--filter=label=hermesctl.store={live.runtime.id}"
    assert (docker("ps", "--all", "--quiet", ours), docker("network", "ls", "--quiet", ours)) == ("", "")
