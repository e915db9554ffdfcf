"""The README's commands with the real engine and agent, and no setting but those that keep a test inside."""

import pytest

from driver import MODEL_KEY, docker, plant
from standins import call

pytestmark = pytest.mark.xdist_group("slots")
# The key is put together in the shell, so that the command itself is not found. The second word is the
# control: it shows that the search finds what is there.
SEARCH = f"""
for word in "{MODEL_KEY[:9]}""{MODEL_KEY[9:]}" HERMESCTL_RELAY_"API_KEY"; do
  found=$({{ env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; }} 2>/dev/null | grep -acFf <(echo "$word"))
  files=$(grep -rlFf <(echo "$word") /data /tmp /workspace /scratch /etc /run /dev/shm 2>/dev/null | wc -l)
  printf 'hits:%s ' "$((found + files > 0))"
done
"""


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
    assert ["hits:0 hits:1" in str(one["body"]["messages"][-1]) for one in requests] == [True] * 3
    assert all(MODEL_KEY in str(one) for one in requests)
    assert {row["name"] for row in live.json("usage")["by_source"]} == {"relay"}
    assert len(live.containers("hermesctl.role=relay")) == 1
    live.ok("down", "--all")
    ours = f"--filter=label=hermesctl.store={live.machine.runtime.id}"
    assert (docker("ps", "--all", "--quiet", ours), docker("network", "ls", "--quiet", ours)) == ("", "")
