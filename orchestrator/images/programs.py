"""Our programs in images/. They are sent in at run time, so they match this release in any image."""

import io
import zipfile
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from orchestrator import bundled

Sources = dict[str, bytes]
"""Python files, by their path in a zip archive."""

PYTHON_VARIABLE = "HERMESCTL_PYTHON"
COMMAND_VARIABLE = "HERMESCTL_AGENT"
_PYTHON = f'exec "${PYTHON_VARIABLE}" "$@"'
_AGENT = f'exec "${COMMAND_VARIABLE}" "$@"'


def agent_command(*arguments: str) -> tuple[str, ...]:
    """Return the command that runs the agent in a profile's container."""
    return "sh", "-c", _AGENT, "hermes", *arguments


def python_command(*arguments: str) -> tuple[str, ...]:
    """Return the command that runs the agent's Python in a profile's container."""
    return "sh", "-c", _PYTHON, "python", *arguments


def probe_command(name: str) -> tuple[str, ...]:
    """Return the command for one of images/probes, which ask the agent's own library."""
    return python_command("-P", "-c", probe_source(name))


def probe_source(name: str) -> str:
    """Return a probe as one program, with the module `internals` that it imports."""
    internals, main = ((bundled.IMAGES / f"probes/{file}.py").read_text() for file in ("internals", name))
    return (
        "import sys, types\n"
        "internals = sys.modules['images.probes.internals'] = types.ModuleType('internals')\n"
        f"exec({internals!r}, vars(internals))\n"
        f"exec(compile({main!r}, '{name}.py', 'exec'))"
    )


def program(name: str, *shared: str) -> Sources:
    """Return the sources in a folder of images/, with the `shared` modules of ours that they import."""
    ours = {f"orchestrator/{module}": (bundled.PACKAGE / module).read_bytes() for module in shared}
    return modules_in(bundled.IMAGES / name, f"images/{name}") | ours


def modules_in(folder: Path, package: str) -> Sources:
    return {f"{package}/{path.name}": path.read_bytes() for path in sorted(folder.glob("*.py"))}


def zipped(sources: Mapping[str, bytes]) -> bytes:
    """Zip sources for Python to import.

    Every __init__.py is empty, since the real ones import what the image may lack.
    """
    packages = {parent for path in sources for parent in PurePosixPath(path).parents[:-1]}
    files = {**sources, **{f"{package}/__init__.py": b"" for package in sorted(packages)}}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path, source in files.items():
            archive.writestr(path, source)
    return buffer.getvalue()
