"""Sets up and removes what a run needs on the engine: images, networks and slots."""

import os
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath

from orchestrator.agent import layout
from orchestrator.agent.cron import timezone_of
from orchestrator.agent.managed import container_env
from orchestrator.clock import Clock
from orchestrator.engines.protocol import Engine, NameTaken
from orchestrator.engines.spec import (
    CHECK,
    PROXY,
    ROLE_LABEL,
    RUN_LABEL,
    SHARED_LABEL,
    STORE_LABEL,
    SUBAGENT,
    ContainerSpec,
    Mount,
    role_of,
)
from orchestrator.errors import HermesError, Unsupported
from orchestrator.files.tar import archive_of
from orchestrator.gateways.agent_data import missing_mcp_programs
from orchestrator.gateways.egress import remove_proxy
from orchestrator.gateways.trial import try_new_engine
from orchestrator.images.cache import ImageCache
from orchestrator.images.probe import AgentImage
from orchestrator.profiles.portability import program_fix
from orchestrator.relay.localhost import explain_if_unreachable
from orchestrator.relay.virtual_keys import revoke_run
from orchestrator.runs import sandbox
from orchestrator.runs.folder import Run
from orchestrator.runs.inputs import mcp
from orchestrator.runs.inputs.inherit import InheritedConfig, TaskBudget, inherited_configs
from orchestrator.runs.inputs.named import (
    check_mount,
    pack_skills,
    running_containers,
    warn_of_removed_inputs,
)
from orchestrator.runs.networks import Reach, TaskNetworks, reach_of
from orchestrator.runs.run_relay import RunRelay
from orchestrator.runs.slots import BORN_LABEL, AdaptiveLimit, Slots
from orchestrator.runs.spec import Task
from orchestrator.runs.toolchain import Toolchains
from orchestrator.runtime import Runtime
from orchestrator.store.store import Store

MANAGED = "/tmp/managed"


class _Borrower(sandbox.Sandbox):
    """A sandbox that gives its network back once its container is gone, or if it never starts."""

    def __init__(self, engine: Engine, clock: Clock, spec: ContainerSpec, give_back: Callable[[], None]):
        self._give_back = give_back
        try:
            super().__init__(engine, clock, spec)
        except NameTaken:
            give_back()
            raise

    def __exit__(self, error: type[BaseException] | None, *more: object) -> None:
        super().__exit__(error, *more)
        self._give_back()


class RunContext:
    """Sets up a run's images, networks and slots, and describes and starts its tasks' containers."""

    def __init__(self, store: Store, runtime: Runtime, run: Run) -> None:
        self.store, self.runtime = store, runtime
        self.run = run
        self.stop = threading.Event()
        self._labels = {**runtime.labels(), RUN_LABEL: run.id}
        self._inherited = inherited_configs(store, runtime, run.spec)
        self._warned: set[str] = set()
        self._toolchains = Toolchains(store, runtime, run)
        self._networks = TaskNetworks(store, runtime, run.id, self._labels)
        self._relays = {
            name: RunRelay(store, runtime, run.id, inherited.profile)
            for name, inherited in self._inherited.items()
            if inherited.route and runtime.is_remote
        }
        cap = store.settings.subagents.max_concurrency
        pinned = run.spec.concurrency and min(run.spec.concurrency, cap)  # the cap may have come down since
        self.slots = Slots(runtime.engine, runtime.clock, cap, AdaptiveLimit.starting(cap, pinned), self.stop)

    @contextmanager
    def set_up(self) -> Iterator[None]:
        """Make the run's images and networks, and afterwards remove all but its cached images.

        What killed runs left is removed first. Whatever can fail for the whole run fails here, before
        anything is spent.
        """
        sweep(self.store, self.runtime, also=self.run)
        try:
            for task in self.run.spec.tasks_and_reviews:
                self._require_mcp_programs(task, self.image(task))
                self._mounts(task)
            for name, inherited in self._inherited.items():
                tasks = [task for task in self.run.spec.tasks_and_reviews if task.profile == name]
                warn_of_removed_inputs(inherited.profile, tasks)
                for task in {task.network: task for task in tasks}.values():
                    self._connect(task)
            yield
        finally:
            self.stop.set()
            with suppress(HermesError):  # the next run sweeps what an engine that has gone away keeps
                with closing(self._toolchains):
                    _remove_resources(self.store, self.runtime, self.run.id)
                ImageCache(self.store, self.runtime).trim()

    def inherited(self, task: Task) -> InheritedConfig:
        return self._inherited[task.profile or ""]

    def reach(self, task: Task) -> Reach:
        return reach_of(task, self.inherited(task))

    def task_budget(self, task: Task) -> TaskBudget:
        relay = self._relays.get(task.profile or "")
        return TaskBudget(self.store, self.runtime, self.run, task, self.inherited(task), self._warned, relay)

    def image(self, task: Task) -> AgentImage:
        return self._toolchains.image(self.inherited(task).profile, task)

    def secrets(self, task: Task) -> tuple[str, ...]:
        """Return the secrets to look for in a task's output: its profile's, the relay's and its servers'."""
        inherited = self.inherited(task)
        return (*inherited.secrets, *mcp.secrets(inherited.profile.agent_config, self._servers(task)))

    def send_inputs(self, box: sandbox.Sandbox, task: Task, virtual_key: str | None) -> tuple[str, ...]:
        """Send a subagent its forced settings, MCP servers, skills and memory. Return its toolsets."""
        inherited, retries = self.inherited(task), self.store.settings.subagents.retries
        reach = self.reach(task)
        managed = inherited.managed_settings(
            self.image(task).agent, retries, virtual_key, network=reach.granted
        )
        servers = self._servers(task)
        mcp.offer(managed, inherited.profile.agent_config, servers, self._networks.proxy_variables(reach))
        box.send_file("unpack", archive_of(managed.files()), into=MANAGED)
        usable = tuple(name for name in inherited.toolsets if name != "web" or not reach.is_model_only)
        toolsets = usable if task.toolsets is None else task.toolsets
        toolsets = (*toolsets, *mcp.toolsets(servers))
        if not task.memory and not task.skills:
            return toolsets
        with tempfile.TemporaryFile(dir=self.run.files(task).folder) as personal:
            if task.memory:
                inherited.pack_memory_and_skills(personal)
            else:
                pack_skills(personal, inherited.profile, task.skills or ())
            personal.seek(0)
            box.send_file("unpack", personal, into=layout.DATA)
        return (*toolsets, "skills")

    def keyless_spec(self, task: Task) -> ContainerSpec:
        """Describe a container with the task's tools, and no key and no network."""
        image, mounts = self.image(task), self._mounts(task)
        targets = [str(mount.target) for mount in mounts]
        unused = image.unused_volumes("/tmp", layout.DATA, layout.WORKSPACE, sandbox.SCRATCH, *targets)
        shared = {SHARED_LABEL: "\n".join(targets)} if mounts else {}
        return ContainerSpec(
            name=self.unique_name(CHECK),
            image=image.name,
            command=sandbox.command(image.agent.python),
            user=self.runtime.engine.info().user,
            resources=self.store.settings.subagents.limits.resources(),
            labels={**self._labels, **shared, ROLE_LABEL: CHECK},
            env={"HOME": "/tmp", "TZ": timezone_of(self.inherited(task).agent_config)},
            mounts=mounts,
            in_memory=("/tmp", *unused),
            on_disk=(layout.WORKSPACE, sandbox.SCRATCH),
        )

    def agent_spec(self, task: Task, name: str, reads_from: str | None) -> ContainerSpec:
        """Describe a subagent's container, which keeps its keys in memory only.

        It borrows a network for the container, so pass the result to `open_sandbox`.
        With `reads_from`, its workspace is that container's, read-only.
        """
        self._ensure_relay(task)
        keyless = self.keyless_spec(task)
        return replace(
            keyless,
            name=name,
            labels={
                **keyless.labels,
                ROLE_LABEL: SUBAGENT,
                BORN_LABEL: str(int(self.runtime.clock.time())),
            },
            env={
                **container_env(self.image(task).agent, keyless.env["TZ"]),
                "HERMES_MANAGED_DIR": MANAGED,
                **self._networks.proxy_variables(self.reach(task)),
            },
            in_memory=(*keyless.in_memory, layout.DATA),
            on_disk=(sandbox.SCRATCH,) if reads_from else keyless.on_disk,
            reads_from=reads_from,
            network=self._networks.borrow(self.inherited(task), self.reach(task)),
        )

    def open_sandbox(self, spec: ContainerSpec) -> sandbox.Sandbox:
        engine, clock = self.runtime.engine, self.runtime.clock
        if spec.network is None:
            return sandbox.Sandbox(engine, clock, spec)
        return _Borrower(engine, clock, spec, partial(self._networks.give_back, spec.network))

    def unique_name(self, purpose: str) -> str:
        """Return a container name that is unique on the engine, and that no profile can have."""
        return f"hermesctl-{self.run.id}.{purpose}-{os.urandom(4).hex()}"

    def _mounts(self, task: Task) -> tuple[Mount, ...]:
        """Return a task's mounts, checked again, since a profile may have started with one meanwhile."""
        mounts = self.run.spec.mounts_of(task)
        ours = (
            [one for one in running_containers(self.runtime) if STORE_LABEL in one.labels] if mounts else []
        )
        for at, source in mounts.items():
            check_mount(self.store, self.runtime, self.inherited(task).profile, at, source, ours)
        return tuple(Mount(Path(source), PurePosixPath(at)) for at, source in mounts.items())

    def _servers(self, task: Task) -> mcp.Servers:
        return mcp.servers_of(self.inherited(task).profile.agent_config, task.mcp or ())

    def _require_mcp_programs(self, task: Task, image: AgentImage) -> None:
        if not task.mcp or task.setup:  # `setup` may have installed one
            return
        profile = self.inherited(task).profile
        for server, program in missing_mcp_programs(profile.agent_config, image.agent).items():
            if server in task.mcp:
                raise Unsupported(
                    f"the MCP server '{server}' of task '{task.id}' runs {program}, which its image lacks",
                    fix=program_fix(profile, program),
                )

    def _connect(self, task: Task) -> None:
        """Make the first network for tasks like this one, so that a fault shows before any starts."""
        inherited, reach = self.inherited(task), self.reach(task)
        try_new_engine(self.store, self.runtime, self.image(task), reach.settings)
        explain_if_unreachable(
            inherited.profile.name,
            inherited.agent_config,
            inherited.network,
            in_vm=self.runtime.engine.info().in_vm,
            relayed=bool(inherited.route),
        )
        self._networks.give_back(self._networks.borrow(inherited, reach))
        self._ensure_relay(task)

    def _ensure_relay(self, task: Task) -> None:
        """Start the run's own relay, if it has one. A task's image is not trusted with the key."""
        if relay := self._relays.get(task.profile or ""):
            relay.ensure(self._toolchains.image(self.inherited(task).profile))


def sweep(store: Store, runtime: Runtime, also: Run | None = None) -> None:
    """Remove what ended runs, and the live run `also`, left on the engine, and revoke their virtual keys."""
    ours = runtime.labels()
    labelled = [
        *(container.labels for container in runtime.engine.containers(ours)),
        *runtime.engine.networks(ours),
        *runtime.engine.volumes(ours),
        *(image.labels for image in runtime.engine.images(ours)),
    ]
    for run_id in {labels[RUN_LABEL] for labels in labelled if RUN_LABEL in labels}:
        with store.locked():  # so that nobody resumes it meanwhile
            if (also and run_id == also.id) or not Run(store.runs_dir / run_id).is_live:
                _remove_resources(store, runtime, run_id)
    ImageCache(store, runtime).trim()


def _remove_resources(store: Store, runtime: Runtime, run_id: str) -> None:
    labels = {**runtime.labels(), RUN_LABEL: run_id}
    revoke_run(store, run_id)
    for container in runtime.engine.containers(labels):
        if role_of(container) == PROXY:
            remove_proxy(store, runtime, container)
        else:
            runtime.engine.remove(container.id)
    runtime.engine.remove_networks(labels)
    runtime.engine.remove_volumes(labels)
    for image in runtime.engine.images(labels):  # an unfinished `setup` holds the user's files
        runtime.engine.remove_image(image.id)
