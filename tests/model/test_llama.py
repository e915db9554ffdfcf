"""A fan-out against a real model server. `make test-model` fetches the server and the model."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from driver import docker, plant
from orchestrator.images.recipe import Recipe
from standins import eventually

pytestmark = pytest.mark.model
TOOLS = Path(__file__).parents[2] / ".cache/model"
TASKS = 'toolsets = []\ncontext = "This is a quiz."\n' + "".join(
    f'[[task]]\ngoal = "Name the capital of {country}."\ndone_when = "It is named."\n'
    for country in ("France", "Japan", "Italy")
)


@pytest.fixture
def llama(live):
    name = f"hermesctl-test-llama-{live.runtime.id}"
    server = (TOOLS / "llama/bin/llama-server", "--model", TOOLS / "model.gguf", "--host", "0.0.0.0")
    options = ("--port", 8000, "--ctx-size", 65536, "--n-predict", 40, "--temp", 0)
    run = ("run", "--detach", "--init", "--label=hermesctl.test=1", f"--volume={TOOLS}:{TOOLS}:ro")
    docker(*run, f"--name={name}", Recipe().name, *server, *options)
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
