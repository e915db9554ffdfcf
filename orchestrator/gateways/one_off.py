"""Gives a command a container with a profile's data, whether or not the profile is up.

For a stopped profile that is a one-off container, which runs no gateway.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from orchestrator.engines.spec import ONE_OFF, Container, role_of
from orchestrator.errors import Busy, HermesError, command
from orchestrator.files.locks import in_use, using
from orchestrator.gateways.lifecycle import launch, prepare_engine, remove_container, save_settings
from orchestrator.gateways.plan import plan_one_off
from orchestrator.gateways.preflight import inspect_one_off, inspect_unchecked
from orchestrator.runtime import Runtime
from orchestrator.store.profile import Profile
from orchestrator.store.store import Store


@contextmanager
def container_for(
    store: Store, runtime: Runtime, profile: Profile, *, allow_downgrade: bool = False
) -> Iterator[str]:
    """Yield the name of the gateway's container, or of one that is started for the block.

    Commands on a stopped profile share one container, and the last to finish removes it.
    """
    if gateway := runtime.running_gateway(profile):
        yield gateway
        return
    with ExitStack() as stack:
        stack.callback(_remove_if_unused, store, runtime, profile)
        with store.profile_locked(profile.name):
            _ensure_container(store, runtime, profile, allow_downgrade=allow_downgrade)
            stack.enter_context(using(profile.managed_dir))
        yield runtime.container_name(profile.name)


def _ensure_container(store: Store, runtime: Runtime, profile: Profile, *, allow_downgrade: bool) -> None:
    found = runtime.engine.find(runtime.container_name(profile.name))
    if found and found.is_live and not _is_unused_one_off(profile, found):
        if found.state == "running":
            return
        raise Busy(
            f"the container of '{profile.name}' is {found.state}",
            fix=f"Stop it, then run this again: {command(f'down {profile.name}')}",
        )
    try:
        synced = runtime.synced_profile(profile.name)
        inspected = inspect_one_off(store, runtime, synced, allow_downgrade=allow_downgrade)
        saved = save_settings(store, runtime, inspected)
        plan = plan_one_off(inspect_unchecked(store, runtime, saved, inspected.image, inspected.engine))
        prepare_engine(runtime, plan)
    except HermesError as error:
        raise error.within(f"'{profile.name}' cannot start") from None
    if found:
        remove_container(store, runtime, profile.name, found)
    launch(store, runtime, plan)


def _remove_if_unused(store: Store, runtime: Runtime, profile: Profile) -> None:
    with store.profile_locked(profile.name):
        found = runtime.engine.find(runtime.container_name(profile.name))
        if _is_unused_one_off(profile, found):
            remove_container(store, runtime, profile.name, found)


def _is_unused_one_off(profile: Profile, container: Container | None) -> bool:
    return role_of(container) == ONE_OFF and not in_use(profile.managed_dir)
