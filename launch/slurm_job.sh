#!/usr/bin/env bash
# The job that slurm.sh submits.
srun gazejax "$@" --distributed
status=$?
# 143 follows the time limit's SIGTERM. scancel ends this shell too, so it is not undone here.
if [[ $status == 143 ]]; then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
