#!/usr/bin/env bash
# Submits a command with one task a GPU. Before its time limit, it saves and is requeued.
#   launch/slurm.sh [--dry-run] NODES GPUS_A_NODE [SBATCH_OPTION...] -- pretrain --config=...
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh"

[[ ${1-} =~ ^[1-9][0-9]*$ && ${2-} =~ ^[1-9][0-9]*$ ]] || usage
# --gpus-per-task would hide the GPU that JAX picks by the task's number.
options=(--job-name=gazejax "--nodes=$1" "--ntasks-per-node=$2" "--gpus-per-node=$2"
    --cpus-per-task=8 --signal=TERM@120 --requeue --open-mode=append)
shift 2
while [[ $# -gt 0 && $1 != -- ]]; do
    options+=("$1")
    shift
done
[[ $# -ge 2 ]] || usage
shift
run sbatch "${options[@]}" "$(dirname "$0")/slurm_job.sh" "$@"
