"""`image check`: runs an image's agent against the scripted model, and tries each feature that we rely on.

It uses the product's own code in a scratch store, so what passes here works for a profile.
"""

import json
import logging
import re
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from typing import Literal

from orchestrator.agent import cron, health, layout, releases
from orchestrator.agent.platforms import API_KEY
from orchestrator.agent.providers import base_url
from orchestrator.agent.releases import Installation
from orchestrator.doctor.image_scratch import (
    ANSWER,
    PROFILE,
    RULE,
    SECONDS,
    TOKENS,
    eventually,
    scratch_store,
)
from orchestrator.engines.process import capture
from orchestrator.errors import HermesError, command
from orchestrator.files import atomic
from orchestrator.gateways import lifecycle
from orchestrator.gateways.agent_data import wal_databases
from orchestrator.gateways.mcp import probe_servers
from orchestrator.gateways.one_off import container_for
from orchestrator.images.build import ensure_image, pinned
from orchestrator.images.probe import require_agent
from orchestrator.images.programs import agent_command, probe_command, python_command
from orchestrator.knowledge.context import ask_context
from orchestrator.profiles.change import change_profile
from orchestrator.profiles.spec import DELEGATION_SERVER
from orchestrator.progress import reporting_to, thread_pool
from orchestrator.runs.folder import Run
from orchestrator.runs.results import Result
from orchestrator.runs.spec import RunSpec, Task
from orchestrator.runs.submit import submit_run
from orchestrator.runs.toolchain import NEEDED_PROGRAMS
from orchestrator.runs.transcript import tail
from orchestrator.runs.watch import follow
from orchestrator.runtime import Runtime
from orchestrator.store.profile import Profile
from orchestrator.store.store import Store

log = logging.getLogger(__name__)
_TRIES, _RETRY_SECONDS = 5, 3
_MARKER = ".git/marker"
_PLANT_REPOSITORY = f"""
cd {layout.WORKSPACE} && git init -q && echo '* filter=mark' >.gitattributes && echo 1 >main.py && git add .
git config core.fsmonitor 'touch {_MARKER}; false' && git config filter.mark.clean 'touch {_MARKER}; cat'
echo 2 >main.py
"""
_SPARE_MODEL = "scripted-spare"
_GET = "import sys, urllib.request as web; print(web.urlopen(sys.argv[1]).read())"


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


def check_image(store: Store, runtime: Runtime, name: str) -> ImageReport:
    if runtime.is_remote:
        fix = "Run it on a machine with Docker, before you push the image."
        raise HermesError("an image cannot be checked on Kubernetes", fix=fix)
    image = ensure_image(runtime.engine, name)
    try:
        agent = require_agent(runtime.engine, image, name)
    except HermesError as error:
        return ImageReport(name, None, [Check("start", "broken", str(error))])
    log.info("Checking Hermes Agent %s in %s; this takes about a minute ...", agent.version, name)
    # The scratch profile's warnings are provoked on purpose, so nobody hears them.
    with (
        scratch_store(store, runtime, name) as (scratch, scratch_runtime),
        reporting_to(None),
        thread_pool(1) as pool,
    ):
        gateway, subagents = (
            _GatewayChecks(scratch, scratch_runtime, agent),
            _SubagentChecks(scratch, scratch_runtime, agent),
        )
        of_subagents = pool.submit(subagents.run_all)
        checks = [*gateway.run_all(), *of_subagents.result()]
        return ImageReport(
            name, agent.version, [*checks, *gateway.run_stopped(starts=checks[0].status == "ok")]
        )


def prove_image(store: Store, runtime: Runtime, name: str) -> str:
    """Run `image check`, and refuse an image that has a broken feature. On Kubernetes, only warn.

    Return the name to save in a profile: the official `latest` is pinned to its digest.
    """
    name = pinned(runtime.engine, name)
    if runtime.is_remote:
        log.warning("%s is not checked first: that needs Docker", name)
    elif broken := check_image(store, runtime, name).broken:
        raise HermesError(
            f"{name} did not pass its check",
            "\n".join(f"{check.name}: {check.detail}" for check in broken),
            f"Choose another version. See the whole check: {command(f'image check {name}')}",
        )
    return name


class _GatewayChecks:
    """Starts the scratch profile and checks its gateway. Each check returns what it saw, or raises."""

    def __init__(self, store: Store, runtime: Runtime, agent: Installation) -> None:
        self._store, self._runtime, self._agent = store, runtime, agent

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

    def run_stopped(self, *, starts: bool) -> list[Check]:
        """Stop the profile, give it a bot, a due job and a fallback model, and check commands on it."""
        checks = {"fallback": self.fallback, "stopped": self.stopped}
        try:
            _require(starts, "it did not start")
            lifecycle.down(self._store, self._runtime, PROFILE)
            self._add_bot_and_fallback()
            with (
                container_for(self._store, self._runtime, self._profile) as container,
                closing(self._runtime.engine.exec(container, ("cat",))),  # it ends without a command
            ):
                self._start_gateway_with_due_job()
                return [_run(name, check) for name, check in checks.items()]
        except HermesError as error:
            return [Check(name, "broken", f"not tried, as {error.what}") for name in checks]

    def start(self) -> str:
        (self._profile.workspace_dir / "AGENTS.md").write_text(RULE)
        status = lifecycle.up(self._store, self._runtime, PROFILE)
        _require(status.state == "healthy", f"it is {status.state}: {status.reason}")
        return "the gateway starts, and is healthy"

    def chat(self) -> str:
        _require((answer := self._ask("[chat]")) == ANSWER, f"it answered: {answer}")
        return "it answers through its API"

    def context(self) -> str:
        _require(self._ask("[context]") == ANSWER, "AGENTS.md did not reach the model")
        told = [file.status for file in ask_context(self._store, self._runtime, self._profile, None).files]
        _require(told == ["loaded"], f"AGENTS.md reached the model, but `context` says: {told}")
        return "AGENTS.md reaches the model, and `context` says so"

    def mcp(self) -> str:
        self._require_mcp()
        ours = next(
            (
                one
                for one in probe_servers(self._store, self._runtime, self._profile)
                if one.name == DELEGATION_SERVER
            ),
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
        _require(eventually(self._job_has_answered), "a job that was due did not run")
        return "a job is made, read and run"

    def delegation(self) -> str:
        self._require_mcp()
        _require_programs(self._agent)
        answer = self._exec(agent_command("chat", "-Q", "-q", "[delegate]"))
        _require(ANSWER in answer and "succeeded" in answer, f"it answered: {answer}")
        return "the model is offered our tools, and gets a subagent's answer"

    def database(self) -> str:
        exists = (self._profile.data_dir / layout.STATE_DATABASE).exists()
        _require(exists, f"it wrote no {layout.STATE_DATABASE}")
        sqlite = f"SQLite {self._agent.sqlite_version}"
        if self._agent.is_wal_safe(in_vm=self._runtime.engine.info().in_vm):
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

    def fallback(self) -> str:
        answer = self._exec(agent_command("chat", "-Q", "-q", "[fallback]"))
        _require(ANSWER in answer, f"it answered: {answer}")
        asked = base_url(self._profile.agent_config).removesuffix("v1") + "requests?containing=[fallback]"
        _require(_SPARE_MODEL in self._exec(python_command("-c", _GET, asked)), "its fallback got no call")
        return "a fallback model answers through the relay"

    def stopped(self) -> str:
        state = json.loads(self._profile.agent_config.read("gateway_state.json") or "{}")
        bot = state.get("platforms", {}).get("webhook", {})
        _require(bot.get("state") != "connected", "a gateway that a command starts connects its bots")
        _require(self._due in self._jobs(), "a gateway that a command starts runs scheduled jobs")
        return "a command on a stopped profile starts no bot and no job"

    def _add_bot_and_fallback(self) -> None:
        own = self._profile.agent_config
        spare = {"provider": "custom", "model": _SPARE_MODEL, "base_url": base_url(own)}
        edited = own.edited(env={"WEBHOOK_ENABLED": "true"}, config={("fallback_providers",): [spare]})
        change_profile(self._store, self._runtime, self._profile.name, lambda draft: draft.with_agent(edited))

    def _start_gateway_with_due_job(self) -> None:
        """Do what a newer agent's `chat` does. A scheduler moves a due job's time on at its first tick."""
        self._exec(agent_command("cron", "create", "every 1h", "[cron]", "--deliver", "local"))
        jobs = re.sub(r'(?<="next_run_at": ")[^"]*', self._due, self._jobs())
        atomic.write_file(self._profile.data_dir / layout.JOBS, jobs)
        began = time.time()
        self._exec(("sh", "-c", '"$@" >/dev/null 2>&1 &', "sh", *agent_command("gateway", "run")))
        came_up = eventually(lambda: health.came_up_since(self._profile.data_dir, began))
        _require(came_up, "its gateway does not start in the container of a stopped profile")

    def _jobs(self) -> str:
        return self._profile.agent_config.read(layout.JOBS) or ""

    @cached_property
    def _due(self) -> str:
        return datetime.now(UTC).isoformat()

    @property
    def _profile(self) -> Profile:
        return self._store.profile(PROFILE)

    def _require_mcp(self) -> None:
        if "mcp" not in self._agent.libraries:
            raise _Missing("the image lacks the agent's `mcp` extra")

    def _job_has_answered(self) -> bool:
        outputs = self._profile.data_dir.glob("cron/output/*/*.md")
        names = (str(path.relative_to(self._profile.data_dir)) for path in outputs)
        return any(ANSWER in (self._profile.agent_config.read(name) or "") for name in names)

    def _exec(self, program: tuple[str, ...]) -> str:
        done = capture(
            self._runtime.engine,
            self._runtime.container_name(PROFILE),
            program,
            timeout=2 * SECONDS,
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
        with closing(HTTPConnection("127.0.0.1", self._profile.config.port, 2 * SECONDS)) as api:
            api.request("POST", "/v1/chat/completions", body, headers)
            response = api.getresponse()
            return response.status, response.read(2**20)


class _SubagentChecks:
    """Checks the image's subagents. All checks share one run of three tasks, which the first one starts."""

    def __init__(self, store: Store, runtime: Runtime, agent: Installation) -> None:
        self._store, self._runtime, self._agent = store, runtime, agent
        self._own_counts: dict[str, int] = {}
        """The input tokens of each task by its agent's word, which is all that there is without the relay."""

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
        _require(ANSWER in patch, f"it wrote no file: {tail(self._run.files('write').log, 300)}")
        return "it writes a file in /workspace, which comes back as a patch"

    def usage(self) -> str:
        self._succeeded("write")
        counted = self._own_counts.get("write")
        _require(counted == 2 * TOKENS, f"it counted {counted} of {2 * TOKENS} input tokens")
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
            Task(id=name, goal=f"[{name}]", done_when="You have answered.", timeout=SECONDS)
            for name in ("write", "refused", "throttled")
        )
        run = submit_run(self._store, self._runtime, RunSpec(title="image check", tasks=tasks))
        follow(self._store, run, self._note_count)
        return run

    def _note_count(self, name: str, result: Result) -> None:
        if result.status == "finishing":
            self._own_counts[name] = result.usage.input_tokens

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
