"""The profiles of a Hermes Agent that is installed directly on this machine."""

import os
from pathlib import Path

from orchestrator.agent import layout


def native_root() -> Path:
    return Path(os.environ.get("HERMES_HOME") or Path.home() / ".hermes").expanduser()


def native_profiles() -> dict[str, Path]:
    root = native_root()
    folders = {"default": root} | {folder.name: folder for folder in sorted(root.glob("profiles/*/"))}
    return {
        name: folder
        for name, folder in folders.items()
        if any(os.access(folder / file, os.R_OK) for file in (layout.ENV, layout.CONFIG))
    }
