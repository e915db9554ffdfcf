"""A profile as manifests that run with no hermesctl beside them."""

from collections.abc import Mapping, Sequence

from orchestrator.agent import layout
from orchestrator.engines.kubernetes import pods, render
from orchestrator.engines.kubernetes.cluster import Cluster
from orchestrator.engines.kubernetes.naming import Manifest, slug
from orchestrator.engines.spec import PROFILE_LABEL, ContainerSpec

# Copied, not mounted: the agent replaces these files when it changes a setting.
_SEED = f"""umask 077
for file in /settings/* /settings/.[!.]*; do
  [ ! -f "$file" ] || cat "$file" >"{layout.DATA}/${{file##*/}}"
done"""


def secret_name(spec: ContainerSpec) -> str:
    return slug(spec.name)


def standalone(cluster: Cluster, spec: ContainerSpec, given: Mapping[str, str]) -> list[Manifest]:
    """At each start, the files of a Secret that the user makes are copied into the data directory."""
    pods.check(spec)
    assert spec.network is not None
    assert spec.port is not None
    name = slug(spec.name)
    workload = render.workload(cluster, spec, pods.Setting(name), running=True)
    pod = workload["spec"]["template"]["spec"]
    main = pod["containers"][0]
    pod["volumes"] = [
        *(volume for volume in pod["volumes"] if "secret" not in volume),
        {"name": "given", "configMap": {"name": name}},
        {"name": "settings", "secret": {"secretName": secret_name(spec), "defaultMode": 0o440}},
    ]
    pod["initContainers"] = [
        {
            **{key: main[key] for key in ("image", "resources", "securityContext")},
            "name": "settings",
            "command": ["sh", "-ec", _SEED],
            "volumeMounts": [*main["volumeMounts"], {"name": "settings", "mountPath": "/settings"}],
        }
    ]
    # Without a live cluster, a Service's pods are known only by the usual label.
    services: Sequence[Mapping[str, str]] = [{"app.kubernetes.io/name": one} for one in spec.network.services]
    policy = render.policy(spec.network, services)
    if services and spec.network.egress != "open":
        policy["spec"]["egress"].append({"to": [{"namespaceSelector": {}}], "ports": render.DNS})
    return [
        render.volume_claim(cluster, spec, {PROFILE_LABEL: spec.labels[PROFILE_LABEL]}),
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": dict(given)},
        policy,
        render.service(name, spec.port.container),
        workload,
    ]
