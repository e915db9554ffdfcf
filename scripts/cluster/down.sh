#!/usr/bin/env bash
# Removes the test cluster, however far it got.
set -uo pipefail
shopt -s nullglob
. "$(dirname "$0")/names.sh"

# The door is the one process outside the cluster's namespaces. Its pid may have passed to another.
door=$(cat "$state/door.pid" 2>/dev/null)
if [ -n "$door" ] && [ "$(readlink "/proc/$door/cwd")" = "$state" ]; then
  kill -KILL -- "-$door"
fi
for name in "${nodes[@]}" switch; do
  [ -e "/run/netns/$prefix-$name" ] || continue
  while pids=$(ip netns pids "$prefix-$name") && [ -n "$pids" ]; do
    kill -KILL $pids 2>/dev/null
    sleep 0.5
  done
  ip netns delete "$prefix-$name"
done
for root in $(cgroup_roots); do
  for group in "$root/$prefix"-*; do
    await "the removal of $group" find "$group" -depth -type d -exec rmdir {} +
  done
done
rm -rf --one-file-system "$state"
