"""A fan-out and a tool call against a real model server, which `make test-model` fetches."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from driver import docker, plant
from orchestrator.images.recipe import Recipe
from standins import eventually

pytestmark = [pytest.mark.model, pytest.mark.timeout(900)]
TOOLS = Path(__file__).parents[2] / ".cache/model"
TEMPLATE = Path(__file__).with_name("tools.jinja")
TASKS = 'toolsets = []\nskills = []\ncontext = "This is a quiz."\n' + "".join(
    f'[[task]]\ngoal = "Name the capital of {country}."\ndone_when = "It is named."\n'
    for country in ("France", "Japan", "Italy")
)

WRITE = """
workspace = "project"
toolsets = ["file"]
skills = []
max_turns = 4
context = "The project has no greeting yet."

[[task]]
goal = "Use the write_file tool to create the file greeting.txt with the content: hello"
done_when = "The file is written."
check = "grep -q hello greeting.txt"
"""


@pytest.fixture
def llama(live):
    name = f"hermesctl-test-llama-{live.runtime.id}"
    server = (TOOLS / "llama/bin/llama-server", "--model", TOOLS / "smollm2-1.7b.gguf", "--host", "0.0.0.0")
    # One slot, so that each request finds the prompt of the last in its cache.
    options = ("--port", 8000, "--ctx-size", 8192, "--parallel", 1, "--n-predict", 100, "--temp", 0)
    options += ("--jinja", "--chat-template-file", "/tools.jinja")
    run = ("run", "--detach", "--init", "--label=hermesctl.test=1", f"--volume={TOOLS}:{TOOLS}:ro")
    docker(*run, f"--volume={TEMPLATE}:/tools.jinja:ro", f"--name={name}", Recipe().name, *server, *options)
    try:
        eventually(lambda: docker("exec", name, "curl", "-fs", "localhost:8000/health", check=False), 120)
        live.join(SimpleNamespace(name=name))
        yield f"http://{name}:8000/v1"
    finally:
        docker("rm", "--force", name)


def test_a_fan_out_gets_answers_and_token_counts_from_llama_cpp(live, llama, model, tmp_path):
    live.create("small", "--model", "smollm2", "--base-url", llama, "--context-length", 65536)

    report = live.json("fanout", plant(tmp_path, {"tasks.toml": TASKS}) / "tasks.toml")

    for task in report["tasks"]:
        assert task["answer"].strip()
        assert task["usage"]["total_tokens"] > task["usage"]["output_tokens"] > 0
    assert (report["succeeded"], model.requests()) == (3, [])


def test_a_real_model_calls_a_tool_and_its_patch_passes_the_check(live, llama, model, tmp_path):
    live.create("small", "--model", "smollm2", "--base-url", llama, "--context-length", 65536)
    project = plant(tmp_path / "project", {"README.md": "A project.\n"})

    (task,) = live.json("fanout", plant(tmp_path, {"tasks.toml": WRITE}) / "tasks.toml")["tasks"]
    live.ok("runs", "apply", "last")

    assert (task["status"], task["check_exit_code"], model.requests()) == ("succeeded", 0, [])
    assert "> write_file" in Path(task["log"]).read_text()
    assert "hello" in (project / "greeting.txt").read_text()
