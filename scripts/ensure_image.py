"""Builds the default agent image if it is missing, or older than the checkout's Dockerfile and pins."""

import logging
import subprocess
import sys
from pathlib import Path

from orchestrator.engines.docker.engine import DockerEngine
from orchestrator.errors import HermesError
from orchestrator.fleet.images import Recipe, base, build


def main() -> int:
    engine, recipe = DockerEngine(), Recipe()
    image = engine.image(recipe.name)
    if image and build.is_current(image, recipe):
        return 0
    if not (engine.image(base.OFFICIAL) or engine.image(base.BOOTSTRAPPED) or engine.pull(base.OFFICIAL)):
        installer = Path(__file__).with_name("ensure-packages.sh")
        if status := subprocess.call(["bash", str(installer), "debootstrap"]):
            return status
    build.rebuild(engine, recipe)
    return 0


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    try:
        sys.exit(main())
    except HermesError as error:
        sys.exit(f"error: {error}")
