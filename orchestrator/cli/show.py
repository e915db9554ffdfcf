"""`profile show`"""

from typing import Any

from orchestrator import units
from orchestrator.agent.memory_identity import provider_of
from orchestrator.cli import options
from orchestrator.cli.output import say_fields, say_json
from orchestrator.fleet.status import address_of, status_of
from orchestrator.health.summary import described
from orchestrator.knowledge import memory
from orchestrator.knowledge.vaults import vault_of
from orchestrator.profiles.active import choose
from orchestrator.profiles.store import Store
from orchestrator.profiles.timezones import timezone_of


def show(
    name: options.OptionalName = None, profile: options.Chosen = None, as_json: options.AsJson = False
) -> None:
    store = Store()
    found = choose(store, name or profile)
    record, network = found.record, found.record.network.over(store.settings.network)
    gauges, vault = memory.gauges(found.home), vault_of(found)
    row: dict[str, Any] = described(store, found, status_of(store, found)) | {
        "image": record.image,
        "snapshot_every": record.snapshot_every or None,
        "timezone": timezone_of(found.home),
        "limits": record.limits.model_dump(),
        "network": network.model_dump(include={"egress", "services"}),
        "mounts": [mount.model_dump() for mount in record.mounts],
        "vault": vault.source if vault else None,
        "memory": {
            "files": [vars(gauge) for gauge in gauges],
            "nudge_interval": memory.nudge_interval(found.home),
            "provider": provider_of(found.home) or None,
        },
    }
    if as_json:
        say_json(row)
        return
    limits = record.limits
    advice = [f"Nearly full. {memory.ADVICE}"] if any(gauge.nearly_full for gauge in gauges) else []
    say_fields({
        "Name": found.name,
        "Description": record.description,
        "State": f"{row['state']} ({row['reason']})" if row["reason"] else row["state"],
        "Model": row["model"],
        "Bots": ", ".join(row["bots"]),
        "API": f"{address_of(store, found)} (its key is API_SERVER_KEY in .env)",
        "Data": found.data_dir,
        "Workspace": found.workspace_dir,
        "Mounts": "\n".join(f"{mount.source} at {mount.at}" for mount in record.mounts),
        "Vault": row["vault"],
        "Memory": "\n".join([*map(str, gauges), *advice]),
        "Ext. memory": row["memory"]["provider"],
        "Container": row["container"],
        "Image": record.image,
        "Limits": f"{limits.memory // 2**20} MiB, {limits.cpus:g} CPUs, {limits.pids} processes",
        "Egress": network.egress if isinstance(network.egress, str) else ", ".join(network.egress),
        "Services": ", ".join(network.services),
        "Snapshots": row["snapshot_every"] and f"every {units.duration(record.snapshot_every)}",
        "Time zone": row["timezone"],
    })  # fmt: skip
