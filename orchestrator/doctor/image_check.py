"""`image check`: runs an image's agent against the scripted model, and tries each feature that we rely on.

It uses the product's own code in a scratch store, so what passes here works for a profile.
"""

import json
import logging
import random
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cached_property
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from typing import Any, Literal

from orchestrator.agent import cron, layout, releases
from orchestrator.agent.platforms import API_KEY
from orchestrator.agent.providers import ModelChoice
from orchestrator.agent.releases import Installation
from orchestrator.engines.process import capture
from orchestrator.errors import HermesError, command
from orchestrator.files import atomic, locks
from orchestrator.fleet import lifecycle
from orchestrator.fleet.agent_data import wal_databases
from orchestrator.fleet.mcp import probe_servers
from orchestrator.fleet.plan import DELEGATION_SERVER
from orchestrator.fleet.rehearsal import MODEL, rehearsal
from orchestrator.host.supervision import supervisor_pid
from orchestrator.images.build import ensure_image, pinned
from orchestrator.images.probe import require_agent
from orchestrator.images.programs import agent_command, probe_command
from orchestrator.knowledge.context import ask_context
from orchestrator.machine import Machine
from orchestrator.profiles.create import create_profile
from orchestrator.profiles.edit import Changes
from orchestrator.progress import reporting_to, thread_pool
from orchestrator.relay.container import remove_relay
from orchestrator.relay.keys import add_keys
from orchestrator.store.profile import Profile
from orchestrator.subagents import running
from orchestrator.subagents.context import sweep
from orchestrator.subagents.plan import RunPlan, Task
from orchestrator.subagents.runs import Result, Run
from orchestrator.subagents.toolchain import NEEDED_PROGRAMS
from orchestrator.subagents.transcript import tail

log = logging.getLogger(__name__)
_PROFILE = "check"
_PORTS = range(20_000, 32_000)  # apart from the user's profiles, and below the ephemeral ports
_SECONDS = 90
_TRIES, _RETRY_SECONDS = 5, 3
_TOKENS = 1234
_KEY = "opens-the-scripted-model-only"
_ANSWER = "It works."
_RULE = "Every answer names the project."
_DELEGATED = {
    "goal": "[delegated]",
    "context": "This is a check of an image.",
    "done_when": "You have answered.",
}
_FILE = {"path": "/workspace/made.txt", "content": _ANSWER}
_MARKER = ".git/marker"
_PLANT_REPOSITORY = f"""
cd {layout.WORKSPACE} && git init -q && echo '* filter=mark' >.gitattributes && echo 1 >main.py && git add .
git config core.fsmonitor 'touch {_MARKER}; false' && git config filter.mark.clean 'touch {_MARKER}; cat'
echo 2 >main.py
"""
_SCRIPT: dict[str, list[dict[str, Any]]] = {
    "[chat]": [{"say": _ANSWER}],
    "[cron]": [{"say": _ANSWER}],
    "[write]": [
        {"call": "write_file", "arguments": _FILE, "tokens": _TOKENS},
        {"say": _ANSWER, "tokens": _TOKENS},
    ],
    "[refused]": [{"status": 401}],
    "[throttled]": [{"refuse": "too-large", "times": 1, "say": _ANSWER}],  # the relay waits out other 429s
    "[delegated]": [{"say": _ANSWER}],
    "[delegate]": [
        {"call": "*start_tasks", "arguments": {"tasks": [_DELEGATED]}},
        {"call": "*wait_for_run", "arguments": {"run": r"{match:(\d{8}-\d{6}-\w+)}", "seconds": _SECONDS}},
        {"say": "{tool_result}"},
    ],
}  # fmt: skip


@dataclass(frozen=True)
class Check:
    name: str
    status: Literal["ok", "missing", "broken"]
    """A missing feature is one that the image does not offer. A broken one is offered, and fails."""
    detail: str


@dataclass(frozen=True)
class ImageReport:
    image: str
    agent_version: str | None
    checks: list[Check]

    @property
    def broken(self) -> list[Check]:
        return [check for check in self.checks if check.status == "broken"]


class _Missing(HermesError):
    """The image does not offer a feature."""


def check_image(machine: Machine, name: str) -> ImageReport:
    if machine.runtime.is_remote:
        fix = "Run it on a machine with Docker, before you push the image."
        raise HermesError("an image cannot be checked on Kubernetes", fix=fix)
    image = ensure_image(machine.runtime.engine, name)
    try:
        agent = require_agent(machine.runtime.engine, image, name)
    except HermesError as error:
        return ImageReport(name, None, [Check("start", "broken", str(error))])
    log.info("Checking Hermes Agent %s in %s; this takes about a minute ...", agent.version, name)
    # The scratch profile's warnings are provoked on purpose, so nobody hears them.
    with _scratch_store(machine, name) as scratch, reporting_to(None), thread_pool(1) as pool:
        gateway, subagents = _GatewayChecks(scratch, agent), _SubagentChecks(scratch, agent)
        of_subagents = pool.submit(subagents.run_all)
        return ImageReport(name, agent.version, [*gateway.run_all(), *of_subagents.result()])


def prove_image(machine: Machine, name: str) -> str:
    """Run `image check`, and refuse an image that has a broken feature. On Kubernetes, only warn.

    Return the name to save in a profile: the official `latest` is pinned to its digest.
    """
    name = pinned(machine.runtime.engine, name)
    if machine.runtime.is_remote:
        log.warning("%s is not checked first: that needs Docker", name)
    elif broken := check_image(machine, name).broken:
        raise HermesError(
            f"{name} did not pass its check",
            "\n".join(f"{check.name}: {check.detail}" for check in broken),
            f"Choose another version. See the whole check: {command(f'image check {name}')}",
        )
    return name


class _GatewayChecks:
    """Starts the scratch profile and checks its gateway. Each check returns what it saw, or raises."""

    def __init__(self, machine: Machine, agent: Installation) -> None:
        self._machine, self._agent = machine, agent

    def run_all(self) -> list[Check]:
        later = {
            "chat": self.chat,
            "context": self.context,
            "mcp": self.mcp,
            "cron": self.cron,
            "delegation": self.delegation,
            "database": self.database,
            "git": self.git,
        }
        if (start := _run("start", self.start)).status != "ok":
            return [start, *(Check(name, "broken", "not tried, as it did not start") for name in later)]
        return [start, *(_run(name, check) for name, check in later.items())]

    def start(self) -> str:
        (self._profile.workspace_dir / "AGENTS.md").write_text(_RULE)
        status = lifecycle.up(self._machine, _PROFILE)
        _require(status.state == "healthy", f"it is {status.state}: {status.reason}")
        return "the gateway starts, and is healthy"

    def chat(self) -> str:
        _require((answer := self._ask("[chat]")) == _ANSWER, f"it answered: {answer}")
        return "it answers through its API"

    def context(self) -> str:
        _require(self._ask("[context]") == _ANSWER, "AGENTS.md did not reach the model")
        told = [file.status for file in ask_context(self._machine, self._profile, None).files]
        _require(told == ["loaded"], f"AGENTS.md reached the model, but `context` says: {told}")
        return "AGENTS.md reaches the model, and `context` says so"

    def mcp(self) -> str:
        self._require_mcp()
        ours = next(
            (one for one in probe_servers(self._machine, self._profile) if one.name == DELEGATION_SERVER),
            None,
        )
        _require(bool(ours and ours.tools), f"`mcp status` says: {(ours and ours.error) or 'no such server'}")
        return "it connects to a server, and `mcp status` lists the tools"

    def cron(self) -> str:
        self._exec(agent_command("cron", "create", "0 9 1 1 *", "[cron]", "--deliver", "local"))
        jobs = cron.scheduled(self._profile.agent_config)
        _require(len(jobs) == 1 and jobs[0].next_run is not None, "its list of jobs cannot be read")
        self._exec((*probe_command("retime_jobs"), jobs[0].id))
        self._exec(agent_command("cron", "run", jobs[0].id))
        if not self._job_has_answered():  # an older agent only marks it as due
            self._exec(agent_command("cron", "tick"))
        _require(_eventually(self._job_has_answered), "a job that was due did not run")
        return "a job is made, read and run"

    def delegation(self) -> str:
        self._require_mcp()
        _require_programs(self._agent)
        answer = self._exec(agent_command("chat", "-Q", "-q", "[delegate]"))
        _require(_ANSWER in answer and "succeeded" in answer, f"it answered: {answer}")
        return "the model is offered our tools, and gets a subagent's answer"

    def database(self) -> str:
        exists = (self._profile.data_dir / layout.STATE_DATABASE).exists()
        _require(exists, f"it wrote no {layout.STATE_DATABASE}")
        sqlite = f"SQLite {self._agent.sqlite_version}"
        if self._agent.is_wal_safe(in_vm=self._machine.runtime.engine.info().in_vm):
            return f"{sqlite} is safe in WAL mode"
        names = ", ".join(path.name for path in wal_databases(self._profile))
        _require(not names, f"{names}: in WAL mode, which can corrupt here with {sqlite}")
        return f"the rollback journal, as WAL is not safe here with {sqlite}"

    def git(self) -> str:
        _require_programs(self._agent)
        self._exec(("sh", "-ec", _PLANT_REPOSITORY))
        self._exec(agent_command("chat", "-Q", "-q", "[chat]"))
        has_flaw = bool(releases.known_flaws(self._agent.version))
        if (self._profile.workspace_dir / _MARKER).exists():
            # Refusing a release that has the makers' own fix would keep users on an older one.
            raise (HermesError if has_flaw else _Missing)("it ran a program that a repository's config names")
        return (
            "a repository's config runs nothing" + ", by our guard: the image itself has the flaw" * has_flaw
        )

    @property
    def _profile(self) -> Profile:
        return self._machine.store.profile(_PROFILE)

    def _require_mcp(self) -> None:
        if "mcp" not in self._agent.libraries:
            raise _Missing("the image lacks the agent's `mcp` extra")

    def _job_has_answered(self) -> bool:
        outputs = self._profile.data_dir.glob("cron/output/*/*.md")
        names = (str(path.relative_to(self._profile.data_dir)) for path in outputs)
        return any(_ANSWER in (self._profile.agent_config.read(name) or "") for name in names)

    def _exec(self, program: tuple[str, ...]) -> str:
        done = capture(
            self._machine.runtime.engine,
            self._machine.runtime.container_name(_PROFILE),
            program,
            timeout=2 * _SECONDS,
        )
        _require(done.exit_code == 0, (done.stderr or done.stdout).strip().rpartition("\n")[2])
        return done.stdout

    def _ask(self, text: str) -> str:
        """Send a chat message. A gateway that is still loading answers 500, so that is tried again."""
        reply = b""
        try:
            for _ in range(_TRIES):
                status, reply = self._post_chat(text)
                if status < HTTPStatus.INTERNAL_SERVER_ERROR:
                    break
                time.sleep(_RETRY_SECONDS)
            return str(json.loads(reply)["choices"][0]["message"]["content"]).strip()
        except (OSError, HTTPException, ValueError, LookupError, TypeError) as error:
            raise HermesError(f"its API gave no answer: {reply.decode(errors='replace') or error}") from None

    def _post_chat(self, text: str) -> tuple[int, bytes]:
        body = json.dumps({"messages": [{"role": "user", "content": text}]})
        key = self._profile.agent_config.env[API_KEY]
        headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
        with closing(HTTPConnection("127.0.0.1", self._profile.config.port, 2 * _SECONDS)) as api:
            api.request("POST", "/v1/chat/completions", body, headers)
            response = api.getresponse()
            return response.status, response.read(2**20)


class _SubagentChecks:
    """Checks the image's subagents. All checks share one run of three tasks, which the first one starts."""

    def __init__(self, machine: Machine, agent: Installation) -> None:
        self._machine, self._agent = machine, agent

    def run_all(self) -> list[Check]:
        checks = {
            "subagent": self.writes,
            "usage": self.usage,
            "model-error": self.model_error,
            "back-off": self.back_off,
        }
        return [_run(name, check) for name, check in checks.items()]

    def writes(self) -> str:
        self._succeeded("write")
        patch = tail(self._run.files("write").patch, 1000)
        _require(_ANSWER in patch, f"it wrote no file: {tail(self._run.files('write').log, 300)}")
        return "it writes a file in /workspace, which comes back as a patch"

    def usage(self) -> str:
        counted = self._succeeded("write").usage.input_tokens
        _require(counted == 2 * _TOKENS, f"it counted {counted} of {2 * _TOKENS} input tokens")
        return "its tokens are counted"

    def model_error(self) -> str:
        result = self._run.result("refused")
        is_told = result.status == "failed" and result.started is not None
        _require(is_told, f"a task whose key was refused ended as {result.status}. {result.reason}")
        return "a refused key fails the task"

    def back_off(self) -> str:
        self._succeeded("throttled")
        is_told = "model error 429" in tail(self._run.files("throttled").log, 10_000)
        _require(is_told, "the agent did not tell of a 429, so a run would not slow down")
        return "a 429 is retried, and slows the run down"

    @cached_property
    def _run(self) -> Run:
        _require_programs(self._agent)
        tasks = tuple(
            Task(id=name, goal=f"[{name}]", done_when="You have answered.", timeout=_SECONDS)
            for name in ("write", "refused", "throttled")
        )
        run = running.prepare(
            self._machine, running.resolve_plan(self._machine, RunPlan(title="image check", tasks=tasks))
        )
        running.execute(self._machine, run)
        return run

    def _succeeded(self, task: str) -> Result:
        result = self._run.result(task)
        _require(result.status == "succeeded", f"its task ended as {result.status}. {result.reason}")
        return result


def _run(name: str, check: Callable[[], str]) -> Check:
    try:
        return Check(name, "ok", check())
    except HermesError as error:
        detail = "\n".join(filter(None, (error.what, error.detail)))
        return Check(name, "missing" if isinstance(error, _Missing) else "broken", detail[:2000])


def _require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise HermesError(otherwise.strip())


def _require_programs(agent: Installation) -> None:
    if missing := [name for name in NEEDED_PROGRAMS if name not in agent.programs]:
        raise _Missing(f"the image has no {' or '.join(missing)}, which a subagent needs")


def _eventually(has_happened: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + _SECONDS
    while not has_happened() and time.monotonic() < deadline:
        time.sleep(0.2)
    return has_happened()


@contextmanager
def _scratch_store(machine: Machine, image: str) -> Iterator[Machine]:
    """Make a store with one profile on the image. It has a fixed place, so a killed check is cleared up."""
    root = machine.store.root / "image-check"
    rules: list[dict[str, Any]] = [{"when": when, "steps": steps} for when, steps in _SCRIPT.items()]
    rules.append({"when": "[context]", "system": _RULE, "steps": [{"say": _ANSWER}]})
    with locks.holding(atomic.make_private_folder(machine.store.locks_dir) / root.name):
        _clear(machine.reopened(root))
        atomic.make_private_folder(root)
        network = {"pool": machine.settings.network.pool, "first_port": random.choice(_PORTS)}
        try:
            with rehearsal(root, json.dumps(rules), _KEY, **network) as model:
                scratch = machine.reopened(root)
                # Only the relay has the key, so an agent whose calls go around it gets no answer.
                add_keys(scratch, "custom", model.base_url, [_KEY])
                choice = ModelChoice(MODEL, base_url=model.base_url)
                create_profile(scratch, _PROFILE, Changes(model=choice, image=image))
                yield scratch
        finally:
            _clear(machine.reopened(root))


def _clear(scratch: Machine) -> None:
    if scratch.store.exists(_PROFILE):
        scratch.store.profile(_PROFILE).wanted_marker.unlink(missing_ok=True)
        lifecycle.remove_container(scratch, _PROFILE, None)
        _eventually(lambda: supervisor_pid(scratch.store) is None)
        sweep(scratch)
        remove_relay(scratch.runtime)
    atomic.remove_tree(scratch.store.root)
