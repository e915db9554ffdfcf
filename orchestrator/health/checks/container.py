"""A profile's image, and its running container against its spec."""

from collections.abc import Iterator

from orchestrator.agent.configfile import lookup
from orchestrator.engines.spec import Container, ContainerSpec, Image
from orchestrator.errors import command
from orchestrator.finding import Finding
from orchestrator.fleet import images
from orchestrator.fleet.roles import is_live_gateway
from orchestrator.fleet.spec import gateway_plan
from orchestrator.fleet.status import status_of
from orchestrator.profiles.keyring import route_of
from orchestrator.profiles.profile import Profile
from orchestrator.profiles.store import Store


def state(store: Store, profile: Profile) -> Iterator[Finding]:
    status = status_of(store, profile)
    if status.fault is None:
        yield Finding("ok", "state", f"it is {status.state}")
        return
    fix = f"Its logs are in {profile.data_dir / 'logs'}. Once mended: {command(f'restart {profile.name}')}"
    yield Finding("error", "state", f"it is {status.state}: {status.reason}", fix)


def image(store: Store, profile: Profile) -> Iterator[Finding]:
    name = profile.record.image
    if (found := store.engine.image(name)) is None:
        yield Finding(
            "warning", "image", f"its image {name} is missing", f"Build it: {command('image build')}"
        )
        return
    if store.is_remote:
        yield Finding("ok", "image", f"nodes pull {found.id}, which cannot be looked into from here")
        return
    yield Finding(
        "ok", "image", f"{name} has Hermes Agent {images.agent_version(found) or 'of some version'}"
    )
    yield _scanner(profile, found)


def spec(store: Store, profile: Profile) -> Iterator[Finding]:
    container, found = store.container(profile), store.engine.image(profile.record.image)
    if found is None or not is_live_gateway(container):
        return
    user, route = store.engine.facts().user, route_of(store, profile.home)
    plan = gateway_plan(store, profile, found, user, delegates=profile.record.delegation.enabled, route=route)
    if changed := differences(container, plan.spec, found):
        what = f"its container is out of date: its {' and '.join(changed)} changed since the start"
        yield Finding("warning", "spec", what, f"Replace it: {command(f'up {profile.name}')}")
    else:
        yield Finding("ok", "spec", "its container matches its settings")
    if profile.wanted_marker.exists():
        yield Finding("ok", "restart", "it is restarted when it exits, and when the engine starts")
    else:
        what = "it was started from outside, such as by Compose, so the supervisor does not watch it"
        yield Finding("warning", "restart", what, f"Put it under watch: {command(f'up {profile.name}')}")


def differences(container: Container, wanted: ContainerSpec, wanted_image: Image) -> list[str]:
    mounts = [{(one.source, one.target, one.writable) for one in side.mounts} for side in (container, wanted)]
    # A container on another machine has no folder of this one to report.
    remounted = bool(container.mounts) and mounts[0] != mounts[1]
    visible = ["image"] * (container.image_id != wanted_image.id) + ["mounts"] * remounted
    return visible or ["settings"] * (not container.is_made_from(wanted))


def _scanner(profile: Profile, found: Image) -> Finding:
    if lookup(profile.home.config, "security", "tirith_enabled") is False:
        fix = "Remove security.tirith_enabled from config.yaml."
        return Finding("warning", "tirith", "the Tirith command scanner is switched off", fix)
    if (path := profile.home.setting("security", "tirith_path")) not in (
        "",
        "tirith",
        "/usr/local/bin/tirith",
    ):
        what = f"security.tirith_path is {path}; if the container lacks that, commands run unscanned"
        return Finding("warning", "tirith", what, "Remove it from config.yaml, to use the image's own.")
    if not images.has_scanner(found):
        fix = f"On x86_64, install npm and build again: {command('image build')}"
        return Finding("warning", "tirith", "its image has no Tirith, so commands may run unscanned", fix)
    return Finding("ok", "tirith", "the Tirith command scanner is in its image and switched on")
