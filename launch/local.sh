#!/usr/bin/env bash
# Runs a command as N processes of one job on this machine, over loopback.
#   launch/local.sh [--dry-run] N pretrain --config=... --workdir=W
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh"

[[ ${1-} =~ ^[1-9][0-9]*$ && $# -ge 2 ]] || usage
count=$1
shift
port=$(python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')

pids=()
for ((id = 0; id < count; id++)); do
    # Where there are GPUs, each process takes one.
    command=(env "JAX_LOCAL_DEVICE_IDS=$id" gazejax "$@"
        "--coordinator=127.0.0.1:$port" "--num_processes=$count" "--process_id=$id")
    if [[ $dry_run ]]; then quoted "${command[@]}"; continue; fi
    "${command[@]}" &
    pids+=($!)
done
[[ $dry_run ]] && exit

trap 'kill -TERM "${pids[@]}" 2>/dev/null || true' INT TERM
status=0
for pid in "${pids[@]}"; do
    # A signal cuts `wait` short, while the process is still saving.
    while kill -0 "$pid" 2>/dev/null; do wait "$pid" || true; done
    wait "$pid" || status=$((status ? status : $?))
done
exit "$status"
