#!/usr/bin/env bash
# Trains DIN across four network namespaces, cuts off a worker and then a server, heals each
# partition, and compares the scores with an undisturbed run's. It needs root and iproute2.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
bin=${XDL_BIN:-$root/target/release}
if [ "${1:-}" != inside ]; then
  exec unshare --net --mount --pid --fork --mount-proc "$0" inside
fi
mount -t tmpfs none /run
cd "$(mktemp -d -p /run)"

ip link add bridge0 up type bridge
for host in 1 2 3 4; do
  ip netns add "host$host"
  ip link add "link$host" master bridge0 up type veth peer name eth0 netns "host$host"
  ip -n "host$host" address add "10.99.0.$host/24" dev eth0
  ip -n "host$host" link set eth0 up
  ip -n "host$host" link set lo up
done

export XDL_TOKEN=$RANDOM$RANDOM
train=("$bin/xdl-train" --model "$root/models/din.toml" --workers 2 --set train.epochs=6
  --set train.lease_seconds=1 --set train.log_every_steps=1)
roles=("" "server --task-index 0" "server --task-index 1" "worker --task-index 0" "worker --task-index 1")
members=()
for host in 1 2 3 4; do
  # shellcheck disable=SC2086
  ip netns exec "host$host" timeout 300 "${train[@]}" --output run --ps-hosts 10.99.0.1:7000,10.99.0.2:7000 \
    --job-name ${roles[host]} 2>>log &
  members+=($!)
done

# wait_for FILE TEXT
wait_for() { timeout 120 sh -c 'until grep -qs "$1" "$0"; do sleep 0.02; done' "$1" "$2"; }
wait_for run/metrics.jsonl '"step":50,'
ip link set link3 nomaster
wait_for log 'worker 0 is lost'
wait_for run/metrics.jsonl '"step":150,'
ip link set link3 master bridge0
wait_for log 'worker 0 is back'
ip link set link2 nomaster
wait_for log 'waiting for server 1'
ip link set link2 master bridge0
for member in "${members[@]}"; do wait "$member"; done
grep -v ' step [0-9]' log

"${train[@]}" --output calm 2>/dev/null
for run in run calm; do
  "$bin/xdl" predict --checkpoint $run --data "$root/datasets/movielens/test.parquet" --output $run.parquet
done
cmp run.parquet calm.parquet && echo "the scores are an undisturbed run's"
