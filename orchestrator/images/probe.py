"""Finds out which Hermes Agent an image holds, by running a probe in it once.

The answer is cached by the image's id, which changes with any byte of the image. The cache is the
user's and not a store's, as the engine's images are.
"""

import io
import json
import os
from contextlib import closing, suppress
from dataclasses import asdict
from functools import cache
from pathlib import Path
from threading import Timer
from typing import NamedTuple

from platformdirs import user_cache_path

from orchestrator import bundled
from orchestrator.agent.releases import Installation
from orchestrator.digest import short_digest
from orchestrator.engines.process import ChannelReader
from orchestrator.engines.protocol import Engine
from orchestrator.engines.spec import ROLE_LABEL, ContainerSpec, Image, Resources
from orchestrator.errors import HermesError, Unsupported, command
from orchestrator.files.atomic import make_private_folder, write_file
from orchestrator.images.programs import probe_source

_SECONDS = 120
_MAX_REPLY_BYTES = 4 * 2**20
_RESOURCES = Resources(memory=2**30, cpus=2, pids=128)


class AgentImage(NamedTuple):
    """An image that is on the engine, and the agent in it."""

    name: str
    image: Image
    agent: Installation

    def unused_volumes(self, *mounted: str) -> tuple[str, ...]:
        """Return the image's own volumes that we mount nothing on and need nothing from.

        The engine would make each a writable folder on its disk, so the caller covers them in memory.
        """
        needed = (self.agent.python, self.agent.install_folder, self.agent.bundled_skills or "", *mounted)
        folders = (volume.rstrip("/") for volume in self.image.volumes)
        return tuple(one for one in folders if not any(f"{path}/".startswith(f"{one}/") for path in needed))


def agent_in(engine: Engine, image: Image, name: str) -> Installation | None:
    """Return the image's agent, or None if it holds none. Unless cached, this runs a probe container."""
    if agent := cached_agent(image):
        return agent
    if agent := _run_probe(engine, name):
        with suppress(OSError):  # with no room for the cache, the next command probes again
            make_private_folder(_cache_file(image).parent)
            write_file(_cache_file(image), json.dumps(asdict(agent)))
    return agent


def require_agent(engine: Engine, image: Image, name: str) -> Installation:
    """Return the image's agent, or refuse an image that no profile could run on."""
    if (agent := agent_in(engine, image, name)) is None:
        raise Unsupported(
            f"the image {name} holds no Hermes Agent",
            "No Python in it, of 3.11 or later, can import the agent.",
            f"To install the agent on top of it: {command(f'image build --base {name}')}",
        )
    if not agent.has_managed_scope:
        raise Unsupported(
            f"Hermes Agent {agent.version}, in {name}, is too old",
            "It does not read the settings in /etc/hermes, by which a profile is kept in its container.",
            f"Choose a later release. See those that you have: {command('image list')}",
        )
    return agent


def cached_agent(image: Image) -> Installation | None:
    with suppress(OSError, ValueError, TypeError):
        return Installation(**json.loads(_cache_file(image).read_bytes()))
    return None


def _run_probe(engine: Engine, name: str) -> Installation | None:
    spec = ContainerSpec(
        name=f"hermesctl-probe.{os.urandom(4).hex()}",
        image=name,
        command=("sh", "-c", _finder(), "probe", probe_source("image")),
        user=engine.info().user,
        resources=_RESOURCES,
        labels={ROLE_LABEL: "probe"},
        env={"HOME": "/tmp"},
    )
    try:
        with closing(engine.attach(spec)) as channel:
            deadline, reader = Timer(_SECONDS, channel.close), ChannelReader(channel)
            deadline.daemon = True
            deadline.start()
            reply = io.BufferedReader(reader).readline(_MAX_REPLY_BYTES)
            deadline.cancel()
    finally:
        engine.remove(spec.name)
    try:
        found = json.loads(reply)
        return None if found is None else Installation(**found)
    except (ValueError, TypeError):
        raise HermesError(
            f"the image {name} could not be probed",
            reader.stderr_tail.rpartition("\n")[2] or f"It gave no answer within {_SECONDS} s.",
            f"It needs sh and a working Hermes Agent. See those that you have: {command('image list')}",
        ) from None


@cache
def _finder() -> str:
    return (bundled.IMAGES / "probes/find_python.sh").read_text()


def _cache_file(image: Image) -> Path:
    """Return where an image's answer is cached. The name depends on the probe, so a new probe runs again."""
    key = short_digest(image.id + _finder() + probe_source("image"), 32)
    return user_cache_path("hermesctl") / "images" / f"{key}.json"
