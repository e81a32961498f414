#!/usr/bin/env bash
# Opt-in, as root: trains under torchrun across two network namespaces joined by a veth pair, and
# cuts the link in the middle of an epoch. Needs iproute2, procps and the installed package.
set -euo pipefail

# In namespaces of its own, the two machines see no other network, and end with this script.
if [ "${1:-}" != inside ]; then
  exec unshare --net --mount --pid --fork --kill-child --mount-proc bash "$0" inside
fi
tests=$(cd "$(dirname "$0")" && pwd)
export PYTHONPATH=$tests${PYTHONPATH:+:$PYTHONPATH}
scratch=$(mktemp -d)
trap 'status=$?; [ $status = 0 ] || tail -n 30 "$scratch"/*/node?.log; rm -rf "$scratch"' EXIT
cd "$scratch"

mount -t tmpfs none /run # ip keeps the machines' names there. This mount is seen only here.
ip link add link0 type veth peer name link1
for node in 0 1; do
  ip netns add node$node
  ip link set link$node netns node$node
  ip -n node$node address add 10.0.0.$((node + 1))/24 dev link$node
  ip -n node$node link set lo up
  ip -n node$node link set link$node up
done

start() { # PROJECT: the documented command, on both machines
  for node in 0 1; do
    (cd "$1" && exec ip netns exec node$node env GLOO_SOCKET_IFNAME=link$node \
      timeout 900 torchrun --nnodes 2 --node-rank $node --master-addr 10.0.0.1 \
      -m pipeline_alex train >node$node.log 2>&1) &
    pids[node]=$!
  done
}

finish() { # PROJECT
  wait "${pids[0]}"
  wait "${pids[1]}"
  grep '2 workers under' "$1/node0.log"
}

outlast_a_slow_leader() { # PROJECT
  start "$1"
  until grep -sq '^pack: ' "$1/node0.log"; do
    kill -0 "${pids[0]}"
    sleep 0.05
  done
  leader=$(pgrep --parent "$(pgrep --parent "${pids[0]}")") # under timeout, and then torchrun
  kill -STOP "$leader"
  sleep 90
  kill -CONT "$leader"
  finish "$1"
}

cut_and_carry_on() { # PROJECT
  start "$1"
  # The leader logs every tenth step, and an epoch has 200.
  until grep -sq 'train: epoch 1:' "$1/node0.log" && tail -n 1 "$1/node0.log" | grep -q 'train: step'; do
    kill -0 "${pids[0]}"
    sleep 0.05
  done
  ip -n node1 link set link1 down
  SECONDS=0
  for node in 0 1; do
    if wait "${pids[node]}"; then
      echo "node $node ended as if all were well"
      exit 1
    fi
    grep '^error: .*carries on from the newest snapshot' "$1/node$node.log"
  done
  echo "Both had ended $SECONDS seconds after the cut."
  [ $SECONDS -lt 100 ]
  ip -n node1 link set link1 up
  start "$1"
  finish "$1"
  grep 'carrying on after epoch' "$1/node0.log"
}

python - <<'PYTHON'
from pathlib import Path
from support import build, hard_project

# No dropout or batch norm, and small steps, so that only rounding sets two workers apart from one.
train = {"optimizer": "sgd", "precision": "float32", "epochs": 3, "log_every": 10}
train |= {"batch_size": 8, "epoch_size": 1600}
for name in ("one", "ddp", "ddp-cut"):
    hard_project(Path(name), "match", train=train | {"model": "linear", "lr": 1e-4})
hard_project(Path("eamsgd"), "classify", train=train | {"strategy": "eamsgd", "tau": 2, "lr": 0.005})
build(Path("one"), "train")
PYTHON

outlast_a_slow_leader ddp
cut_and_carry_on ddp-cut
cut_and_carry_on eamsgd

python - <<'PYTHON'
from pathlib import Path
import torch
from support import assert_learnt, build, last_weights, same_weights

one, ddp, cut = (last_weights(Path(name)) for name in ("one", "ddp", "ddp-cut"))
torch.testing.assert_close(ddp, one, atol=1e-5, rtol=1e-4)
assert same_weights(cut, ddp)
assert build(Path("eamsgd")) == ["evaluate"]
assert_learnt(Path("eamsgd"))
PYTHON
echo "ddp equals one worker, eamsgd learns, and both carry on after a cut link."
