"""Compares a profile's data with its image: an agent that is too old, unsafe WAL mode, missing programs."""

import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from textwrap import indent

from orchestrator.agent import layout, releases
from orchestrator.agent.config import AgentConfig
from orchestrator.agent.releases import DataVersions, Installation
from orchestrator.errors import HermesError, Unsupported, command
from orchestrator.files import databases, untrusted
from orchestrator.images.probe import agent_in, require_agent
from orchestrator.images.recipe import Recipe, recipe_named
from orchestrator.profiles import portability
from orchestrator.runtime import Runtime
from orchestrator.store.profile import Profile
from orchestrator.store.store import Store

_NOT_IN_OUR_IMAGE = ("node", "npm", "npx", "uv", "uvx", "docker")
_NOT_THE_AGENTS = (*layout.CACHE, *layout.SKILLS, layout.SHELL_HOME, "workspace", "checkpoints", "plugins")


def data_versions(store: Store, profile: Profile) -> DataVersions:
    """Read the format versions of the profile's config.yaml and main database. An unknown one is 0."""
    config, schema, database = "", None, profile.data_dir / layout.STATE_DATABASE
    with suppress(HermesError):
        config = profile.agent_config.setting("_config_version")
    if database.is_file() and not database.is_symlink():
        schema = databases.read_value(database, "select max(version) from schema_version", store.root)
    return DataVersions(int(config) if config.isdecimal() else 0, schema if isinstance(schema, int) else 0)


def upgrade_command(profile: Profile, version: str) -> str:
    """Return the command that moves a profile to a release. For a custom image, a build comes first."""
    if recipe_named(profile.config.image) or releases.is_official(profile.config.image):
        return command(f"profile upgrade {profile.name} --agent-version {version}")
    build = command(f"image build --agent-version {version} --packages NAMES")
    return f"{build}, then: {command(f'profile upgrade {profile.name} --image IMAGE')}"


def newer_data(store: Store, runtime: Runtime, profile: Profile) -> HermesError | None:
    """Describe data that comes from a newer agent than the profile's image holds. It pulls no image."""
    data = data_versions(store, profile)
    if any(data) and (known := _known_agent(runtime, profile.config.image)) and data.is_newer_than(known[1]):
        return version_mismatch(profile, data, *known)
    return None


def arrival_notes(store: Store, runtime: Runtime, profile: Profile, origin: Path | None = None) -> list[str]:
    """Name what will not work for data that has just been copied into a profile, each with its fix."""
    notes = [f"Before you start it: {newer}"] if (newer := newer_data(store, runtime, profile)) else []
    with suppress(HermesError):  # `up` reports a file that does not parse
        for finding in portability.findings(
            store, runtime, profile, _known_programs(runtime, profile), origin
        ):
            notes.append(f"Missing: {finding.what}.\n{indent(finding.fix, '  ')}")
    return [note.replace("\n", "\n  ") for note in notes]


def would_refuse(store: Store, runtime: Runtime, profile: Profile) -> bool:
    """Tell whether `up` would ask for --allow-downgrade, as far as that is known without pulling an image."""
    schema = data_versions(store, profile).schema
    known = _known_agent(runtime, profile.config.image) if schema else None
    return known is not None and schema > max(known[1].schema, profile.config.accepted_schema)


def missing_mcp_programs(agent_config: AgentConfig, agent: Installation) -> dict[str, str]:
    """Map each MCP server that cannot start to the program that the image lacks.

    A server is left out if its program may come from elsewhere: by a path, or by a PATH of the user's.
    """
    return {
        server: program
        for server, program in portability.mcp_commands(agent_config).items()
        if "/" not in program
        and program not in agent.programs
        and not ("PATH" in agent_config.env or agent_config.setting("mcp_servers", server, "env", "PATH"))
        and not any(
            os.path.lexists(agent_config.folder / folder / program) for folder in layout.PROGRAM_FOLDERS
        )
    }


def wal_databases(profile: Profile) -> list[Path]:
    """List the agent's own databases that are in WAL mode."""
    entries = untrusted.walk(profile.data_dir, lambda entry: not layout.matches(entry.path, _NOT_THE_AGENTS))
    found = (entry.path for entry in entries if entry.path.endswith(".db") and databases.uses_wal(entry))
    return [profile.data_dir / path for path in found]


def _known_agent(runtime: Runtime, name: str) -> tuple[str, DataVersions] | None:
    """Return the version and formats of an image's agent: by a release's name, or else by a probe."""
    for version, formats in releases.KNOWN_FORMATS.items():
        if Recipe(version).name in (name, name.rpartition("-")[0]):
            return version, formats
    with suppress(HermesError):
        if not runtime.is_remote and (image := runtime.engine.image(name)):
            agent = agent_in(runtime.engine, image, name)
            return (agent.version, agent.formats) if agent else None
    return None


def _known_programs(runtime: Runtime, profile: Profile) -> Collection[str] | None:
    """Return those of the MCP servers' programs that the image has, or None if that is not known yet."""
    name, wanted = profile.config.image, portability.mcp_commands(profile.agent_config).values()
    with suppress(HermesError):
        if wanted and not runtime.is_remote and (image := runtime.engine.image(name)):
            missing = missing_mcp_programs(profile.agent_config, require_agent(runtime.engine, image, name))
            return set(wanted) - set(missing.values())
    return set(wanted) - set(_NOT_IN_OUR_IMAGE) if recipe_named(name) else None


def version_mismatch(profile: Profile, data: DataVersions, version: str, reads: DataVersions) -> HermesError:
    """Return the error for data that is newer than what the agent of `version` reads."""
    fix = f"Move it to an agent that fits: {upgrade_command(profile, releases.release_for(data))}"
    what = f"its data comes from a newer Hermes Agent than {version}, which its image holds"
    if data.schema <= reads.schema:
        detail = (
            f"Its config.yaml has version {data.config}; this agent ignores what came after {reads.config}."
        )
        return Unsupported(what, detail, fix)
    return Unsupported(
        what,
        f"Its database has schema {data.schema}; this agent knows {reads.schema}, and may damage it.",
        f"{fix}\nOr take a snapshot and start it anyway: {command(f'up {profile.name} --allow-downgrade')}",
    )
