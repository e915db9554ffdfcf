"""Recognises a container that the first release started, so that an upgrade alone restarts no profile.

That release labelled a container with a digest of the `repr` of its spec. The text is rebuilt here.
"""

from collections.abc import Mapping
from pathlib import Path

from orchestrator.agent import layout
from orchestrator.agent.envfile import edit_env
from orchestrator.digest import short_digest
from orchestrator.engines.spec import ContainerSpec
from orchestrator.files.text import read_text
from orchestrator.relay.routing import VIRTUAL_KEY_VARIABLE

_SETTINGS = (layout.CONFIG, layout.ENV)
_DELEGATION_FILES = ("tools.sh", "tools.py", "tools.json")
_HEALTH_CHECK = (
    "curl",
    "-fsS",
    "-o",
    "/dev/null",
    "--noproxy",
    "*",
    f"http://127.0.0.1:{layout.API_PORT}/health",
)


def managed_files(folder: Path) -> dict[str, str]:
    """Return a managed folder's files, without the virtual key, if the first release wrote them; else {}."""
    found = {path.name for path in folder.glob("*") if path.is_file()}
    if found not in ({*_SETTINGS}, {*_SETTINGS, *_DELEGATION_FILES}):
        return {}
    files = {name: read_text(folder / name) for name in (*_SETTINGS, *_DELEGATION_FILES) if name in found}
    return files | {layout.ENV: edit_env(files[layout.ENV], {VIRTUAL_KEY_VARIABLE: None})}


def delegates(files: Mapping[str, str]) -> bool:
    return _DELEGATION_FILES[0] in files


def spec_label(spec: ContainerSpec, also: tuple[str, ...]) -> str:
    """Return the label that the first release gave to a gateway with the same settings."""
    network, port = spec.network, spec.port
    assert network is not None
    assert port is not None
    env = {name: spec.env[name] for name in ("HERMES_HOME", "HOME", "TZ")}
    env |= {name: value for name, value in spec.env.items() if "PROXY" in name.upper()}
    text = (
        f"(ContainerSpec(name={spec.name!r}, image={spec.image!r}, command=('hermes', 'gateway', 'run'), "
        f"user={spec.user!r}, resources={spec.resources!r}, labels={spec.labels!r}, env={env!r}, "
        f"mounts={spec.mounts!r}, in_memory=('/tmp',), on_disk=(), reads_from=None, "
        f"network=Network(name={network.name!r}, labels={network.labels!r}, egress={network.egress!r}, "
        f"pool={network.pool!r}, services={network.services!r}, gates={network.sidecars!r}, "
        f"dead_ends={network.blocked_hosts!r}), aliases=(), "
        f"port=Port(host={port.host}, container={port.container}), "
        f"health_check={_HEALTH_CHECK!r}, lasting=True), {also!r})"
    )
    return short_digest(text, 16)
