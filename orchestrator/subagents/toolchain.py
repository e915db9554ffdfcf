"""The image that a task's subagent and check run in. It always holds the profile's version of the agent."""

import logging
import tarfile
import tempfile
from collections.abc import Mapping

from orchestrator import bundled
from orchestrator.agent import releases
from orchestrator.digest import short_digest
from orchestrator.engines.kubernetes.cluster import no_builds
from orchestrator.errors import Conflict, HermesError, Unsupported, command
from orchestrator.files.tar import add_bytes
from orchestrator.images.build import agent_image, build_image, ensure_image
from orchestrator.images.inputs import host_files
from orchestrator.images.probe import AgentImage, agent_in
from orchestrator.images.recipe import Recipe
from orchestrator.machine import Machine
from orchestrator.store.profile import Profile
from orchestrator.subagents.runs import WORKSPACE, Run

log = logging.getLogger(__name__)
NEEDED_PROGRAMS = ("bash", "git", "tar")


class Toolchains:
    """Makes each distinct image once for a run. Those with the run's label go when the run ends."""

    def __init__(self, machine: Machine, run: Run) -> None:
        self._machine = machine
        self._engine = machine.runtime.engine
        self._run = run
        self._made: dict[tuple[str, str | None, str | None], AgentImage] = {}

    def image(self, profile: Profile, own: str | None, setup: str | None) -> AgentImage:
        """Return the profile's image or the task's `own`, with the agent and `setup`. This may build it."""
        if (key := (profile.config.image, own, setup)) not in self._made:
            image = agent_image(self._engine, profile.config.image)
            if own:
                image = self._with_agent(own, image, profile.name)
            _require_programs(image)
            if setup:
                image = self._after_setup(image, setup)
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

    def _after_setup(self, base: AgentImage, setup: str) -> AgentImage:
        log.info("Running setup: %s", setup.strip().splitlines()[0][:100])
        try:
            return base._replace(name=self._build("Dockerfile", {"BASE": base.name}, setup))
        except HermesError as error:
            if self._engine.info().remote:
                raise
            raise HermesError("setup failed", error.detail, "Correct `setup` and try again.") from None

    def _build(self, dockerfile: str, arguments: Mapping[str, str], setup: str | None = None) -> str:
        if self._engine.info().remote:
            raise no_builds("a task's `setup`" if setup else "an `image` with no agent")
        name = f"hermesctl-setup:{self._run.id}-{short_digest(repr((dockerfile, arguments, setup)), 8)}"
        arguments = {**arguments, "STORE": self._machine.runtime.id, "RUN": self._run.id}
        with tempfile.TemporaryFile(dir=self._run.folder) as context:
            with tarfile.open(fileobj=context, mode="w") as archive:
                add_bytes(archive, "Dockerfile", (bundled.IMAGES / "subagent" / dockerfile).read_bytes())
                if setup:
                    for file, content in {"setup.sh": setup.encode(), **host_files()}.items():
                        add_bytes(archive, f"host/{file}", content)
                    archive.add(self._run.folder / WORKSPACE, WORKSPACE)
            context.seek(0)
            self._engine.build(context, name, arguments=arguments, labels={}, progress=log.debug)
        return name


def _require_programs(image: AgentImage) -> None:
    if missing := [name for name in NEEDED_PROGRAMS if name not in image.agent.programs]:
        raise Unsupported(
            f"the image {image.name} has no {' or '.join(missing)}, which a subagent needs",
            fix="Add it to the image, with the image's package manager.",
        )
