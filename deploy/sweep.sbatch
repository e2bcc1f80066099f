#!/bin/bash
# sbatch [--nodes=N] deploy/sweep.sbatch SPEC [OPTIONS OF cvl-sweep run]
# Submit it from the activated environment, on a file system that every node mounts.
#SBATCH --job-name=cvl-sweep
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --gpus-per-node=1
#SBATCH --mem=48G
#SBATCH --time=12:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@120

# Runs one Ray node in the foreground, at the address that Slurm has for this node.
start_ray_node() {
  exec ray start --block --disable-usage-stats --node-ip-address="$(get_node_address)" \
    --object-store-memory=200000000 --dashboard-agent-listen-port=0 \
    --min-worker-port=0 --max-worker-port=0 --temp-dir="$(mktemp -d /tmp/cvlXXXXXX)" "$@"
}

get_node_address() {
  local name
  name=$(scontrol show node "$SLURMD_NODENAME" | grep -oP 'NodeAddr=\K\S+')
  python -c 'import socket, sys; print(socket.gethostbyname(sys.argv[1]))' "$name"
}

# Starts a head that runs no trials, and one worker node on each node of the allocation.
start_ray_cluster() {
  local port address
  port=$(python -c 'import socket; print(socket.create_server(("", 0)).getsockname()[1])')
  address=$(get_node_address):$port
  # The token stays in the environment, where other users cannot read it.
  RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
  export RAY_AUTH_TOKEN RAY_AUTH_MODE=token
  start_ray_node --head --port="$port" --num-cpus=0 --num-gpus=0 --include-dashboard=false \
    >/dev/null &
  export RAY_ADDRESS=$address
  export -f start_ray_node get_node_address
  srun --cpus-per-task="$SLURM_CPUS_PER_TASK" bash -c 'start_ray_node "$@"' ray-node \
    --address="$address" --num-cpus="$SLURM_CPUS_PER_TASK" >/dev/null &
  timeout 300 python -c '
import sys, time, ray
ray.init(logging_level="error")
while len(ray.nodes()) <= int(sys.argv[1]):
    time.sleep(1)' "$SLURM_JOB_NUM_NODES" && return
  echo "The $SLURM_JOB_NUM_NODES nodes did not all join Ray at $address." >&2
  exit 1
}

stop_sweep() {
  [[ -z $sweep_pid ]] || { kill -TERM "$sweep_pid"; wait "$sweep_pid"; }
}

# Slurm requeues a preempted job by itself. Near its time limit, this job asks to be requeued.
# In both cases the same command runs again, and resumes the sweep.
sweep_pid=
trap 'stop_sweep; scontrol requeue "$SLURM_JOB_ID"; exit' USR1
trap 'stop_sweep; exit' TERM
trap 'jobs -pr | xargs -r kill; wait' EXIT

if ((SLURM_JOB_NUM_NODES > 1)); then
  start_ray_cluster
fi
cvl-sweep run "$@" &
sweep_pid=$!
wait $sweep_pid
