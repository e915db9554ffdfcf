"""Checks a profile's memory, skills and vault."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from orchestrator.agent import cron, layout
from orchestrator.agent.configfile import lookup
from orchestrator.agent.memory_identity import provider_of, separation_gap
from orchestrator.agent.skills import skills_in
from orchestrator.errors import command
from orchestrator.finding import Finding
from orchestrator.knowledge import memory, vaults
from orchestrator.knowledge.skill_audit import audit
from orchestrator.profiles.external_memory import sharers
from orchestrator.runtime import Runtime
from orchestrator.store.profile import Profile
from orchestrator.store.store import Store


def check_memory_provider(store: Store, runtime: Runtime, profile: Profile) -> Iterator[Finding]:
    """Check that the profile's external memory can run, and is shared only where the user asked."""
    if not (provider := provider_of(profile.agent_config)):
        return
    if lacking := memory.image_gap(runtime, profile):
        yield Finding("error", "memory.provider", *lacking)
    others = sharers(store, profile)
    if unasked := [name for name, chosen in others.items() if not chosen]:
        yield Finding(
            "error",
            "memory.identity",
            f"it has the same identity at {provider} as {_listed(unasked)}, so one account would mix them",
            f"Keep it apart: {command(f'profile set {profile.name} --own-memory')}\n"
            f"Or share: {command(f'profile set {profile.name} --share-memory-with {unasked[0]}')}",
        )
    elif others:
        yield Finding("ok", "memory.identity", f"it shares {provider} with {_listed(list(others))}, as asked")
    elif gap := separation_gap(profile.agent_config, provider):
        yield Finding(
            "warning", "memory.identity", f"{provider} cannot be kept wholly apart: {gap[0]}", gap[1]
        )
    else:
        yield Finding("ok", "memory.identity", f"its {provider} memory is its own")


def check_memory_size(profile: Profile) -> Iterator[Finding]:
    """Check that the agent's memory files are readable and not nearly full."""
    for gauge in memory.gauges(profile.agent_config):
        if gauge.fault:
            yield Finding("error", "memory.size", gauge.fault, "Make it a plain UTF-8 file.")
        elif gauge.nearly_full:
            yield Finding("warning", "memory.size", str(gauge), memory.MEMORY_ADVICE)
        else:
            yield Finding("ok", "memory.size", str(gauge))


def check_skills(profile: Profile) -> Iterator[Finding]:
    """Audit the skills that are enabled."""
    listed = lookup(profile.agent_config.config, "skills", "disabled")
    disabled = {str(name).strip() for name in (listed if isinstance(listed, list) else [listed]) if name}
    if skills := [skill for skill in skills_in(profile.data_dir) if skill.name not in disabled]:
        yield from list(audit(skills)) or [
            Finding("ok", "skills.audit", f"its skills are sound ({len(skills)})")
        ]


def check_vault(profile: Profile) -> Iterator[Finding]:
    """Check that the profile's vault exists, and that the agent is set up to use it."""
    vault, env = profile.config.vault, profile.agent_config.env
    if vault is None:
        expected = [env.get(name) for name in layout.VAULT_VARIABLES]
        expected += [
            job.get("workdir") for job in cron.jobs(profile.agent_config) if job.get("enabled", True)
        ]
        if layout.VAULT in expected:
            fix = f"Attach one: {command(f'vault attach {profile.name} PATH')}"
            yield Finding("warning", "vault.attached", "it expects a vault, and has none", fix)
        return
    folder, flags = Path(vault.source), " --writable" * vault.writable + " --shared" * vault.shared
    again = f"Attach it again: {command(f'vault attach {profile.name} {shlex.quote(vault.source)}{flags}')}"
    if not folder.is_dir():
        fix = f"Bring the folder back, or: {command(f'vault detach {profile.name}')}"
        yield Finding("error", "vault.attached", f"its vault {folder} is gone", fix)
    elif wrong := [name for name in layout.VAULT_VARIABLES if not env.get(name, "").startswith(layout.VAULT)]:
        yield Finding("warning", "vault.attached", f"{wrong[0]} does not point at its vault", again)
    elif vault.writable and vaults.checkout_of(folder) is None:
        yield Finding(
            "warning", "vault.attached", f"it can write {folder}, which has no history", "Run git init."
        )
    elif (name := vaults.context_file(folder)) and not (
        vaults.is_linked(profile, name) or vaults.own_context_file(profile)
    ):
        yield Finding("warning", "vault.attached", f"chats do not load its vault's {name}", again)
    else:
        yield Finding("ok", "vault.attached", f"it {'can write' if vault.writable else 'reads'} {folder}")


def _listed(names: list[str]) -> str:
    return ", ".join(f"'{name}'" for name in names)
