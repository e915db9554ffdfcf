# Sourced by the cluster scripts, from the top of the repository.
#
# Each node is a network namespace on a bridge that has no route out. The only way in is a port on
# the loopback, which leads to the API server.

scripts="$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)"
state=/var/tmp/hermesctl-cluster
prefix=hermesctl-k8s
nodes=(1 2)
subnet=10.77.0
api_port=16443
export PATH="$PWD/.cache/cluster/bin:$PATH:/usr/sbin"
export KUBECONFIG="$state/kubeconfig"

# in_background LOG COMMAND...: its pid is kept in LOG.pid.
in_background() {
  local log="$state/$1"
  shift
  setsid "$@" >>"$log.log" 2>&1 </dev/null &
  echo $! >"$log.pid"
}

# await WHAT COMMAND...
await() {
  local what=$1
  shift
  for _ in $(seq 600); do
    "$@" >/dev/null 2>&1 && return
    sleep 0.5
  done
  echo "error: $what did not come up. The logs are in $state" >&2
  exit 1
}

# A v2 hierarchy, or each of the v1 ones.
cgroup_roots() {
  findmnt --noheadings --list --types cgroup,cgroup2 --output TARGET | grep '^/sys/fs/cgroup'
}
