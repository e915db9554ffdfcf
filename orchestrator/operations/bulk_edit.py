"""Makes one change to every profile."""

from collections.abc import Iterator
from pathlib import Path

from orchestrator.errors import HermesError, UsageError, command
from orchestrator.machine import Machine
from orchestrator.operations.profile_edit import set_profile
from orchestrator.profiles.edit import Changes, edited_config_file, with_memory_identity
from orchestrator.store.profile import Profile, parse_config_file
from orchestrator.store.selection import attempt_each


def set_all_profiles(machine: Machine, changes: Changes) -> Iterator[tuple[str, Profile | HermesError]]:
    """Change every profile, and yield each outcome. If one cannot take the changes, none is changed."""
    if changes == Changes():
        raise UsageError(
            "no change was asked for", fix=f"See what can be set: {command('profile set --help')}"
        )
    if changes.port or changes.bot_token:
        what, flag = ("port", "--port N") if changes.port else ("bot", "--bot-token-stdin")
        fix = f"Set it for one: {command(f'profile set NAME {flag}')}"
        raise UsageError(f"profiles cannot share a {what}, so it does not go with --all", fix=fix)
    names = machine.store.names()
    for name in names:
        _check(machine, name, changes)
    return attempt_each(names, lambda name: set_profile(machine, name, changes))


def _check(machine: Machine, name: str, changes: Changes) -> None:
    try:
        profile = machine.runtime.synced_profile(name)
        with_memory_identity(machine.store, name, changes.applied_to(profile.agent_config), changes)
        parse_config_file(edited_config_file(profile, changes.config_keys()), Path("the request"))
    except HermesError as error:
        raise error.within(f"no profile was changed, because of '{name}'") from None
