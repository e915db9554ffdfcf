"""The checks of `doctor --engine`, which try on the engine each thing that the guarantees rest on."""

import shutil
from collections.abc import Iterator

from orchestrator.errors import HermesError, Unsupported
from orchestrator.finding import Finding
from orchestrator.gateways.trial import Trial, trial, trial_records
from orchestrator.images.build import ensure_helper_image
from orchestrator.runtime import Runtime
from orchestrator.store.store import Store

_CHECKS = (
    Trial.hardening,
    Trial.mounts,
    Trial.closed_network,
    Trial.open_network,
    Trial.separate_networks,
    Trial.internet,
    Trial.sidecars,
    Trial.limits,
    Trial.pause,
    Trial.names,
)


def try_engine(store: Store, runtime: Runtime) -> Iterator[Finding]:
    """Test the engine with throw-away containers, and yield a finding for each test. Refuse Kubernetes.

    An error deletes the record that this engine has passed, so the next start tests it again.
    """
    if runtime.is_remote:
        fix = "A cluster's networks are closed by its NetworkPolicy enforcer; test that with its own tools."
        raise Unsupported(f"only Docker and Podman can be tried, not {runtime.location}", fix=fix)
    info = runtime.engine.info()
    yield Finding("ok", "engine", f"{info.product} {info.version} answers{', in a VM' * info.in_vm}")
    with trial(store, runtime, ensure_helper_image(runtime.engine), "python3") as tried:
        for check in _CHECKS:
            try:
                finding = check(tried)
            except HermesError as error:
                finding = Finding("error", "engine", error.what, f"{error.detail}\n{error.fix}".strip())
            if finding.level == "error":
                shutil.rmtree(trial_records(info), ignore_errors=True)
            yield finding
