"""Writes profiles as Kubernetes manifests that run without hermesctl, for people who deploy from git."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import PurePosixPath

import yaml

from orchestrator.agent import adjustments, layout
from orchestrator.agent.releases import default_installation
from orchestrator.agent.secrets import secrets_of
from orchestrator.engines.kubernetes import render
from orchestrator.engines.kubernetes.cluster import ENGINE_INFO, Cluster, no_sidecars
from orchestrator.engines.kubernetes.objects import Manifest, access_manifests, slug
from orchestrator.engines.kubernetes.render import PodOptions, check_spec
from orchestrator.engines.spec import BOTS_LABEL, PROFILE_LABEL, ROLE_LABEL, ContainerSpec, Image
from orchestrator.errors import HermesError
from orchestrator.gateways.plan import plan_gateway
from orchestrator.gateways.preflight import inspect_unchecked
from orchestrator.images.probe import AgentImage
from orchestrator.profiles.claims import check_allowed_users
from orchestrator.relay.virtual_keys import checked_route
from orchestrator.runtime import Runtime
from orchestrator.store.store import Store

_PLUGIN_KEY = "hermesctl-plugin.py"
# Newer agents refuse a home that is not theirs alone. The kubelet makes a missing folder as root, and fsGroup
# opens files to the group. A folder of root's cannot be taken over, so its content moves to a new one.
# The settings are copied, not mounted: the agent replaces these files when it changes one.
_PREPARE_VOLUME = f"""umask 077
for folder in data workspace; do
  [ ! -d $folder ] || [ -O $folder ] || mv -T $folder $folder.before
  mkdir -p $folder
  if [ -d $folder.before ]; then
    find $folder.before -mindepth 1 -maxdepth 1 -exec mv -t $folder {{}} +
    rmdir $folder.before
  fi
done
chmod 700 data
cd data
rm -f {" ".join(layout.GATEWAY_STATE)} gateway.sock gateway.sock.path
mkdir -p {PurePosixPath(adjustments.PLUGIN).parent}
cat {layout.MANAGED_DIR}/{_PLUGIN_KEY} >{adjustments.PLUGIN}
for file in /settings/* /settings/.[!.]*; do
  [ ! -f "$file" ] || cat "$file" >"${{file##*/}}"
done"""

_HEADER = "# Written by `hermesctl kubernetes export`. It holds no secret.\n"
_SETTINGS = (layout.ENV, layout.CONFIG, layout.SOUL)


def export_manifests(store: Store, runtime: Runtime, names: Sequence[str]) -> str:
    """Return the manifests of hermesctl's own role and account, and of the profiles. It needs no cluster."""
    cluster = store.settings.engine.as_cluster()
    parts = [_HEADER, _dump(cluster, access_manifests(cluster.namespace))]
    for name in names:
        try:
            parts.append(_profile_manifests(store, runtime, cluster, name))
        except HermesError as error:
            raise error.within(f"'{name}' cannot be exported") from None
    return "".join(parts)


def _profile_manifests(store: Store, runtime: Runtime, cluster: Cluster, name: str) -> str:
    """Return a profile's manifests, below a comment that says how to create its Secret.

    They carry no store's label, so `up` and `down` never take them for their own. They do carry the bots'
    label, so `up` refuses a second gateway for those bots. A profile that needs a sidecar is refused.
    """
    profile = store.profile(name)
    check_allowed_users(name, profile.agent_config.checked())
    if checked_route(store, runtime, profile):
        raise no_sidecars()
    image = AgentImage(profile.config.image, Image("", {}), default_installation())
    plan = plan_gateway(inspect_unchecked(store, runtime, profile, image, ENGINE_INFO), delegates=False)
    own_name = f"hermes-{name}"
    labels = {key: plan.spec.labels[key] for key in (PROFILE_LABEL, ROLE_LABEL, BOTS_LABEL)}
    network = replace(plan.network, name=own_name, labels={})
    spec = replace(plan.spec, name=own_name, labels=labels, network=network)
    text = _dump(cluster, _standalone_manifests(cluster, spec, plan.managed_files))
    if any(secret in "".join(plan.managed_files.values()) for secret in secrets_of(profile.agent_config)):
        raise HermesError("a URL of its settings holds a secret", fix="Move that into a variable of its own.")
    files = " ".join(f"--from-file={file}" for file in _SETTINGS if (profile.data_dir / file).exists())
    make = f"kubectl --namespace {cluster.namespace} create secret generic {slug(spec.name)} {files}"
    return f"# '{name}' needs its settings as a Secret. In its data folder, run:\n#   {make}\n{text}"


def _standalone_manifests(
    cluster: Cluster, spec: ContainerSpec, managed_files: Mapping[str, str]
) -> list[Manifest]:
    """Return a workload, with its objects, that copies its settings from the user's Secret."""
    check_spec(spec)
    assert spec.network is not None
    assert spec.port is not None
    name = slug(spec.name)
    workload = render.workload_manifest(cluster, spec, PodOptions(name), running=True)
    pod = workload["spec"]["template"]["spec"]
    main = pod["containers"][0]
    pod["volumes"] = [
        *(volume for volume in pod["volumes"] if "secret" not in volume),
        {"name": "given", "configMap": {"name": name}},
        {"name": "settings", "secret": {"secretName": name, "defaultMode": 0o440}},
    ]
    pod["initContainers"] = [
        {
            **{key: main[key] for key in ("image", "resources", "securityContext")},
            "name": "settings",
            "command": ["sh", "-ec", _PREPARE_VOLUME],
            "workingDir": render.VOLUME,
            "volumeMounts": [
                {"name": "volume", "mountPath": render.VOLUME},
                {"name": "given", "mountPath": layout.MANAGED_DIR, "readOnly": True},
                {"name": "settings", "mountPath": "/settings"},
            ],
        }
    ]
    given = {**managed_files, _PLUGIN_KEY: adjustments.loaders(stopped=False)[adjustments.PLUGIN]}
    # Without a live cluster, a Service's pods are known only by the usual label.
    services: Sequence[Mapping[str, str]] = [{"app.kubernetes.io/name": one} for one in spec.network.services]
    policy = render.network_policy(spec.network, services)
    if services and spec.network.egress != "open":
        policy["spec"]["egress"].append({"to": [{"namespaceSelector": {}}], "ports": render.DNS})
    return [
        render.volume_claim(cluster, spec, {PROFILE_LABEL: spec.labels[PROFILE_LABEL]}),
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": given},
        policy,
        render.service_manifest(name, spec.port.container),
        workload,
    ]


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


def _dump(cluster: Cluster, manifests: list[Manifest]) -> str:
    namespaced = [
        {**one, "metadata": {**one["metadata"], "namespace": cluster.namespace}} for one in manifests
    ]
    return yaml.dump_all(namespaced, Dumper=_Dumper, explicit_start=True, sort_keys=False, allow_unicode=True)
