#!/usr/bin/env bash
# The job that slurm.sh submits.
# In Slurm 22.05 to 23.02, srun does not inherit this from sbatch.
srun "--cpus-per-task=${SLURM_CPUS_PER_TASK:-8}" gazejax "$@" --distributed
status=$?
# 143 follows the time limit's SIGTERM. scancel ends this shell too, so it is not undone here.
if [[ $status == 143 ]]; then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
