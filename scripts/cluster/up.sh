#!/usr/bin/env bash
# up.sh IMAGE: starts a two-node cluster whose nodes have that Docker image. For tests only: its
# kubelets are open and it has one admin token. It has no DNS, provisioner or policy enforcer.
set -euo pipefail
. "$(dirname "$0")/names.sh"
image=$1

make_network() {
  ip netns add "$prefix-switch"
  ip -n "$prefix-switch" link add bridge0 up type bridge
  for n in "${nodes[@]}"; do
    ip netns add "$prefix-$n"
    ip -n "$prefix-switch" link add "port$n" up master bridge0 type veth peer name eth0 netns "$prefix-$n"
    ip -n "$prefix-$n" address add "$subnet.$n/24" dev eth0
    ip -n "$prefix-$n" link set eth0 up
    ip -n "$prefix-$n" link set lo up
    ip -n "$prefix-$n" route add "10.88.$((3 - n)).0/24" via "$subnet.$((3 - n))"
  done
}

# write_kubeconfig FILE SERVER
write_kubeconfig() {
  cat >"$1" <<END
apiVersion: v1
kind: Config
current-context: test
contexts: [{name: test, context: {cluster: test, user: admin}}]
clusters: [{name: test, cluster: {server: "$2", certificate-authority: "$state/tls.crt"}}]
users: [{name: admin, user: {token: "$(cut -d, -f1 tokens.csv)"}}]
END
}

make_credentials() {
  openssl req -x509 -newkey rsa:2048 -nodes -keyout tls.key -out tls.crt -subj /CN=test -days 2 \
    -addext "subjectAltName=IP:$subnet.1,IP:127.0.0.1" 2>/dev/null
  openssl genrsa -out accounts.key 2048 2>/dev/null
  echo "$(openssl rand -hex 16),admin,admin,system:masters" >tokens.csv
  write_kubeconfig kubeconfig "https://127.0.0.1:$api_port"
  write_kubeconfig inner.kubeconfig "https://$subnet.1:6443"
}

# The process that holds a pod's namespaces, as an image that no registry has to give.
make_pause_image() {
  mkdir pause
  tar --create --file pause/layer.tar --dereference --directory "$(dirname "$(command -v catatonit)")" catatonit
  cat >pause/config.json <<END
{"architecture": "$(dpkg --print-architecture)", "os": "linux", "config": {"Entrypoint": ["/catatonit", "-P"]},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum <pause/layer.tar | cut -d' ' -f1)"]}}
END
  echo '[{"Config": "config.json", "RepoTags": ["test.invalid/pause:1"], "Layers": ["layer.tar"]}]' >pause/manifest.json
  tar --create --file images/pause.tar --directory pause manifest.json config.json layer.tar
}

start_control_plane() {
  local inside=(nsenter "--net=/run/netns/$prefix-1")
  in_background etcd "${inside[@]}" etcd --data-dir etcd --unsafe-no-fsync
  in_background api "${inside[@]}" kube-apiserver --etcd-servers http://127.0.0.1:2379 \
    --advertise-address "$subnet.1" --bind-address "$subnet.1" --service-cluster-ip-range 10.96.0.0/24 \
    --tls-cert-file tls.crt --tls-private-key-file tls.key --token-auth-file tokens.csv --authorization-mode RBAC \
    --service-account-key-file accounts.key --service-account-signing-key-file accounts.key \
    --service-account-issuer "https://$subnet.1:6443" --kubelet-preferred-address-types InternalIP
  in_background door-inside "${inside[@]}" socat UNIX-LISTEN:api.sock,fork,backlog=128 "TCP:$subnet.1:6443,nodelay"
  in_background door socat "TCP-LISTEN:$api_port,bind=127.0.0.1,fork,reuseaddr,nodelay,backlog=128" UNIX:api.sock
  await "the API server" kubectl get --raw /readyz
  in_background controllers "${inside[@]}" kube-controller-manager --kubeconfig inner.kubeconfig --leader-elect=false \
    --service-account-private-key-file accounts.key --root-ca-file tls.crt --flex-volume-plugin-dir "$state/flex"
  in_background scheduler "${inside[@]}" kube-scheduler --kubeconfig inner.kubeconfig --leader-elect=false
}

mkdir -m 700 "$state" || { echo "A cluster is there already. Remove it: bash $scripts/down.sh" >&2; exit 1; }
mkdir "$state/images"
docker save "$image" --output "$state/images/agent.tar" &
saving=$!
cd "$state"
make_network
make_credentials
make_pause_image
start_control_plane
wait "$saving"
for n in "${nodes[@]}"; do
  bash "$scripts/node.sh" start "$n"
done
for n in "${nodes[@]}"; do
  await "node-$n" kubectl wait --for=condition=Ready "node/node-$n" --timeout=1s
done
rm images/*.tar
kubectl get nodes
