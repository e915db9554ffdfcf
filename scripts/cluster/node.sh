#!/usr/bin/env bash
# node.sh start|kill N: a node of the test cluster. Killing one ends all its processes at once.
set -euo pipefail
shopt -s nullglob
. "$(dirname "$0")/names.sh"
n=$2
node="$state/node-$n"

configure() {
  mkdir -p "$node"/{cni,kubelet,lib,log,sysctl}
  echo 'nameserver 127.0.0.1' >"$node/resolv.conf"
  for root in $(cgroup_roots); do
    mkdir -p "$root/$prefix-$n"
    for file in cpuset.cpus cpuset.mems; do
      [ ! -f "$root/$file" ] || cat "$root/$file" >"$root/$prefix-$n/$file"
    done
  done
  cat >"$node/cni/10.conflist" <<END
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "cni0", "isGateway": true,
 "ipam": {"type": "host-local", "subnet": "10.88.$n.0/24", "routes": [{"dst": "0.0.0.0/0"}]}}]}
END
  cat >"$node/containerd.toml" <<END
version = 2
root = "$node/containerd"
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "test.invalid/pause:1"
restrict_oom_score_adj = true
cni = {bin_dir = "/usr/lib/cni", conf_dir = "$node/cni"}
END
  cat >"$node/kubelet.yaml" <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
cgroupDriver: cgroupfs
cgroupRoot: /$prefix-$n
oomScoreAdj: 0
failSwapOn: false
volumePluginDir: $state/flex
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 100Mi}
END
}

# The first process of the node's own mount, pid and host name namespaces.
boot() {
  hostname "node-$n"
  mount -t tmpfs tmpfs /run # from here on the machine's own containerd is out of reach
  mount --bind "$node/lib" /var/lib
  mount --bind "$node/log" /var/log
  mount --bind "$node/resolv.conf" /etc/resolv.conf
  # The kubelet sets these for the whole machine, so it gets copies.
  for key in vm/{overcommit_memory,panic_on_oom} kernel/{panic,panic_on_oops,keys/root_maxkeys,keys/root_maxbytes}; do
    cat "/proc/sys/$key" >"$node/sysctl/${key##*/}"
    mount --bind "$node/sysctl/${key##*/}" "/proc/sys/$key"
  done
  mount --make-rshared /
  echo 1 >/proc/sys/net/ipv4/ip_forward
  containerd --config "$node/containerd.toml" >>"$node/containerd.log" 2>&1 &
  await "containerd" ctr version
  for archive in "$state"/images/*.tar; do
    ctr --namespace k8s.io images import "$archive"
  done
  kube-proxy --kubeconfig "$state/inner.kubeconfig" --cluster-cidr 10.88.0.0/16 \
    --conntrack-max-per-core 0 --oom-score-adj 0 >>"$node/proxy.log" 2>&1 &
  kubelet --config "$node/kubelet.yaml" --kubeconfig "$state/inner.kubeconfig" \
    --root-dir "$node/kubelet" --node-ip "$subnet.$n"
}

case $1 in
  start)
    configure
    in_background "node-$n" nsenter "--net=/run/netns/$prefix-$n" \
      unshare --mount --uts --pid --fork --kill-child --mount-proc --propagation private bash "$scripts/node.sh" boot "$n"
    ;;
  boot) boot ;;
  kill)
    pid=$(cat "$node.pid")
    rm "$node.pid"
    # The pid may have passed to another process, which is then not in the node's network namespace.
    if ! [ "/proc/$pid/ns/net" -ef "/run/netns/$prefix-$n" ]; then
      echo "error: node $n is not running, so nothing was killed" >&2
      exit 1
    fi
    kill -KILL "$pid"
    ;;
esac
