"""Keeps a profile stopped while its files are replaced, and starts it again if it ran."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from orchestrator.errors import HermesError
from orchestrator.fleet.lifecycle import remove_container, up
from orchestrator.fleet.roles import is_live_gateway
from orchestrator.fleet.session import require_no_session
from orchestrator.profiles.profile import Profile
from orchestrator.profiles.store import Store

log = logging.getLogger(__name__)


@contextmanager
def stopped(store: Store, profile: Profile) -> Iterator[bool]:
    """Yields whether it ran. If the block fails it is started again; otherwise that is the caller's task.

    The caller holds the profile's lock. The `wanted` marker stays, so a kill leaves a profile that
    shows as stopped without a `down`.
    """
    container = store.container(profile)
    require_no_session(profile, container)
    ran = is_live_gateway(container)
    try:
        if container:
            log.info("Stopping '%s' ...", profile.name)
            remove_container(store, profile.name, container)
        yield ran
    except BaseException:
        if ran:
            try:
                up(store, profile.name)
            except (HermesError, OSError) as error:
                log.warning("'%s' was not started again: %s", profile.name, error)
        raise
