"""Creates and removes workloads, so that no pod ever runs without its leases.

A workload is created with no pod, gets its leases, and only then is switched on. It is switched off, its
pod is seen to be gone, and only then are its leases released.
"""

import logging
import os
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace

from orchestrator.engines.kubernetes import leases, networks, render, sidecars, workloads
from orchestrator.engines.kubernetes.api import Api, Collision, Missing
from orchestrator.engines.kubernetes.cluster import Cluster
from orchestrator.engines.kubernetes.objects import (
    Manifest,
    owned_by,
    slug,
)
from orchestrator.engines.kubernetes.render import (
    DISK_PREFIX,
    FILLER,
    MAIN,
    PodOptions,
    check_spec,
    pid_file,
    secret_mount,
)
from orchestrator.engines.kubernetes.streams import Exec
from orchestrator.engines.kubernetes.workloads import Workload
from orchestrator.engines.protocol import STDOUT
from orchestrator.engines.spec import BOTS_LABEL, ContainerSpec
from orchestrator.errors import HermesError, NotFound

log = logging.getLogger(__name__)
_START_SECONDS = 600
"""A node may have to be added, and the image pulled."""
_REMOVAL_SECONDS = 120
_WARN_AFTER_SECONDS = 15
_POLL_SECONDS = 0.25
# Without the folders themselves, which belong to root.
_PACK_CONTENTS = 'find "$@" -mindepth 1 -maxdepth 1 -print0 | tar --create --null --files-from=-'
_NO_IMAGE = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")


class Launcher:
    def __init__(self, api: Api, cluster: Cluster) -> None:
        self._api, self._cluster = api, cluster

    def start(self, spec: ContainerSpec) -> None:
        """Start a workload, and wait until its pod runs."""
        with self._created(spec, self._pod_options(spec)) as workload:
            self._await_running(workload, MAIN)

    def attach(self, spec: ContainerSpec, *, whole_volume: bool = False) -> tuple[Workload, Exec]:
        """Start a workload, and run its command over a stream whose end also ends the pod."""
        origin = workloads.find(self._api, spec.reads_from) if spec.reads_from else None
        if spec.reads_from and not origin:
            raise HermesError("the pod that holds its files is gone", fix="Try again.")
        copied = [path for path in _folders_on_disk(origin) if path not in spec.on_disk] if origin else []
        options = replace(self._pod_options(spec), attached=True, whole_volume=whole_volume, copied=copied)
        with self._created(spec, options) as workload:
            if origin and copied:
                self._copy_folders(self._await_running(workload, FILLER), origin, copied)
            found = self._await_running(workload, MAIN)
            channel = Exec(self._api, self.running_pod(found), spec.command, pid_file=pid_file(MAIN))
            channel.container = found.id
            return found, channel

    def remove(self, found: Workload, grace: int) -> None:
        """Stop a workload's pod, wait until it is gone, and delete the workload and its leases.

        Refuse if the pod has a volume and its node does not answer, since it may still be running.
        """
        self._check_not_lost(found)
        with suppress(Missing):
            self._api.patch(found.manifest, render.switch_manifest(found.manifest, on=False))
        deadline = time.monotonic() + grace + _REMOVAL_SECONDS
        while pod := workloads.pod_of(self._api, found.manifest):
            self._check_not_lost(now := Workload(found.manifest, pod))
            is_late = time.monotonic() > deadline
            # A pod with no volume has only its input to work on, and that has ended.
            if now.state == "exited" or (not now.has_volume and (is_late or now.state == "unknown")):
                self._api.delete(pod, 0)
                break
            if is_late:
                raise HermesError(f"the cluster has not stopped {found.name}", fix=self._events_hint(pod))
            if "deletionTimestamp" not in pod["metadata"]:
                self._api.delete(pod, max(grace, 1))  # 0 would forget the pod without waiting for its end
            time.sleep(_POLL_SECONDS)
        self._api.delete(found.manifest)
        leases.release_all(self._api, found.manifest)

    def running_pod(self, found: Workload) -> str:
        """Return the name of the workload's pod, or raise if it is not running."""
        self._check_not_lost(found)
        if found.pod is None or found.state != "running":
            raise HermesError(f"{found.name} is {found.state}", fix="Try again, or stop its profile first.")
        return str(found.pod["metadata"]["name"])

    def _pod_options(self, spec: ContainerSpec) -> PodOptions:
        check_spec(spec)
        own_name = slug(spec.name) if spec.restart else f"{slug(spec.name)[:43]}-{os.urandom(4).hex()}"
        hosts = networks.service_addresses(self._api, spec.network)
        return PodOptions(own_name, hosts=hosts | sidecars.addresses(self._api, spec.network))

    @contextmanager
    def _created(self, spec: ContainerSpec, options: PodOptions) -> Iterator[Manifest]:
        """Create a workload with its leases and switch it on. It is removed if the block fails."""
        spec = sidecars.labelled(spec)
        try:
            workload = self._api.create(render.workload_manifest(self._cluster, spec, options, running=False))
        except Collision:
            raise leases.name_taken(self._api, spec.name) from None
        try:
            leases.claim_name(self._api, workload, spec.name)
            for bot in filter(None, spec.labels.get(BOTS_LABEL, "").split(",")):
                leases.claim_bot(self._api, workload, bot)
            if mount := secret_mount(spec):
                files = {file.name: file.read_bytes() for file in mount.source.iterdir()}
                self._create_anew(owned_by(workload, render.secret_manifest(options.workload, files)))
            if spec.port:
                self._create_anew(
                    owned_by(workload, render.service_manifest(options.workload, spec.port.container))
                )
            if not spec.network:
                self._create_anew(owned_by(workload, render.offline_policy(options.workload)))
            yield self._api.patch(workload, render.switch_manifest(workload, on=True))
        except BaseException:
            with suppress(HermesError):
                self.remove(Workload(workload, None), 0)
            raise

    def _create_anew(self, manifest: Manifest) -> None:
        """Create an object, waiting while the cluster removes an earlier one of its name."""
        deadline = time.monotonic() + _REMOVAL_SECONDS
        while time.monotonic() < deadline:
            with suppress(Collision):
                self._api.create(manifest)
                return
            time.sleep(_POLL_SECONDS)
        self._api.create(manifest)

    def _await_running(self, workload: Manifest, container: str) -> Workload:
        began, warned = time.monotonic(), False
        while True:
            found = Workload(workload, workloads.pod_of(self._api, workload))
            state = _state_of(found.pod or {}, container)
            waiting = state.get("waiting", {})
            if "running" in state or "terminated" in state or waiting.get("reason") == "CrashLoopBackOff":
                return found
            if waiting.get("reason") in _NO_IMAGE:
                raise NotFound(
                    f"the cluster cannot pull {found.container().image_id}",
                    waiting.get("message", ""),
                    "Push the agent image to a registry, and name it in settings.toml as [engine] image.",
                )
            waited = time.monotonic() - began
            is_gone = not found.pod and not self._api.get(workload["kind"], found.name)
            if is_gone or found.state in ("exited", "unknown") or waited > _START_SECONDS:
                what = f"the pod of {found.name} did not start"
                raise HermesError(what, self._last_warning(found), self._events_hint(found.pod or workload))
            if waited > _WARN_AFTER_SECONDS and not warned and (warning := self._last_warning(found)):
                log.warning("still waiting for the pod of %s: %s", found.name, warning)
                warned = True
            time.sleep(_POLL_SECONDS if waited < _WARN_AFTER_SECONDS else 1)

    def _copy_folders(self, found: Workload, origin: Workload, folders: list[str]) -> None:
        """Copy folders from the pod of `origin` into a new pod, since pods share no disk."""
        assert found.pod is not None
        pack, unpack = ("sh", "-c", _PACK_CONTENTS, "sh", *folders), ("tar", "--extract", "--directory=/")
        pod, pid_path = found.pod["metadata"]["name"], pid_file(FILLER)
        with (
            closing(Exec(self._api, self.running_pod(origin), pack)) as source,
            closing(Exec(self._api, pod, unpack, pid_file=pid_path, within=FILLER)) as target,
        ):
            with suppress(OSError):
                while piece := source.receive():
                    target.send(piece[1] if piece[0] == STDOUT else b"")
                target.close_input()
            if source.exit_code() or target.exit_code():
                raise HermesError(f"the files of {origin.name} were not copied to {pod}", fix="Try again.")

    def _check_not_lost(self, found: Workload) -> None:
        if found.pod and found.state == "unknown" and found.has_volume:
            node = found.pod["spec"].get("nodeName")
            raise HermesError(
                f"the node {node} does not answer, so {found.name} may still be running there",
                "A second copy would share its volume and its bot.",
                f"Wait for the node. Or make sure that it is off, then: kubectl delete node {node}",
            )

    def _last_warning(self, found: Workload) -> str:
        events = self._api.events((found.pod or found.manifest)["metadata"]["uid"])
        return str(events[-1].get("message", "")) if events else ""

    def _events_hint(self, found: Manifest) -> str:
        subject = f"{found['kind']}/{found['metadata']['name']}"
        return f"See why: kubectl --namespace {self._api.namespace} events --for {subject}"


def _state_of(pod: Manifest, container: str) -> Manifest:
    status = pod.get("status", {})
    every = (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ()))
    return next((one["state"] for one in every if one["name"] == container), {})


def _folders_on_disk(found: Workload) -> list[str]:
    mounts = found.pod_spec["containers"][0]["volumeMounts"]
    return [mount["mountPath"] for mount in mounts if mount["name"].startswith(DISK_PREFIX)]
