"""Runs a scripted model for a scratch store, whose agents can reach nothing else.

`image check`, the demo and the benchmarks use it to run the real agent with no key.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import tomli_w

from orchestrator import bundled
from orchestrator.engines.spec import ContainerSpec, Network, Resources
from orchestrator.images.build import ensure_helper_image
from orchestrator.runtime import Runtime
from orchestrator.store.store import Store

MODEL = "scripted-rehearsal"


@dataclass(frozen=True)
class Rehearsal:
    name: str
    """The name of the model's container, and of the internal network that it starts on."""

    @property
    def base_url(self) -> str:
        return f"http://{self.name}:8000/v1"

    @property
    def options(self) -> list[str]:
        """Return the options of `profile create` that choose this model."""
        return ["--model", MODEL, "--base-url", self.base_url]


@contextmanager
def rehearsal(root: Path, script: str, key: str = "", **network_settings: object) -> Iterator[Rehearsal]:
    """Run the scripted model during the block, and overwrite the settings.toml of the store at `root`.

    The new settings let agents reach only that model. images/rehearsal/model.py defines `script`.
    """
    store = Store(root)
    runtime = Runtime(store)
    engine = runtime.engine
    name, labels = f"hermesctl-rehearsal-{runtime.id}", {"hermesctl.rehearsal": runtime.id}
    settings = {"network": {**network_settings, "egress": "none", "services": [name]}}
    store.settings_file.write_text(tomli_w.dumps(settings))
    network = Network(name, labels, "none", store.settings.network.pool)
    spec = ContainerSpec(
        name=name,
        image=ensure_helper_image(engine),
        command=("python3", "-c", (bundled.IMAGES / "rehearsal/model.py").read_text()),
        user="65534",
        resources=Resources(memory=512 * 2**20, cpus=1, pids=256),
        labels=labels,
        env={"REHEARSAL_SCRIPT": script, "REHEARSAL_KEY": key},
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
