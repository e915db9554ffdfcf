"""The image that ours starts from: the user's, the official Python one, or a Debian bootstrapped here."""

import logging
import os
import shutil
import subprocess
import tempfile
from collections import deque
from pathlib import Path

from orchestrator.engines.protocol import Engine
from orchestrator.errors import HermesError, command

OFFICIAL = "python:3.12-slim-bookworm"
BOOTSTRAPPED = "hermesctl-base:bookworm"

_SUITE = "bookworm"
_PACKAGES = "python3,python3-venv,ca-certificates,tzdata"
# Downloads, and the two files that debootstrap copies from the host.
_LEFT_OUT = (
    "./var/cache/apt/archives/*.deb",
    "./var/lib/apt/lists/*_*",
    "./etc/resolv.conf",
    "./etc/hostname",
)
_PHASES = (
    "I: Checking component",
    "I: Unpacking required",
    "I: Unpacking the base",
    "I: Configuring the base",
)
_NO_REGISTRY = f"no registry gives {OFFICIAL}, and a base cannot be bootstrapped here"

log = logging.getLogger(__name__)


def choose_base(engine: Engine, wanted: str | None) -> str:
    """The name of a base that the engine now has."""
    name = wanted or OFFICIAL
    if engine.image(name):
        return name
    log.info("Pulling %s", name)
    if engine.pull(name):
        return name
    if wanted:
        raise HermesError(
            f"the base image {wanted} is not on this engine, and no registry gives it",
            fix=f"Check the name, then build, load or pull it: docker pull {wanted}",
        )
    log.warning("No registry gives %s, so the base is Debian %s, bootstrapped locally.", OFFICIAL, _SUITE)
    if not engine.image(BOOTSTRAPPED):
        _bootstrap(engine)
    return BOOTSTRAPPED


def debian_mirror(targets: str) -> str | None:
    """Debian's main archive among lines of "origin label address". A mirror with a login is passed over,
    because the address stays in the image."""
    for line in targets.splitlines():
        match line.split():
            case ["Debian", "Debian", address] if address.startswith("http") and "@" not in address:
                return address
    return None


def _bootstrap(engine: Engine) -> None:
    search = os.pathsep.join([os.environ.get("PATH", os.defpath), "/usr/sbin"])
    if not (debootstrap := shutil.which("debootstrap", path=search)):
        raise HermesError(
            _NO_REGISTRY,
            "debootstrap is not installed.",
            "On Debian or Ubuntu: sudo apt-get install debootstrap\n"
            f"Elsewhere, name an image that you have: {command('image build --base IMAGE')}",
        )
    as_root = [] if os.geteuid() == 0 else ["sudo", "-n"]
    if as_root and _output(*as_root, "true") is None:
        raise HermesError(
            _NO_REGISTRY, "debootstrap needs root.", f"Run: sudo -v && {command('image build')}"
        )
    targets = _output("apt-get", "indextargets", "--format", "$(ORIGIN) $(LABEL) $(REPO_URI)")
    mirror = debian_mirror(targets or "")
    log.info("Bootstrapping %s; this takes a minute or two, once", BOOTSTRAPPED)
    # /tmp is often mounted nodev or noexec, which debootstrap refuses.
    folder = Path(tempfile.mkdtemp(prefix="hermesctl-base-", dir="/var/tmp"))
    root, archive = str(folder / "root"), folder / "root.tar"
    try:
        options = ["--variant=minbase", f"--include={_PACKAGES}"]
        _run([*as_root, debootstrap, *options, _SUITE, root, *filter(None, [mirror])])
        excluded = [f"--exclude={pattern}" for pattern in _LEFT_OUT]
        _run(
            [
                *as_root,
                "tar",
                "--numeric-owner",
                "--one-file-system",
                *excluded,
                "-cf",
                str(archive),
                "-C",
                root,
                ".",
            ]
        )
        with archive.open("rb") as stream:
            engine.import_image(stream, BOOTSTRAPPED)
    finally:
        # An interrupted debootstrap can leave /proc mounted below the root.
        _output(*as_root, "rm", "-rf", "--one-file-system", str(folder))


def _run(arguments: list[str]) -> None:
    last: deque[str] = deque(maxlen=10)
    with subprocess.Popen(
        arguments,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        # The host's temporary folder does not exist inside the new root.
        env={name: value for name, value in os.environ.items() if name != "TMPDIR"},
        text=True,
        errors="replace",
        umask=0o022,
    ) as process:
        for line in process.stdout or ():
            last.append(line.rstrip())
            if line.startswith(_PHASES):
                log.info("%s", line.removeprefix("I: ").rstrip())
    if process.returncode:
        raise HermesError(
            _NO_REGISTRY, "\n".join(last), "Check that apt reaches a Debian mirror, and try again."
        )


def _output(*arguments: str) -> str | None:
    try:
        done = subprocess.run(arguments, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return None
    return done.stdout
