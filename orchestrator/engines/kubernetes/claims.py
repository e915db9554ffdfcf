"""Names and bots, held over the whole namespace.

A claim is a Lease, which only one creator gets. It is owned by its workload and never expires, so
it ends with that workload and not before, whatever becomes of the operator or the node.
"""

from contextlib import suppress

from orchestrator.digest import short_digest
from orchestrator.engines.kubernetes.api import Api, Conflict
from orchestrator.engines.kubernetes.naming import (
    NAME,
    WORKLOAD,
    Manifest,
    labels_of,
    owned_by,
    selector,
    slug,
)
from orchestrator.engines.kubernetes.resources import manifest
from orchestrator.engines.protocol import NameTaken
from orchestrator.errors import HermesError


def name_taken(api: Api, name: str) -> NameTaken:
    fix = f"Look at it: kubectl --namespace {api.namespace} get statefulsets,jobs"
    return NameTaken(f"a workload named {name} already exists", fix=fix)


def take_name(api: Api, owner: Manifest, name: str) -> None:
    if _take(api, owner, slug(name)):
        raise name_taken(api, name)


def give_up_name(api: Api, owner: Manifest, name: str) -> None:
    for lease in _held_by(api, owner):
        if lease["metadata"]["name"] == slug(name):
            api.delete(lease)


def take_bot(api: Api, owner: Manifest, fingerprint: str) -> None:
    if holder := _take(api, owner, f"hermesctl.bot.{short_digest(fingerprint, 20)}"):
        raise HermesError(
            f"its bot already belongs to {holder} in the namespace {api.namespace}",
            "Two gateways polling one bot knock each other offline.",
            "Give it its own bot, or have that profile stopped.",
        )


def give_up_all(api: Api, owner: Manifest) -> None:
    for lease in _held_by(api, owner):
        api.delete(lease)


def _held_by(api: Api, owner: Manifest) -> list[Manifest]:
    leases = api.select("Lease", selector({WORKLOAD: owner["metadata"]["name"]}))
    return [one for one in leases if one["metadata"]["ownerReferences"][0]["uid"] == owner["metadata"]["uid"]]


def _take(api: Api, owner: Manifest, claim: str) -> str | None:
    """None once it is ours, or else who has it."""
    about = {"name": claim, "labels": {WORKLOAD: owner["metadata"]["name"]}}
    lease = owned_by(owner, manifest("Lease", about, spec={"holderIdentity": labels_of(owner)[NAME]}))
    while True:
        with suppress(Conflict):
            api.create(lease)
            return None
        if held := api.get("Lease", claim):
            return str(held["spec"].get("holderIdentity") or "another")
