"""Keeps each `delegation.profiles` list pointing at the profiles that its user meant.

Users write names. A rename rewrites them. A delete moves the grant to `delegation.suspended`, by id,
so that it does not pass to a new profile of that name and returns if the deleted one does.
"""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from orchestrator.errors import HermesError
from orchestrator.files.schema import parse_toml, validate
from orchestrator.files.text import read_text
from orchestrator.files.toml_edit import edit_toml
from orchestrator.store.profile import CONFIG_FILE, Delegation, Profile

Files = dict[Path, str]
"""The new text of each profile.toml that changes."""
Lists = tuple[Sequence[str], Sequence[str]]
"""The names that are granted, and the ids that are suspended."""


def grants_after_rename(holders: Iterable[Profile], name: str, new_name: str) -> Files:
    """Return the files to write so that the grants to a profile follow its new name."""

    def change(old: Delegation) -> Lists:
        return [new_name if one == name else one for one in old.profiles], old.suspended

    return _edited(holders, name, change)


def grants_after_delete(holders: Iterable[Profile], name: str, profile_id: str) -> Files:
    """Return the files to write so that the grants to a deleted profile are suspended."""

    def change(old: Delegation) -> Lists:
        suspended = (*old.suspended, profile_id) if name in old.profiles else old.suspended
        return [one for one in old.profiles if one != name], suspended

    return _edited(holders, name, change)


def grants_after_return(holders: Iterable[Profile], name: str, profile_id: str) -> Files:
    """Return the files to write so that the suspended grants to a profile count again."""
    return _edited(holders, profile_id, lambda old: lists_after_return(old, name, profile_id))


def lists_after_return(old: Delegation, name: str, profile_id: str) -> Lists:
    names = (*old.profiles, name) if profile_id in old.suspended else old.profiles
    return names, [one for one in old.suspended if one != profile_id]


def changed_keys(old: Delegation, names: Sequence[str], suspended: Sequence[str]) -> dict[str, object]:
    """Return the dotted keys of profile.toml that turn `old` into these lists."""
    return {
        f"delegation.{key}": list(dict.fromkeys(values)) or None
        for key, values in (("profiles", names), ("suspended", suspended))
        if tuple(values) != getattr(old, key)
    }


def _edited(holders: Iterable[Profile], word: str, change: Callable[[Delegation], Lists]) -> Files:
    """Return the profile.toml files that `change` alters.

    Only those that mention delegation and `word`, a name or an id, are parsed, so others may be broken.
    """
    files = {}
    for holder in holders:
        path = holder.folder / CONFIG_FILE
        content = path.read_bytes() if path.is_file() else b""
        if b"delegation" not in content or word.encode() not in content:
            continue
        try:
            text = read_text(path)
            old = validate(Delegation, parse_toml(text, path).get("delegation", {}), path)
        except HermesError as error:
            raise error.within(f"the delegation settings of '{holder.name}' cannot be updated") from None
        if keys := changed_keys(old, *change(old)):
            files[path] = edit_toml(text, keys)
    return files
