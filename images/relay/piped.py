"""Runs the relay where the host shares no folder with it, for as long as its input is open.

Each line of input holds all the virtual keys that are valid from then on, and is answered once they are.
"""

import json
import os
import sys
import threading
from pathlib import Path

from images.relay import server


def main() -> None:
    config, ledger = map(Path, sys.argv[1:3])
    for folder in (config / "grants", ledger):
        folder.mkdir(mode=0o700, parents=True)
    threading.Thread(target=_follow_input, args=(config / "grants",), daemon=True).start()
    server.main()


def _follow_input(grants: Path) -> None:
    try:
        for line in sys.stdin.buffer:
            _mirror(grants, json.loads(line))
            os.write(sys.stdout.fileno(), b"taken\n")
    finally:
        os._exit(0)  # the host has hung up or died, and no key may outlive it


def _mirror(folder: Path, files: dict[str, object]) -> None:
    for name, content in files.items():
        draft = folder / "draft"
        draft.write_text(json.dumps(content))
        draft.replace(folder / name)
    for path in folder.iterdir():
        if path.name not in files:
            path.unlink()
