"""Brings a deleted profile back from the trash."""

import logging
from datetime import UTC, datetime

from orchestrator.agent import layout
from orchestrator.errors import Conflict, HermesError
from orchestrator.files.atomic import write_file
from orchestrator.machine import Machine
from orchestrator.profiles import trash
from orchestrator.profiles.claims import allocate_port, check_bots
from orchestrator.profiles.edit import edited_config_file
from orchestrator.store import identity
from orchestrator.store.profile import CONFIG_FILE, Profile
from orchestrator.store.store import Store
from orchestrator.transfer.access import named_grants, named_lack

log = logging.getLogger(__name__)


def undelete_profile(machine: Machine, name: str) -> tuple[Profile, list[str]]:
    """Bring back the latest deleted profile of this name, on its old port if that is still free.

    Also return notes on what it is granted again, and on a model key that it lacks.
    """
    store = machine.store
    with store.locked():
        profile = trash.trashed(store, name)[-1].profile
        store.require_free_name(name)
        _require_free_bots(store, name, profile)
        port = allocate_port(machine, profile.config.port)
        write_file(profile.folder / CONFIG_FILE, edited_config_file(profile, {"port": port}))
        if identity.ProfileIndex(store.profiles()).name_of(identity.id_of(profile)):
            # It has been restored from a snapshot meanwhile, and two profiles never share an id.
            identity.save_id(profile.folder, identity.id_for(datetime.now(UTC)))
        trash.move_out(store, profile)
    profile = store.profile(name)
    return profile, [*named_grants(store, profile), *named_lack(store, profile)]


def _require_free_bots(store: Store, name: str, deleted: Profile) -> None:
    """Refuse to bring back a bot that another profile has taken, since neither of the two would start."""
    try:
        check_bots(store, name, deleted.agent_config, adopted_from=deleted.config.adopted_from)
    except Conflict as error:
        fix = f"Take the bot from its holder first, or take its token out of {deleted.data_dir / layout.ENV}"
        raise Conflict(f"'{name}' stays in the trash: {error.what}", error.detail, fix) from None
    except HermesError as error:
        log.warning("it will not start until this is corrected: %s", error.what)
