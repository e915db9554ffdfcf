"""Lists the checks of `doctor`, in the order of its report.

Those of `--engine` are in engine.py, and the repairs of `--fix` in repair.py.

To add a check:

1. Write a function that yields Findings, in the module of its subject. `security.check_heartbeat` is a
   short one to copy. Give each warning and error a fix.
2. Add it to one of the tables below.
3. Add a case to tests/doctor/test_doctor.py, and a word to the table in docs/reference/supervisor.md.

A check may also raise HermesError. That is reported as an error under the check's key here, and the other
checks go on. Programs read these keys and `Finding.check`, so neither ever changes.
"""

from collections.abc import Callable, Iterable

from orchestrator.doctor import (
    container,
    cron,
    knowledge,
    machine,
    probes,
    relay,
    security,
    settings,
)
from orchestrator.finding import Finding
from orchestrator.machine import Machine
from orchestrator.profiles import portability, references
from orchestrator.store.profile import Profile

MachineCheck = Callable[[Machine], Iterable[Finding]]
ProfileCheck = Callable[[Machine, Profile], Iterable[Finding]]

MACHINE_CHECKS: dict[str, MachineCheck] = {
    "engine": machine.check_engine,
    "disk": machine.check_disk,
    "path": machine.check_path,
    "files.modes": security.check_store_modes,
    "supervisor": machine.check_supervisor,
    "boot": machine.check_boot,
    "boot.variables": machine.check_variables,
    "settings": machine.check_alerts,
    "relay": relay.check_relay,
}
"""Run once."""

ENGINE_CHECKS: dict[str, ProfileCheck] = {
    "state": container.check_state,
    "image": container.check_image_of,
    "spec": container.check_spec,
}
"""Run for each profile, if an engine answers."""

PROFILE_CHECKS: dict[str, ProfileCheck] = {
    "files.owners": security.check_owners,
    "files.modes": security.check_profile_modes,
    "claims.port": security.check_port_claim,
    "claims.bot": security.check_bot_claim,
    "claims.mounts": security.check_mount_claims,
    "claims.api-key": security.check_api_key,
    "keys": security.check_keys,
    "heartbeat": security.check_heartbeat,
    "allow-list": security.check_allow_lists,
    "approvals": security.check_approvals,
    "settings.variable": settings.check_variables,
    "settings.model": settings.check_model,
    "portability.link": portability.links,
    "portability.path": portability.host_paths,
    "portability.reference": references.dangling,
    "relay": relay.check_profile_relay,
    "cron": cron.check_jobs,
    "memory.size": knowledge.check_memory_size,
    "memory.provider": knowledge.check_memory_provider,
    "skills.audit": knowledge.check_skills,
    "vault.attached": knowledge.check_vault,
}
"""Run for each profile, with or without an engine."""

IN_CONTAINER_CHECKS: dict[str, ProfileCheck] = {
    "agent": probes.check_from_container,
}
"""Run last for each profile, if an engine answers and its files and claims allow it a container."""
