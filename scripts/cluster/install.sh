#!/usr/bin/env bash
# Puts Kubernetes and etcd into .cache/cluster, and installs the system packages that a node needs.
set -euo pipefail
. "$(dirname "$0")/../system.sh"
tools="$PWD/.cache/cluster"

bash "$(dirname "$0")/../ensure-packages.sh" \
  catatonit conntrack containerd containernetworking-plugins iproute2 iptables openssl socat
if [ ! -x "$tools/bin/kubelet" ]; then
  command -v micromamba >/dev/null || stop "Kubernetes comes from conda-forge" "Install micromamba, then run make again."
  # Later kubelets refuse cgroup v1.
  micromamba create --yes --quiet --prefix "$tools" --channel conda-forge \
    kubernetes-server=1.34 kubernetes-node=1.34 kubernetes-client=1.34 etcd
fi
