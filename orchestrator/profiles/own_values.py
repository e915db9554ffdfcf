"""Remembers a profile's own values for the keys that we force, and puts them back when they are lost."""

import json
import logging
from contextlib import suppress

from orchestrator.agent import forced, layout
from orchestrator.agent.configfile import Key
from orchestrator.agent.home import Home
from orchestrator.errors import HermesError
from orchestrator.files.atomic import write_file
from orchestrator.profiles.profile import Profile
from orchestrator.profiles.store_folder import StoreFolder

log = logging.getLogger(__name__)


def keep(store: StoreFolder, profile: Profile) -> None:
    """A broken file or a full disk is not this function's to report: `down` must work all the same."""
    with suppress(HermesError, OSError), store.locked():
        keys, found = _forced_keys(profile), Home.load(profile.data_dir)
        home = forced.mended(found, keys, _load(profile))
        if home is not found:
            write_file(profile.data_dir / layout.CONFIG, home.config_text)
        own = forced.values_at(home, keys)
        if back := own.keys() - forced.values_at(found, keys).keys():
            names = ", ".join(sorted(map(".".join, back)))
            log.info("The config.yaml of '%s' had lost %s, which is back now.", profile.name, names)
        _save(profile, own)


def note_edit(profile: Profile, edited: Home) -> None:
    """A change of ours is meant, a removal too. The caller holds the store's lock."""
    if not profile.own_values_file.exists():
        return
    keys = _forced_keys(profile)
    before, after = forced.values_at(profile.home, keys), forced.values_at(edited, keys)
    _save(profile, {key: value for key, value in _load(profile).items() if key not in before} | after)


def _forced_keys(profile: Profile) -> list[Key]:
    return list(forced.leaves(Home.load(profile.managed_dir).config))


def _load(profile: Profile) -> dict[Key, object]:
    with suppress(FileNotFoundError, ValueError, LookupError, TypeError):
        return {
            tuple(key): value for key, value in json.loads(profile.own_values_file.read_bytes())["values"]
        }
    return {}


def _save(profile: Profile, values: dict[Key, object]) -> None:
    if values != _load(profile) or not profile.own_values_file.exists():
        write_file(
            profile.own_values_file, json.dumps({"format": 1, "values": list(values.items())}, default=str)
        )
