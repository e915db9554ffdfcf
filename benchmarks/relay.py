"""What the relay adds to the first byte, with 100 streams open: `python -m benchmarks.relay`."""

import json
import statistics
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.stage import Stage, staged, stopping
from orchestrator.engines.process import capture
from orchestrator.engines.spec import ContainerSpec, Network, Resources
from orchestrator.images.build import ensure_helper_image
from orchestrator.images.programs import python_command
from orchestrator.relay.container import remove_relay
from orchestrator.relay.keys import add_keys

TARGET_MS = 5
_LOAD = ("-c", Path(__file__).with_name("relay_load.py").read_text())


@contextmanager
def _provider(stage: Stage) -> Iterator[str]:
    app = stage.app
    engine, name, labels = (
        app.runtime.engine,
        f"hermesctl-provider-{app.runtime.id}",
        {"hermesctl.benchmark": app.runtime.id},
    )
    app.store.settings_file.write_text(
        f'[network]\negress = "none"\nservices = ["{name}"]\n[relay]\nmax_concurrency = 200\n'
    )
    image = ensure_helper_image(engine)
    network = Network(name, labels, "none", app.store.settings.network.pool)
    resources = Resources(memory=512 * 2**20, cpus=2, pids=64)
    try:
        engine.prepare_network(network)
        engine.start(
            ContainerSpec(
                name, image, ("python3", *_LOAD, "serve"), "65534", resources, labels, network=network
            )
        )
        yield f"http://{name}:8000/v1"
    finally:
        remove_relay(app.runtime)
        engine.remove(name)
        engine.remove_networks(labels)


def main() -> int:
    with staged() as stage, _provider(stage) as url, stopping(stage):
        add_keys(stage.store, stage.runtime, "custom", url, ["a-key"])
        stage.ours("profile", "create", "coder", "--model", "gpt-4o", "--base-url", url)
        stage.ours("budget", "coder", "--daily", "$1000", "--monthly", "1000m")
        stage.ours("up", "coder")
        container = stage.runtime.container_name("coder")
        done = capture(stage.runtime.engine, container, python_command(*_LOAD, "measure", url), timeout=300)
    if done.exit_code != 0:
        sys.exit(f"The measurement failed:\n{done.stderr[-2000:]}")
    medians = {}
    for way, times in json.loads(done.stdout).items():
        medians[way], slow = statistics.median(times) * 1000, statistics.quantiles(times, n=20)[-1] * 1000
        print(f"{way}: median {medians[way]:.2f} ms, 95th percentile {slow:.2f} ms, {len(times)} calls")
    added = medians["relayed"] - medians["direct"]
    print(f"The relay adds {added:.2f} ms at the median. The target is under {TARGET_MS} ms.")
    return int(added >= TARGET_MS)


if __name__ == "__main__":
    sys.exit(main())
