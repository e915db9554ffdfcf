"""Our programs in images/. They are sent in at run time, so they match this release in any image."""

import io
import zipfile
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from orchestrator import bundled
from orchestrator.agent import layout

Sources = dict[str, bytes]
"""Python files, by their path in a zip archive."""


def probe(name: str) -> tuple[str, ...]:
    """The command for one of images/probes, which ask the agent's own library."""
    return layout.PYTHON, "-I", "-c", (bundled.IMAGES / "probes" / f"{name}.py").read_text()


def program(name: str, *shared: str) -> Sources:
    """A folder of images/, and those modules of ours that it runs too."""
    ours = {f"orchestrator/{module}": (bundled.PACKAGE / module).read_bytes() for module in shared}
    return modules_in(bundled.IMAGES / name, f"images/{name}") | ours


def modules_in(folder: Path, package: str) -> Sources:
    return {f"{package}/{path.name}": path.read_bytes() for path in sorted(folder.glob("*.py"))}


def zipped(sources: Mapping[str, bytes]) -> bytes:
    """Every __init__.py is empty, since the real ones import what the image may lack."""
    packages = {parent for path in sources for parent in PurePosixPath(path).parents[:-1]}
    files = {**sources, **{f"{package}/__init__.py": b"" for package in sorted(packages)}}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path, source in files.items():
            archive.writestr(path, source)
    return buffer.getvalue()
