"""Every kind of object that we touch, and what we do with it. The role that we ask for is made from this."""

from typing import NamedTuple

from orchestrator.engines.kubernetes.naming import Manifest


class Resource(NamedTuple):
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


def manifest(kind: str, metadata: Manifest, **fields: object) -> Manifest:
    return {"apiVersion": RESOURCES[kind].version, "kind": kind, "metadata": metadata, **fields}


def access(namespace: str) -> list[Manifest]:
    """An account, and a role that reaches nothing outside the namespace."""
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
