"""Connects a profile to a vault, which is its mount at /vault."""

import logging
import os
from contextlib import suppress
from pathlib import Path

from orchestrator.agent import layout
from orchestrator.agent.config import AgentConfig
from orchestrator.errors import NotFound, command
from orchestrator.profiles.change import change_profile
from orchestrator.runtime import Runtime
from orchestrator.store.profile import ExtraMount, Profile
from orchestrator.store.store import Store

log = logging.getLogger(__name__)

_SAFE_ROOTS = "HERMES_WRITE_SAFE_ROOT"


def vault_folder(path: Path) -> Path:
    """Resolve the path of a vault, which must be a folder."""
    folder = Path(os.path.realpath(path))
    if not folder.is_dir():
        what = f"{path} is not a folder" if folder.exists() else f"there is no folder {path}"
        raise NotFound(what, fix="Name the vault's top folder.")
    return folder


def checkout_of(folder: Path) -> Path | None:
    """Return the top of the git checkout that holds a folder, without running git."""
    return next((top for top in (folder, *folder.parents) if (top / ".git").exists()), None)


def require_checkout(folder: Path, why: str) -> Path:
    """Return the top of the git checkout that holds a folder, or refuse and say `why` one is needed."""
    if top := checkout_of(folder):
        return top
    raise NotFound(
        f"{folder} is not in a git repository",
        why,
        "In that folder, run: git init && git add --all && git commit --message 'Start the history'",
    )


def detach(store: Store, runtime: Runtime, name: str) -> ExtraMount:
    """Unmount a profile's vault and return the mount. Its skills stay: the agent may have improved them."""
    with store.locked():
        profile = store.profile(name)
        if (vault := profile.config.vault) is None:
            raise NotFound(f"'{name}' has no vault", fix=f"See its folders: {command(f'mount list {name}')}")
        others = [mount for mount in profile.config.mounts if mount != vault]
        agent_config = with_vault_variables(profile.agent_config, None)
        change_profile(store, runtime, name, lambda draft: draft.with_mounts(others).with_agent(agent_config))
        unlink_context_files(profile)
    return vault


def context_file(folder: Path) -> str | None:
    """Return the name of the first context file, such as AGENTS.md, that a folder has."""
    return next((name for name in layout.CONTEXT_FILES if (folder / name).is_file()), None)


def is_linked(profile: Profile, name: str) -> bool:
    """Return whether the workspace's context file of that name is a link to the vault's."""
    with suppress(OSError):
        return str((profile.workspace_dir / name).readlink()) == f"{layout.VAULT}/{name}"
    return False


def own_context_file(profile: Profile) -> str | None:
    """Return the name of a context file in the workspace that is not the vault's."""
    present = (name for name in layout.CONTEXT_FILES if os.path.lexists(profile.workspace_dir / name))
    return next((name for name in present if not is_linked(profile, name)), None)


def with_vault_variables(agent_config: AgentConfig, vault: ExtraMount | None) -> AgentConfig:
    """Return the agent's settings with the vault's variables set, or removed if `vault` is None."""
    env: dict[str, str | None] = dict.fromkeys(layout.VAULT_VARIABLES, layout.VAULT if vault else None)
    # Unset, the agent's file tools write wherever the mounts allow, so the list is never started or emptied.
    if roots := [
        root for root in agent_config.env.get(_SAFE_ROOTS, "").split(":") if root not in ("", layout.VAULT)
    ]:
        env[_SAFE_ROOTS] = ":".join([*roots, layout.VAULT] if vault and vault.writable else roots)
    return agent_config.edited(env)


def link_context_file(profile: Profile, folder: Path) -> None:
    """Link the vault's context file into the workspace, unless the workspace has one of its own.

    The agent loads a context file only from its working folder, which must be writable and so cannot be
    the vault.
    """
    unlink_context_files(profile)
    if (name := context_file(folder)) is None:
        return
    if own := own_context_file(profile):
        log.warning("the workspace has its own %s, so chats do not load the vault's %s", own, name)
    else:
        (profile.workspace_dir / name).symlink_to(f"{layout.VAULT}/{name}")


def unlink_context_files(profile: Profile) -> None:
    """Remove the links that `link_context_file` made."""
    for name in layout.CONTEXT_FILES:
        if is_linked(profile, name):
            (profile.workspace_dir / name).unlink()
