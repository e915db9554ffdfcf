"""The image that a task's subagent and check run in. It always holds the profile's version of the agent."""

import logging
import tarfile
import tempfile
from collections.abc import Mapping

from orchestrator import bundled
from orchestrator.agent import releases
from orchestrator.digest import short_digest
from orchestrator.engines.kubernetes.cluster import no_builds
from orchestrator.engines.protocol import EngineUnavailable
from orchestrator.engines.spec import RUN_LABEL, Network
from orchestrator.errors import Conflict, HermesError, Unsupported, command
from orchestrator.files.tar import add_bytes
from orchestrator.gateways.plan import network_settings
from orchestrator.images.build import agent_image, build_image, ensure_helper_image, ensure_image
from orchestrator.images.inputs import host_files
from orchestrator.images.probe import AgentImage, agent_in
from orchestrator.images.recipe import Recipe
from orchestrator.runs import stored
from orchestrator.runs.folder import Run
from orchestrator.runs.results import WORKSPACE
from orchestrator.runs.setup_network import from_a_container, host_proxies, setup_network
from orchestrator.runtime import Runtime
from orchestrator.store.profile import Profile
from orchestrator.store.settings import NetworkSettings
from orchestrator.store.store import Store

log = logging.getLogger(__name__)
NEEDED_PROGRAMS = ("bash", "git", "tar")


class Toolchains:
    """Makes each distinct image once for a run. Those with the run's label go when the run ends."""

    def __init__(self, store: Store, runtime: Runtime, run: Run) -> None:
        self._store, self._runtime = store, runtime
        self._engine = runtime.engine
        self._run = run
        self._made: dict[object, AgentImage] = {}

    def image(self, profile: Profile, own: str | None, setup: str | None) -> AgentImage:
        """Return the profile's image or the task's `own`, with the agent and `setup`. This may build it."""
        network = network_settings(self._store.settings, profile)
        if (key := (profile.config.image, own, setup, setup and network.egress)) not in self._made:
            image = agent_image(self._engine, profile.config.image)
            if own:
                image = self._with_agent(own, image, profile.name)
            _require_programs(image)
            if setup:
                image = self._after_setup(image, setup, network)
            elif not image.agent.has_open_folders and not self._engine.info().remote:
                image = image._replace(name=self._build("Dockerfile.folders", {"BASE": image.name}))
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
        name = self._build("Dockerfile.agent", arguments)
        if agent_in(self._engine, ensure_image(self._engine, name), name) is None:
            raise Unsupported(
                f"Hermes Agent {wanted.agent.version} does not run in {base}",
                f"It was copied from {wanted.name}, and needs that image's Python and libraries.",
                f"Build the task's image FROM {wanted.name}, or install its tools with `setup`.",
            )
        return name

    def _after_setup(self, base: AgentImage, setup: str, settings: NetworkSettings) -> AgentImage:
        """Run `setup` on the host's network for a profile whose egress is open, and else behind a guard."""
        if self._engine.info().remote:
            raise no_builds("a task's `setup`")
        log.info("Running setup: %s", setup.strip().splitlines()[0][:100])
        files, arguments, network = {"setup.sh": setup.encode(), **host_files()}, {"BASE": base.name}, None
        if settings.egress != "open":
            ensure_helper_image(self._engine)
            name = f"hermesctl-{self._run.id}.setup-{len(self._made)}"
            labels = {**self._runtime.labels(), RUN_LABEL: self._run.id}
            pip_conf = from_a_container(files["pip.conf"].decode())
            network = setup_network(self._engine, name, labels, settings, base.name, pip_conf)
            guarded = (bundled.IMAGES / "subagent/guarded.py").read_bytes()
            files |= {"pip.conf": pip_conf.encode(), "guarded.py": guarded}
            arguments |= {**host_proxies(), "UNDER": "python3 -I -S /host/guarded.py"}
        try:
            return base._replace(name=self._build("Dockerfile", arguments, files, network))
        except (EngineUnavailable, Unsupported):
            raise
        except HermesError as error:
            raise HermesError("setup failed", error.detail, "Correct `setup` and try again.") from None

    def _build(
        self,
        dockerfile: str,
        arguments: Mapping[str, str],
        setup_files: Mapping[str, bytes] | None = None,
        network: Network | None = None,
    ) -> str:
        if self._engine.info().remote:
            raise no_builds("an `image` with no agent")
        digest = short_digest(repr((dockerfile, arguments, setup_files, network)), 8)
        name = f"hermesctl-setup:{self._run.id}-{digest}"
        arguments = {**arguments, "STORE": self._runtime.id, "RUN": self._run.id}
        with tempfile.TemporaryFile(dir=self._run.folder) as context:
            with tarfile.open(fileobj=context, mode="w") as archive:
                add_bytes(archive, "Dockerfile", (bundled.IMAGES / "subagent" / dockerfile).read_bytes())
                if setup_files:
                    for file, content in setup_files.items():
                        add_bytes(archive, f"host/{file}", content)
                    stored.add_to(archive, self._run.folder / WORKSPACE)
            context.seek(0)
            self._engine.build(
                context, name, arguments=arguments, labels={}, progress=log.debug, network=network
            )
        return name


def _require_programs(image: AgentImage) -> None:
    if missing := [name for name in NEEDED_PROGRAMS if name not in image.agent.programs]:
        raise Unsupported(
            f"the image {image.name} has no {' or '.join(missing)}, which a subagent needs",
            fix="Add it to the image, with the image's package manager.",
        )
