"""The kinds of Kubernetes object that we use, and how ours are named and labelled.

Nothing here needs the client library, which is an optional extra.
"""

import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from orchestrator.digest import short_digest

Manifest = dict[str, Any]

NAME = "hermesctl.name"
"""The label for a workload's current container name, since a Kubernetes object cannot be renamed."""
WORKLOAD = "hermesctl.workload"
NETWORK = "hermesctl.network"
CLIENT = "hermesctl.client"
"""A pod of the user's with this label may call the profiles' APIs."""
_EXACT_LABELS = "hermesctl.labels"
# A StatefulSet's name goes into a label of its pods with 11 more characters.
_MAX_NAME_LENGTH = 52


class Resource(NamedTuple):
    """A kind of object, and the verbs that we use on it. The exported Role is made from these."""

    version: str
    plural: str
    verbs: str

    @property
    def group(self) -> str:
        return self.version.rpartition("/")[0]


RESOURCES = {
    "StatefulSet": Resource("apps/v1", "statefulsets", "get list create patch delete"),
    "Job": Resource("batch/v1", "jobs", "get list create patch delete"),
    "Lease": Resource("coordination.k8s.io/v1", "leases", "get list create delete"),
    "NetworkPolicy": Resource("networking.k8s.io/v1", "networkpolicies", "list create patch delete"),
    "PersistentVolumeClaim": Resource("v1", "persistentvolumeclaims", "get create delete"),
    "Secret": Resource("v1", "secrets", "create"),
    "Service": Resource("v1", "services", "get create patch"),
    "Pod": Resource("v1", "pods", "get list delete"),
    "PodLog": Resource("v1", "pods/log", "get"),
    # A WebSocket opens with a GET, and newer servers ask for `create` as well.
    "PodExec": Resource("v1", "pods/exec", "get create"),
    "PodPortForward": Resource("v1", "pods/portforward", "get create"),
    "Event": Resource("v1", "events", "list"),
}


def slug(text: str) -> str:
    """Return text that is valid as an object's name and a label's value. Different texts stay different."""
    if len(text) <= _MAX_NAME_LENGTH and re.fullmatch(r"([a-z0-9]([a-z0-9-]*[a-z0-9])?)?", text):
        return text
    readable = re.sub(r"[^a-z0-9]+", "-", text.lower())[: _MAX_NAME_LENGTH - 11].strip("-")
    return f"{readable or 'x'}-{short_digest(text, 10)}"


def selector(labels: Mapping[str, str], *present: str) -> str:
    """Return a label selector for these values, and for any value of the `present` labels."""
    return ",".join([*present, *(f"{key}={slug(value)}" for key, value in labels.items())])


def metadata(name: str, labels: Mapping[str, str]) -> Manifest:
    """Return an object's metadata. The labels hold slugs, and an annotation their exact values."""
    return {
        "name": name,
        "labels": {key: slug(value) for key, value in labels.items()},
        "annotations": {_EXACT_LABELS: json.dumps(dict(labels))},
    }


def labels_of(found: Manifest) -> dict[str, str]:
    """Return the exact labels that `metadata` stored."""
    return dict(json.loads(found["metadata"].get("annotations", {}).get(_EXACT_LABELS, "{}")))


def owned_by(owner: Manifest, dependent: Manifest) -> Manifest:
    """Return `dependent` with an owner. The cluster removes the two together, even if we have died."""
    reference = {key: owner[key] for key in ("apiVersion", "kind")}
    reference |= {key: owner["metadata"][key] for key in ("name", "uid")}
    return {**dependent, "metadata": {**dependent["metadata"], "ownerReferences": [reference]}}


def new_manifest(kind: str, metadata: Manifest, **fields: object) -> Manifest:
    return {"apiVersion": RESOURCES[kind].version, "kind": kind, "metadata": metadata, **fields}


def access_manifests(namespace: str) -> list[Manifest]:
    """Return a service account, and a role for it that reaches nothing outside the namespace."""
    rbac, name = "rbac.authorization.k8s.io", "hermesctl"
    rules = [
        {"apiGroups": [one.group], "resources": [one.plural], "verbs": one.verbs.split()}
        for one in RESOURCES.values()
    ]
    return [
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name}},
        {"apiVersion": f"{rbac}/v1", "kind": "Role", "metadata": {"name": name}, "rules": rules},
        {
            "apiVersion": f"{rbac}/v1",
            "kind": "RoleBinding",
            "metadata": {"name": name},
            "roleRef": {"apiGroup": rbac, "kind": "Role", "name": name},
            "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": namespace}],
        },
    ]
