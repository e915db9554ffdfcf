"""The scripted model as the one service of a store, whose agents then have no route out."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from orchestrator import bundled
from orchestrator.agent import layout
from orchestrator.engines.spec import ContainerSpec, Network, Resources
from orchestrator.fleet.images import Recipe, ensure_image
from orchestrator.profiles.store import Store


@dataclass(frozen=True)
class Rehearsal:
    name: str
    """Of its container, and of the internal network that it starts on."""

    @property
    def options(self) -> list[str]:
        """For `profile create`."""
        return ["--model", "scripted-rehearsal", "--base-url", f"http://{self.name}:8000/v1"]


@contextmanager
def rehearsal(root: Path, script: str) -> Iterator[Rehearsal]:
    store = Store(root)
    engine, name, labels = store.engine, f"hermesctl-rehearsal-{store.id}", {"hermesctl.rehearsal": store.id}
    store.settings_file.write_text(f'[network]\negress = "none"\nservices = ["{name}"]\n')
    ensure_image(engine, Recipe().name)
    network = Network(name, labels, "none", store.settings.network.pool)
    spec = ContainerSpec(
        name=name,
        image=Recipe().name,
        command=(layout.PYTHON, "-c", (bundled.IMAGES / "rehearsal/model.py").read_text()),
        user="65534",
        resources=Resources(memory=512 * 2**20, cpus=1, pids=256),
        labels=labels,
        env={"REHEARSAL_SCRIPT": script},
        network=network,
    )
    try:
        engine.remove(name)
        engine.prepare_network(network)
        engine.start(spec)
        yield Rehearsal(name)
    finally:
        engine.remove(name)
        engine.remove_networks(labels)
