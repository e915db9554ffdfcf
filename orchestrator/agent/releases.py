"""Hermes Agent's releases: where each is published, and what is known about it without an image.

What an image holds is always decided by probing it. These tables serve only to name an image, and to
give advice about one that is not on the machine yet.
"""

import re
from dataclasses import dataclass
from typing import NamedTuple

DEFAULT_RELEASE = "0.19.0"
LATEST = "latest"
LAST_ON_PYPI = "0.19.0"
OFFICIAL_REPOSITORY = "nousresearch/hermes-agent"
OFFICIAL_SIZE = "4.6 GB"

# These releases were tagged by date. Later ones are tagged vX.Y.Z.
_DATE_TAGS = {
    "0.19.1": "2026.7.30", "0.20.0": "2026.8.3", "0.20.1": "2026.8.13", "0.20.2": "2026.8.16",
    "0.20.3": "2026.8.16.2", "0.20.4": "2026.8.18", "0.20.5": "2026.8.19", "0.20.6": "2026.8.27",
    "0.21.0": "2026.8.31", "0.21.1": "2026.9.7", "0.21.2": "2026.9.11", "0.21.3": "2026.9.14",
    "0.21.4": "2026.9.21", "0.21.5": "2026.9.24",
}  # fmt: skip
_LAST_WITH_GIT_CONFIG_FLAW = "0.21.0"


class DataVersions(NamedTuple):
    """The formats that an agent writes, or that a data directory is in. Zero where there is no such file."""

    config: int
    schema: int

    def is_newer_than(self, other: "DataVersions") -> bool:
        return self.config > other.config or self.schema > other.schema


KNOWN_FORMATS = {
    "0.18.2": DataVersions(33, 19),
    "0.19.0": DataVersions(33, 22),
    "0.22.2": DataVersions(50, 31),
    "0.23.5": DataVersions(54, 33),
}


def numbers(version: str) -> tuple[int, ...]:
    """Return the first three numbers of a version, to compare versions by."""
    return tuple(map(int, [*re.findall(r"\d+", version), 0, 0][:3]))


def is_on_pypi(version: str) -> bool:
    return version != LATEST and numbers(version) <= numbers(LAST_ON_PYPI)


def official_image(version: str) -> str:
    """Return the name of the official image of a release."""
    tag = LATEST if version == LATEST else f"v{_DATE_TAGS.get(version, version)}"
    return f"{OFFICIAL_REPOSITORY}:{tag}"


def is_official(image: str) -> bool:
    return re.split("[:@]", image.removeprefix("docker.io/"))[0] == OFFICIAL_REPOSITORY


def release_for(data: DataVersions) -> str:
    """Return the oldest release known to read this data, or "latest" if none is."""
    return next((name for name, known in KNOWN_FORMATS.items() if not data.is_newer_than(known)), LATEST)


def known_flaws(version: str) -> list[str]:
    """Return a sentence for each known security flaw of a release."""
    if (0, 0, 0) < numbers(version) <= numbers(_LAST_WITH_GIT_CONFIG_FLAW):
        return ["a repository's git config can make it run code (CVE-2026-71963)"]
    return []


def can_corrupt_wal(sqlite_version: str) -> bool:
    """Tell whether this SQLite can corrupt a database in WAL mode under two writers."""
    found = numbers(sqlite_version)
    backported = {(3, 44): 6, (3, 50): 7}.get((found[0], found[1]))
    return found < (3, 51, 3) and (backported is None or found[2] < backported)


@dataclass(frozen=True, kw_only=True)
class Installation:
    """The Hermes Agent that an image holds, as images/probes/image.py finds it."""

    python: str
    python_version: str
    command: str
    install_folder: str
    version: str
    config_version: int
    schema_version: int
    sqlite_version: str
    bundled_skills: str | None
    programs: list[str]
    """The names of all programs on the image's PATH."""
    libraries: list[str]
    """Which of the optional libraries that we ask about it can import."""
    memory_providers: list[str]
    has_managed_scope: bool
    """Whether it reads the settings in /etc/hermes, by which we force ours."""
    has_journal_setting: bool
    uses_scanner: bool
    """Whether it passes commands to Tirith, if that is there."""
    defers_mcp_tools: bool
    """Whether it hides every MCP tool from the model until the model searches for it."""
    has_open_folders: bool
    """Whether any uid can write /workspace and /scratch, as a subagent must."""

    @property
    def formats(self) -> DataVersions:
        return DataVersions(self.config_version, self.schema_version)

    @property
    def has_scanner(self) -> bool:
        return self.uses_scanner and "tirith" in self.programs

    def is_wal_safe(self, *, in_vm: bool) -> bool:
        """Tell whether its databases may use WAL. That needs shared memory, which a VM's folders lack."""
        return not in_vm and not can_corrupt_wal(self.sqlite_version)


def default_installation() -> Installation:
    """Return what our default image holds, for manifests that are written without an engine."""
    formats = KNOWN_FORMATS[DEFAULT_RELEASE]
    return Installation(
        python="python3",
        python_version="3",
        command="hermes",
        install_folder="/opt/hermes",
        version=DEFAULT_RELEASE,
        config_version=formats.config,
        schema_version=formats.schema,
        sqlite_version="3",
        bundled_skills=None,
        programs=[],
        libraries=[],
        memory_providers=[],
        has_managed_scope=True,
        has_journal_setting=False,
        uses_scanner=True,
        defers_mcp_tools=False,
        has_open_folders=True,
    )
