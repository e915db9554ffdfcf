"""The image that a task's subagent and check run in: the profile's, the task's own, or one after `setup`."""

import logging
import tarfile
import tempfile

from orchestrator import bundled
from orchestrator.digest import short_digest
from orchestrator.engines.kubernetes.refusals import no_builds
from orchestrator.errors import HermesError
from orchestrator.files.tarring import add_bytes
from orchestrator.fleet import images
from orchestrator.fleet.images.host import host_files
from orchestrator.profiles.store import Store
from orchestrator.subagents.journal import WORKSPACE, Run

log = logging.getLogger(__name__)


class Toolchains:
    """Each distinct one is made once for a run."""

    def __init__(self, store: Store, run: Run) -> None:
        self._store = store
        self._engine = store.engine
        self._run = run
        self._made: dict[tuple[str, str | None], str] = {}

    def image(self, base: str, setup: str | None) -> str:
        if (base, setup) not in self._made:
            made = self._after_setup(self.image(base, None), setup) if setup else self._with_agent(base)
            self._made[base, setup] = made
        return self._made[base, setup]

    def _with_agent(self, name: str) -> str:
        # A remote engine cannot look into an image, so the agent is taken to be there.
        if self._engine.facts().remote or images.agent_version(images.ensure_image(self._engine, name)):
            return name
        recipe = images.Recipe(base=name)
        images.build_image(self._engine, recipe)
        return recipe.name

    def _after_setup(self, base: str, setup: str) -> str:
        if self._engine.facts().remote:
            raise no_builds("a task's `setup`")
        name = f"hermesctl-setup:{self._run.id}-{short_digest(repr((base, setup)), 8)}"
        files = {
            "Dockerfile": (bundled.IMAGES / "subagent/Dockerfile").read_bytes(),
            "host/setup.sh": setup.encode(),
            **{f"host/{file}": content for file, content in host_files().items()},
        }
        arguments = {"BASE": base, "STORE": self._store.id, "RUN": self._run.id}
        log.info("Running setup: %s", setup.strip().splitlines()[0][:100])
        with tempfile.TemporaryFile(dir=self._run.folder) as context:
            with tarfile.open(fileobj=context, mode="w") as archive:
                for file, content in files.items():
                    add_bytes(archive, file, content)
                archive.add(self._run.folder / WORKSPACE, WORKSPACE)
            context.seek(0)
            try:
                self._engine.build(context, name, arguments=arguments, labels={}, progress=log.debug)
            except HermesError as error:
                raise HermesError("setup failed", error.detail, "Correct `setup` and try again.") from None
        return name
