"""The checklist before a bot goes live."""

from collections.abc import Iterator

from orchestrator.agent import exposure, layout
from orchestrator.agent.configfile import lookup
from orchestrator.agent.health import HEARTBEAT, has_heartbeat
from orchestrator.errors import command
from orchestrator.finding import Finding
from orchestrator.profiles.profile import Profile
from orchestrator.profiles.store import Store


def keys(_: Store, profile: Profile) -> Iterator[Finding]:
    found = exposure.keys_in_config(profile.home)
    for key in found:
        by_hand = f"Move it to {profile.data_dir / layout.ENV}"
        fix = f"Move it to .env: {command('doctor --fix')}" if is_movable(key) else by_hand
        yield Finding("warning", "keys", f"config.yaml holds a secret at {'.'.join(map(str, key))}", fix)
    if not found:
        yield Finding("ok", "keys", "config.yaml holds no key")


def is_movable(key: tuple[object, ...]) -> bool:
    """Whether the agent is known to expand ${NAME} at this place."""
    return key[0] in ("model", "auxiliary", "mcp_servers") and all(isinstance(part, str) for part in key)


def heartbeat(_: Store, profile: Profile) -> Iterator[Finding]:
    if has_heartbeat(profile.home.env):
        yield Finding("ok", "heartbeat", "its heartbeat is on")
    else:
        what = "its heartbeat is off, so the supervisor neither alerts nor restarts"
        yield Finding(
            "warning", "heartbeat", what, f"Set {HEARTBEAT}=true in {profile.data_dir / layout.ENV}"
        )


def allow_lists(_: Store, profile: Profile) -> Iterator[Finding]:
    for platform in exposure.platforms_with_users(profile.home):
        fix = f"Name your ids in {exposure.users_variable(platform)}, in {profile.data_dir / layout.ENV}"
        if setting := exposure.opened_by(profile.home, platform):
            what = f"{setting} lets anyone on {platform.title} run commands through it"
            yield Finding("error", "allow-list", what, f"Remove that. {fix}")
        elif exposure.has_allow_list(profile.home, platform):
            yield Finding("ok", "allow-list", f"{platform.title} has an allow-list")
        else:
            yield Finding("error", "allow-list", f"{platform.title} has no allow-list", fix)


def approvals(_: Store, profile: Profile) -> Iterator[Finding]:
    mode, config = exposure.approval_mode(profile.home), profile.data_dir / layout.CONFIG
    fix = f"Set approvals.mode to manual or smart in {config}"
    if mode == "off":
        what = "approvals are off: dangerous commands run unasked"
        yield Finding("warning", "approvals", what, f"{fix}, and leave HERMES_YOLO_MODE unset.")
    elif mode not in exposure.APPROVAL_MODES:
        yield Finding("warning", "approvals", f"the agent reads approvals.mode {mode[:40]!r} as manual", fix)
    else:
        yield Finding("ok", "approvals", f"its approval mode is {mode}")
    allowed = lookup(profile.home.config, "command_allowlist")
    if isinstance(allowed, list) and allowed:
        what = f"these always run unasked: {'; '.join(map(str, allowed))}"
        yield Finding("warning", "approvals.commands", what, f"Review command_allowlist in {config}")
    else:
        yield Finding("ok", "approvals.commands", "no dangerous command is approved for good")
