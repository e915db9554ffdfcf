"""Twelve tasks of 5 s, three at once: by us, by `docker run`, and by the agent's library alone."""

import json
import shutil
from collections.abc import Iterator

from benchmarks.comparison import Comparison, in_turns
from benchmarks.stage import Stage
from orchestrator.agent import layout, releases
from orchestrator.gateways.rehearsal import MODEL
from scripts.rehearsal import Rehearsal, rehearsal

_ROUNDS = 3
_MODELS_OWN_TIME = [20.0] * _ROUNDS
_TASK = '[[task]]\ngoal = "Think it over."\ncontext = "A benchmark."\ndone_when = "You have answered."\n'
_SCRIPT = json.dumps([{"when": "Think it over.", "steps": [{"say": "Thought.", "delay": 5}]}])
# What we force on a subagent, so that the peer too is spared its look-ups of outside hosts.
_OFFLINE = """
security: {allow_lazy_installs: false}
model_catalog: {enabled: false}
lsp: {enabled: false}
curator: {enabled: false}
"""
_ONE_SHOT = ("hermes", "-z", "Think it over.", "-t", "file,terminal,web")
# The least that any orchestrator could do: each agent loads once, and answers four briefs in a row.
_FOUR_BRIEFS = """
import gc, os, sys
gc.disable()
from hermes_cli.runtime_provider import resolve_runtime_provider
from run_agent import AIAgent
runtime = resolve_runtime_provider()
agent = AIAgent(
    **{key: runtime[key] for key in ("api_key", "base_url", "provider", "api_mode")},
    model=sys.argv[1], enabled_toolsets=["file", "terminal", "web"], skip_memory=True, quiet_mode=True,
)
for _ in range(4):
    print(agent.run_conversation("Think it over.")["final_response"], flush=True)
os._exit(0)
"""


def fan_out(stage: Stage) -> Iterator[Comparison]:
    def ours(count: int) -> float:
        no_skills = "skills = []\n"  # as the peer has none
        (file := stage.folder / "tasks.toml").write_text(no_skills + _TASK * count)
        return stage.ours("fanout", file, "--concurrency", 3)

    with rehearsal(stage.store.root, _SCRIPT) as model:
        stage.ours("profile", "create", "coder", *model.options)
        twelve, peer, bare = in_turns(
            _ROUNDS,
            lambda: ours(12),
            lambda: _by_hand(stage, model, 12, *_ONE_SHOT),
            lambda: _by_hand(stage, model, 3, "/opt/hermes/bin/python", "-c", _FOUR_BRIEFS, MODEL),
        )
        many = ours(120)
    yield Comparison("12 tasks of 5 s, 3 at once", "`xargs -P3 docker run`", twelve, peer, 0.7)
    yield Comparison("the same 12 tasks", "the model's own time", twelve, _MODELS_OWN_TIME, None)
    yield Comparison("the same 12 tasks", "3 bare agents", twelve, bare, 1.15)
    yield Comparison("120 such tasks, for each 12", "our 12", [many / 10], [sorted(twelve)[1]], 1)


def _by_hand(stage: Stage, model: Rehearsal, containers: int, *command: str) -> float:
    """Run a command in this many containers, three at once. Together they must give twelve answers."""
    homes = stage.folder / "by-hand"
    shutil.rmtree(homes, ignore_errors=True)
    for number in range(containers):
        home = shutil.copytree(stage.store.profile("coder").data_dir, homes / str(number))
        (home / layout.CONFIG).write_text((home / layout.CONFIG).read_text() + _OFFLINE)
    container = (
        "--rm",
        "--init",
        "--dns=127.0.0.1",
        f"--network={model.name}",
        f"--volume={homes}/{{}}:/data",
        f"--user={stage.runtime.engine.info().user}",
        layout.default_image(releases.DEFAULT_RELEASE),
    )
    numbers = "\n".join(map(str, range(containers)))
    seconds = stage.run("xargs", "-P3", "-I{}", "docker", "run", *container, *command, stdin=numbers)
    if stage.output.count("Thought.") != 12:  # its one-shot exits 0 on a model error
        raise SystemExit(f"the peer did not finish its tasks:\n{stage.output}")
    return seconds
