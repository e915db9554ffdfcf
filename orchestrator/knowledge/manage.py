"""The use cases of what a profile knows: vaults, ingests, shared skills and context files."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from orchestrator.agent import layout
from orchestrator.engines.spec import is_live_gateway
from orchestrator.errors import Conflict, HermesError, command
from orchestrator.files.text import escaped
from orchestrator.gateways import lifecycle
from orchestrator.knowledge import skills, vaults
from orchestrator.knowledge.context import ContextReport, ask_context
from orchestrator.knowledge.ingest import Proposal, ingest_spec, repeat_command, review
from orchestrator.knowledge.lint import LintReport, lint
from orchestrator.knowledge.repository import repository_of_vault
from orchestrator.knowledge.skills import CopyOutcome, SkillCopy
from orchestrator.profiles.change import change_profile
from orchestrator.runs.folder import Run
from orchestrator.runs.landing.land import land
from orchestrator.runs.landing.options import LandOptions
from orchestrator.runs.submit import submit_run
from orchestrator.runtime import Runtime
from orchestrator.store.profile import ExtraMount, Profile
from orchestrator.store.selection import for_all_at_once
from orchestrator.store.store import Store, choose_profile

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class AttachRequest:
    name: str
    path: Path
    writable: bool = False
    shared: bool = False


@dataclass(frozen=True, kw_only=True)
class VaultChange:
    """A vault that was attached or detached. It takes effect at the profile's next start."""

    profile: Profile
    vault: ExtraMount


@dataclass(frozen=True, kw_only=True)
class Ingested:
    vault: Path
    run: str
    commit: str
    files: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class ShareRequest:
    skill: str
    targets: tuple[str, ...]
    source: str | None = None
    restart: bool = True


@dataclass(frozen=True, kw_only=True)
class SharedCopy:
    profile: str
    path: str
    outcome: CopyOutcome
    restarted: bool


@dataclass(frozen=True, kw_only=True)
class Shared:
    skill: str
    targets: tuple[SharedCopy, ...]
    failed_restarts: tuple[HermesError, ...]


@dataclass(frozen=True, kw_only=True)
class ProfileContext:
    name: str
    report: ContextReport


def attach_vault(store: Store, runtime: Runtime, request: AttachRequest) -> VaultChange:
    """Mount a vault in a profile, with the skills to use it. Attaching it again changes the access."""
    name, folder = request.name, vaults.vault_folder(request.path)
    vault = ExtraMount(source=str(folder), at=layout.VAULT, writable=request.writable, shared=request.shared)
    with store.profile_locked(store.profile(name).name), store.locked():
        profile = store.profile(name)
        _require_no_other_vault(profile, vault)
        mounts = [*(mount for mount in profile.config.mounts if mount.source != vault.source), vault]
        change_profile(store, runtime, name, lambda draft: draft.with_mounts(mounts), dry_run=True)
        if vault.writable:
            vaults.require_checkout(folder, "Without one, the agent's changes could not be undone.")
        agent_config = vaults.with_vault_variables(profile.agent_config, vault)
        skills.install_bundled(store, runtime, profile)
        change_profile(store, runtime, name, lambda draft: draft.with_mounts(mounts).with_agent(agent_config))
        vaults.link_context_file(profile, folder)
    return VaultChange(profile=store.profile(name), vault=vault)


def detach_vault(store: Store, runtime: Runtime, name: str) -> VaultChange:
    """Take a profile's vault away. The vault's files and the profile's skills stay."""
    vault = vaults.detach(store, runtime, name)
    return VaultChange(profile=store.profile(name), vault=vault)


def lint_vault(path: Path) -> LintReport:
    """Find the broken links, orphans and unindexed pages of the vault at a path."""
    return lint(vaults.vault_folder(path))


def start_ingest(
    store: Store, runtime: Runtime, path: Path, source: str, profile: str | None, *, worklog: bool
) -> Run:
    """Let a subagent file a source, a text file or a web address, in a copy of the vault."""
    spec = ingest_spec(store, runtime, vaults.vault_folder(path), source, worklog=worklog)
    return submit_run(store, runtime, spec, profile)


def finish_ingest(
    store: Store,
    runtime: Runtime,
    path: Path,
    run: Run,
    confirm: Callable[[Proposal], None],
    *,
    allow_secrets: bool,
) -> Ingested:
    """Commit the change of an ingest that has ended, once the user agrees. `confirm` raises to decline."""
    vault = vaults.vault_folder(path)
    proposal = review(store, runtime, run, vault, allow_secrets=allow_secrets)
    try:
        confirm(proposal)
        commit = _commit_ingest(store, runtime, run, vault, allow_secrets=allow_secrets)
    except HermesError as error:
        again = repeat_command(run, vault, allow_secrets=proposal.has_secret)
        fix = f"{error.fix}\nTo take it up again at no cost: {again}"
        raise type(error)(error.what, error.detail, fix) from None
    return Ingested(vault=vault, run=run.id, commit=commit, files=proposal.files)


def share_skill(
    store: Store, runtime: Runtime, request: ShareRequest, confirm: Callable[[SkillCopy], None]
) -> Shared:
    """Copy a skill to other profiles, and restart those that run.

    `confirm` gets each copy that would replace a different skill. If it raises, no profile changes.
    """
    skill = skills.find_skill(choose_profile(store, request.source), request.skill)
    content = skills.content_of(skill)
    if content.left_out:
        left_out = escaped(", ".join(content.left_out[:10]))
        log.warning("links, special files and .env files are left out: %s", left_out)
    copies = {name: skills.plan_copy(skill, content, store.profile(name)) for name in request.targets}
    for copy in copies.values():
        if copy.outcome == "replaced":
            confirm(copy)
    changed = {name: copy for name, copy in copies.items() if copy.outcome != "unchanged"}
    for copy in changed.values():
        skills.install(store, runtime, copy.profile, {copy.path: content})
    to_restart = list(changed) if request.restart else []
    restarts = dict(for_all_at_once(to_restart, lambda name: _restart_if_running(store, runtime, name)))
    return Shared(
        skill=skill.name,
        targets=tuple(
            SharedCopy(
                profile=name, path=copy.path, outcome=copy.outcome, restarted=restarts.get(name) is True
            )
            for name, copy in copies.items()
        ),
        failed_restarts=tuple(result for result in restarts.values() if isinstance(result, HermesError)),
    )


def show_context(
    store: Store, runtime: Runtime, name: str | None, folder: Path | None = None
) -> ProfileContext:
    """Ask a profile's agent which context files it loads in a folder, by default its workspace."""
    profile = choose_profile(store, name)
    return ProfileContext(name=profile.name, report=ask_context(store, runtime, profile, folder))


def _require_no_other_vault(profile: Profile, vault: ExtraMount) -> None:
    if (current := profile.config.vault) and current.source != vault.source:
        raise Conflict(
            f"'{profile.name}' already has the vault {current.source}",
            fix=f"Take that away first: {command(f'vault detach {profile.name}')}",
        )


def _commit_ingest(store: Store, runtime: Runtime, run: Run, vault: Path, *, allow_secrets: bool) -> str:
    """Land the run's patch as one commit, and return its id."""
    # The vault may have changed while the user was reading.
    review(store, runtime, run, vault, allow_secrets=allow_secrets)
    options = LandOptions(commit=True, message=run.spec.title, allow_secrets=allow_secrets)
    applied = land(store, runtime, run, options, repository_of_vault(store, runtime, vault).commit_settings())
    if not applied.commits:
        raise Conflict("the vault's last commit has that change already", fix="See `git log` in the vault.")
    return applied.commits[0].commit or ""


def _restart_if_running(store: Store, runtime: Runtime, name: str) -> bool:
    """Restart a running gateway, which lists its skills only at its start. Return whether there was one."""
    if not is_live_gateway(runtime.container(store.profile(name))):
        return False
    lifecycle.up(store, runtime, name, restart=True)
    return True
