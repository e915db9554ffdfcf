"""Asks a profile's own agent which context files it loads, since versions differ."""

import base64
import json
import os
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Literal

from pydantic import ValidationError

from orchestrator.agent import layout
from orchestrator.engines.process import capture
from orchestrator.errors import HermesError, NotFound, command
from orchestrator.files import untrusted
from orchestrator.files.schema import Model
from orchestrator.gateways.one_off import container_for
from orchestrator.gateways.status import redactor_for
from orchestrator.images.programs import probe_command
from orchestrator.knowledge.vaults import checkout_of
from orchestrator.runtime import Runtime
from orchestrator.store.profile import Profile
from orchestrator.store.store import Store


class ContextFile(Model):
    """A file such as AGENTS.md, and what the agent does with it."""

    path: str
    status: Literal["loaded", "truncated", "blocked", "shadowed", "ignored", "empty", "unreadable", "missing"]
    link: str | None = None


class ContextReport(Model):
    """The agent's answer about one working folder."""

    agent_version: str
    folder: str
    """As the agent sees it, if it does."""
    visible: bool
    files: tuple[ContextFile, ...]
    soul: ContextFile


def ask_context(store: Store, runtime: Runtime, profile: Profile, folder: Path | None) -> ContextReport:
    """Ask the agent which context files it loads in a folder, by default the workspace.

    If the profile is stopped, a container is started for the question.
    """
    request = json.dumps({"names": layout.CONTEXT_FILES, **_request(profile, folder)}).encode()
    with container_for(store, runtime, profile) as container:
        result = capture(
            runtime.engine, container, probe_command("context_files"), timeout=120, stdin=request
        )
    try:
        return ContextReport.model_validate_json(result.stdout)
    except ValidationError:
        raise HermesError(
            f"the agent of '{profile.name}' did not tell its context",
            redactor_for(profile)(result.stderr.strip()[-1000:]),
            f"After a change to its mounts: {command(f'restart {profile.name}')}",
        ) from None


def _request(profile: Profile, folder: Path | None) -> dict[str, object]:
    """Build the probe's input for a folder, which may be a path on the host or in the container."""
    if folder is None:
        return {"folder": layout.WORKSPACE}
    mounts = {str(profile.workspace_dir): layout.WORKSPACE} | {
        one.source: one.at for one in profile.config.mounts
    }
    real = Path(os.path.realpath(folder))
    for source, target in mounts.items():
        if real.is_relative_to(source) and real.is_dir():
            return {"folder": str(PurePosixPath(target) / real.relative_to(source))}
    if any(folder.is_relative_to(target) for target in mounts.values()):
        return {"folder": str(folder)}
    if not real.is_dir():
        raise NotFound(
            f"{folder} is not a folder",
            fix="Name one on this machine, or one such as /vault. A profile goes after -p.",
        )
    top = checkout_of(real)
    return {"folder": str(real), "top": top and str(top), "copies": _copies(real, top or real)}


def _copies(folder: Path, top: Path) -> dict[str, str]:
    """Read the context files of a folder that is not mounted. A link is followed only within `top`."""
    copies = {}
    for parent in (parent for parent in (folder, *folder.parents) if parent.is_relative_to(top)):
        for file in (*(parent / name for name in layout.CONTEXT_FILES), *parent.glob(".cursor/rules/*.mdc")):
            with suppress(ValueError):
                inner = Path(os.path.realpath(file)).relative_to(top)
                if (raw := untrusted.read_bytes(top, str(inner))) is not None:
                    copies[str(file)] = base64.b64encode(raw).decode()
    return copies
