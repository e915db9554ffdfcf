"""The figures of docs/figures.md: bash scripts/cluster/test.sh tests/cluster/measure.py -s"""

import json
import re
import time

import psutil
import pytest

from orchestrator.host.supervision import supervisor_pid

pytestmark = pytest.mark.cluster
PROFILES, IDLE_SECONDS = 4, 60


def test_what_an_idle_profile_costs(ann, namespace, scripted):
    names = [f"p{number}" for number in range(PROFILES)]
    scripted.script("Hello", "Hello.")
    for name in names:
        ann.create(name, model=scripted)
    ann.ok("up", "--all")
    pods = [pod["metadata"]["name"] for pod in namespace.get("pods", "hermesctl.role=gateway")]
    for name, pod in zip(names, sorted(pods), strict=True):
        assert "Hello." in namespace.ask(pod, "127.0.0.1", ann.env_of(name), "Hello")
    supervisor = psutil.Process(supervisor_pid(ann.store))

    def in_a_pod(script):
        return sum(float(namespace.kubectl("exec", pod, "--", "sh", "-c", script)) for pod in pods) / PROFILES

    def counters():
        metrics = namespace.kubectl("get", "--raw=/metrics")
        ours = r'^apiserver_request_total{.*resource="(?:pods|statefulsets|jobs)".*} (\d+)$'
        return (
            in_a_pod("cat /proc/[0-9]*/stat | awk '{ticks += $14 + $15} END {print ticks / 100}'"),
            sum(supervisor.cpu_times()[:2]),
            sum(map(int, re.findall(ours, metrics, re.M))),
            time.monotonic(),
        )

    before = counters()
    time.sleep(IDLE_SECONDS)
    pod_cpu, supervisor_cpu, requests, seconds = (b - a for a, b in zip(before, counters(), strict=True))
    kinds = "statefulsets,controllerrevisions,pods,leases,secrets,services,endpointslices,networkpolicies,pvc"
    objects = [one for one in namespace.get(kinds) if one["metadata"]["name"].startswith("hermesctl-")]
    figures = {
        "MiB resident in a pod": in_a_pod("ps -e -o rss= | awk '{sum += $1} END {print sum / 1024}'"),
        "millicores in a pod": 1000 * pod_cpu / seconds,
        "MiB on a volume": in_a_pod("du -sk /data | awk '{print $1 / 1024}'"),
        "objects for a profile": len(objects) / PROFILES,
        "KiB of them, as JSON": len(json.dumps(objects)) / 1024 / PROFILES,
        "millicores in the supervisor": 1000 * supervisor_cpu / seconds,
        "API requests a second": requests / seconds,
    }
    for name, value in figures.items():
        print(f"{value:8.1f} {name}")
