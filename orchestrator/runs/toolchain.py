"""The image that a task's subagent and check run in. It always holds the profile's version of the agent."""

import json
import logging
import os
import tarfile
import tempfile
import time
from collections import defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import unquote

from orchestrator import bundled
from orchestrator.agent import releases
from orchestrator.agent.secrets import MASK, Redactor
from orchestrator.digest import short_digest
from orchestrator.engines.kubernetes.cluster import no_builds
from orchestrator.engines.protocol import EngineUnavailable
from orchestrator.engines.spec import CACHE_LABEL, RUN_LABEL, STORE_LABEL, Image, Network
from orchestrator.errors import Conflict, HermesError, Unsupported, command
from orchestrator.files.tar import add_bytes
from orchestrator.files.text import escaped, listed
from orchestrator.gateways.plan import network_settings
from orchestrator.git.patch import as_text
from orchestrator.images.build import agent_image, build_image, ensure_helper_image, ensure_image
from orchestrator.images.cache import Entry, ImageCache
from orchestrator.images.inputs import host_files
from orchestrator.images.probe import AgentImage, agent_in
from orchestrator.images.recipe import Recipe
from orchestrator.runs import stored
from orchestrator.runs.folder import Run
from orchestrator.runs.setup_inputs import SetupInputs
from orchestrator.runs.setup_network import from_a_container, host_logins, host_proxies, setup_network
from orchestrator.runs.spec import Task
from orchestrator.runtime import Runtime
from orchestrator.store.profile import Profile
from orchestrator.store.settings import NetworkSettings
from orchestrator.store.store import Store

log = logging.getLogger(__name__)
NEEDED_PROGRAMS = ("bash", "git", "tar")
_SETUP_SOURCES = {"main.py": "setup/main.py", "guarded.py": "subagent/guarded.py"}
_MARK = "@hermesctl "
_LINES_KEPT = 40
_REPORT_SECONDS = 1


class Toolchains:
    """Finds each image of a run in the cache, or builds it. None leaves the cache until `close`."""

    def __init__(self, store: Store, runtime: Runtime, run: Run) -> None:
        self._store, self._runtime = store, runtime
        self._engine = runtime.engine
        self._run = run
        self._cache, self._held = ImageCache(store, runtime), ExitStack()
        self._made: dict[object, AgentImage] = {}
        self._copies: dict[str, Path] = {}
        """By task. It is looked up once, since a task's folder is replaced between its rounds."""

    def close(self) -> None:
        self._held.close()

    def image(self, profile: Profile, task: Task | None = None) -> AgentImage:
        """Return the profile's image or the task's own, with the agent and `setup`. This may build it."""
        network, own = network_settings(self._store.settings, profile), task.image if task else None
        key: tuple[object, ...] = profile.config.image, own
        if task and task.setup:
            copy = self._copies.setdefault(task.id, self._run.workspace_of(task))
            key += task.setup, task.setup_inputs, copy, network.egress
        if key not in self._made:
            image = agent_image(self._engine, profile.config.image)
            if own:
                image = self._with_agent(own, image, profile.name)
            _require_programs(image)
            if task and task.setup:
                image = self._after_setup(image, task.setup, task.setup_inputs, copy, network)
            elif not image.agent.has_open_folders and not self._engine.info().remote:
                purpose = f"open the folders of {image.name}"
                name = self._derived("Dockerfile.folders", purpose, image, {"BASE": image.name})
                image = image._replace(name=name)
            self._made[key] = image
        return self._made[key]

    def _with_agent(self, name: str, wanted: AgentImage, profile: str) -> AgentImage:
        """Return the task's image, with the profile's agent added if it has none. Refuse another version."""
        version = wanted.agent.version
        if agent_in(self._engine, ensure_image(self._engine, name), name) is None:
            name = self._add_agent(name, wanted)
        if (image := agent_image(self._engine, name)).agent.version != version:
            raise Conflict(
                f"the image {name} holds Hermes Agent {image.agent.version}, but '{profile}' runs {version}",
                "A subagent runs its profile's version.",
                f"Give the task an image with no agent, or one built FROM {wanted.name}\n"
                f"Or move the profile to it: {command(f'profile upgrade {profile} --image {name}')}",
            )
        return image

    def _add_agent(self, base: str, wanted: AgentImage) -> str:
        if releases.is_on_pypi(wanted.agent.version):
            recipe = Recipe(wanted.agent.version, base=base)
            build_image(self._engine, recipe)
            return recipe.name
        arguments = {"BASE": base, "AGENT_IMAGE": wanted.name, "FOLDER": wanted.agent.install_folder}
        name = self._derived("Dockerfile.agent", f"add the agent to {base}", wanted, arguments)
        if agent_in(self._engine, ensure_image(self._engine, name), name) is None:
            raise Unsupported(
                f"Hermes Agent {wanted.agent.version} does not run in {base}",
                f"It was copied from {wanted.name}, and needs that image's Python and libraries.",
                f"Build the task's image FROM {wanted.name}, or install its tools with `setup`.",
            )
        return name

    def _derived(self, dockerfile: str, purpose: str, agent: AgentImage, arguments: Mapping[str, str]) -> str:
        """Return the name of an image that follows from its BASE and the agent's image alone."""
        if self._engine.info().remote:
            raise no_builds("an `image` with no agent")
        base = ensure_image(self._engine, arguments["BASE"])

        def build(name: str, label: str) -> Entry:
            self._build(self._labelled(dockerfile, label), name, arguments, log.debug)
            return Entry(purpose=purpose, agent_version=agent.agent.version, size=self._growth(name, base))

        key = _key(dockerfile, base.id, agent.image.id)
        return self._cache.use(key, lambda _: True, build, self._held).name

    def _after_setup(
        self,
        base: AgentImage,
        setup: str,
        patterns: tuple[str, ...] | None,
        copy: Path,
        settings: NetworkSettings,
    ) -> AgentImage:
        """Return the image that `setup` makes of a copy of the workspace, or made of one that was like it."""
        if self._engine.info().remote:
            raise no_builds("a task's `setup`")
        project, purpose = self._run.spec.workspace, Redactor()(setup.strip().splitlines()[0])[:100]

        def build(name: str, label: str) -> Entry:
            log.info("Running setup: %s", purpose)
            output = self._run_setup(name, label, base, setup, copy, settings)
            read = sorted({*output.told["read"]} - inputs.names) if patterns is None else []
            if read:
                names = listed([as_text(os.fsencode(name)) for name in read])
                log.info("Setup also read %s, so a change there runs it again", escaped(names))
            return Entry(
                purpose=purpose,
                agent_version=base.agent.version,
                project=project,
                size=self._growth(name, base.image),
                read=tuple(read),
                read_digest=inputs.digest_of_read(read),
                warnings=tuple(
                    f"`setup` installs a copy of the Python project in '{escaped(folder)}', which a task's "
                    "changes do not reach. Install it with `pip install -e`, or build it in `check`"
                    for folder in output.told["copied"]
                ),
            )

        def fits(entry: Entry) -> bool:
            return entry.read_digest == inputs.digest_of_read(entry.read)

        with stored.open_tar(copy) as tar:
            inputs = SetupInputs(tar, setup, patterns)
            given = base.image.id, project, setup, patterns, settings.egress, inputs.digest()
            cached = self._cache.use(_key("Dockerfile", _setup_sources(), *given), fits, build, self._held)
        for warning in cached.entry.warnings:
            log.warning("%s", warning)
        return base._replace(name=cached.name)

    def _run_setup(
        self, name: str, label: str, base: AgentImage, setup: str, copy: Path, settings: NetworkSettings
    ) -> "_SetupOutput":
        """Run `setup` on the host's network for a profile whose egress is open, and else behind a guard."""
        files = {"setup.sh": setup.encode(), **_setup_sources(), **host_files()}
        arguments, network = {"BASE": base.name}, None
        output = _SetupOutput(logins := host_logins(files["pip.conf"].decode()))
        files["logins.json"] = json.dumps(logins).encode()
        if settings.egress != "open":
            ensure_helper_image(self._engine)
            guard = f"hermesctl-{self._run.id}.setup-{len(self._made)}"
            labels = {**self._runtime.labels(), RUN_LABEL: self._run.id}
            pip_conf = from_a_container(files["pip.conf"].decode())
            network = setup_network(self._engine, guard, labels, settings, base.name, pip_conf)
            files["pip.conf"] = pip_conf.encode()
            arguments |= {**host_proxies(), "UNDER": "python3 -I -S /host/guarded.py"}
        try:
            self._build(
                self._labelled("Dockerfile", label), name, arguments, output.add, (files, copy), network
            )
        except (EngineUnavailable, Unsupported):
            raise
        except HermesError as error:
            if output.lines and not output.told["done"]:
                detail = "\n".join(output.lines)
                raise HermesError("setup failed", detail, "Correct `setup` and try again.") from None
            raise HermesError("setup failed", output.redact(error.detail), error.fix) from None
        return output

    def _labelled(self, dockerfile: str, entry: str) -> str:
        """Return a Dockerfile with its labels written in.

        An ARG for them would be a layer that builds share, and that one could remove from under another.
        """
        labels = f"{STORE_LABEL}={self._runtime.id} {CACHE_LABEL}={entry}"
        text = _dockerfile(dockerfile).replace("@LABELS@", labels)
        return text.replace("@RUN_LABEL@", f"{RUN_LABEL}={self._run.id}")

    def _build(
        self,
        dockerfile: str,
        name: str,
        arguments: Mapping[str, str],
        progress: Callable[[str], None],
        setup: tuple[Mapping[str, bytes], Path] | None = None,
        network: Network | None = None,
    ) -> None:
        with tempfile.TemporaryFile(dir=self._run.folder) as context:
            with tarfile.open(fileobj=context, mode="w") as archive:
                add_bytes(archive, "Dockerfile", dockerfile.encode())
                if setup:
                    files, copy = setup
                    for file, content in files.items():
                        add_bytes(archive, f"host/{file}", content)
                    stored.add_to(archive, copy)
            context.seek(0)
            self._engine.build(
                context, name, arguments=arguments, labels={}, progress=progress, network=network
            )

    def _growth(self, name: str, base: Image) -> int:
        return max(0, ensure_image(self._engine, name).size - base.size)


class _SetupOutput:
    """Sorts a build's lines into the command's own, some of which it shows, and what setup/main.py tells."""

    def __init__(self, logins: Sequence[str]) -> None:
        self.lines: deque[str] = deque(maxlen=_LINES_KEPT)
        self.told: defaultdict[str, list[str]] = defaultdict(list)
        self._logins, self._redact, self._due = logins, Redactor(), 0.0

    def add(self, line: str) -> None:
        if line.startswith(_MARK):
            kind, _, text = line.removeprefix(_MARK).partition(" ")
            self.told[kind].append(unquote(text, errors="surrogateescape"))
            if kind == "done":
                log.info("Saving the environment for later runs")
        elif self.told["begin"] and not self.told["done"] and not self.told["failed"]:
            self.lines.append(escaped(self.redact(line)[:1000]))
            if time.monotonic() >= self._due:
                self._due = time.monotonic() + _REPORT_SECONDS
                log.info("  %s", self.lines[-1][:200])

    def redact(self, text: str) -> str:
        for login in self._logins:
            text = text.replace(login, f"//{MASK}@")
        return self._redact(text)


def _dockerfile(name: str) -> str:
    return (bundled.IMAGES / "subagent" / name).read_text()


def _setup_sources() -> dict[str, bytes]:
    return {name: (bundled.IMAGES / path).read_bytes() for name, path in _SETUP_SOURCES.items()}


def _key(dockerfile: str, *more: object) -> str:
    return short_digest(repr((_dockerfile(dockerfile), more)), 16)


def _require_programs(image: AgentImage) -> None:
    if missing := [name for name in NEEDED_PROGRAMS if name not in image.agent.programs]:
        raise Unsupported(
            f"the image {image.name} has no {' or '.join(missing)}, which a subagent needs",
            fix="Add it to the image, with the image's package manager.",
        )
