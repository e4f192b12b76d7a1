#!/usr/bin/env bash
# Manages a spot TPU pod, v6e or older. Set TPU_NAME and ZONE, and TPU_TYPE and TPU_RUNTIME for
# another than a v5litepod-16. SPOT=0 asks for one that is not preempted.
#   launch/tpu.sh [--dry-run] create | install | logs | delete
#   launch/tpu.sh [--dry-run] run pretrain --config=... --workdir=gs://... --data_dir=gs://...
#   launch/tpu.sh [--dry-run] keep pretrain ...     the same, on a new pod after each preemption.
# However `keep` ends, it deletes the pod, unless KEEP_POD=1.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh"

[[ ${TPU_NAME-} && ${ZONE-} && $# -ge 1 ]] || usage
root=$(cd "$(dirname "$0")/.." && pwd)
pause=${POLL_SECONDS:-60}

resource() { run gcloud compute tpus queued-resources "$1" "$TPU_NAME" "--zone=$ZONE" "${@:2}"; }
state() { resource describe '--format=value(state.state)'; }
on_workers() {
    # Without a keep-alive, ssh waits for ever on a pod that has gone, and idle links are dropped.
    run gcloud compute tpus tpu-vm ssh "$TPU_NAME" "--zone=$ZONE" --worker=all \
        --ssh-flag=-oServerAliveInterval=30 --ssh-flag=-oServerAliveCountMax=6 "--command=$1"
}

# gcloud's calls fail now and then.
retry() {
    local try
    for try in 1 2 3 4 5; do
        "$@" && return
        ((try == 5)) || sleep "$pause"
    done
    return 1
}

# A pod that no longer exists has the state GONE.
state_or_gone() {
    local answer
    if answer=$(state 2>&1); then
        printf '%s\n' "${answer##*$'\n'}"
    elif [[ $answer == *NOT_FOUND* ]]; then
        echo GONE
    else
        echo "$answer" >&2
        return 1
    fi
}

delete() { resource delete --force --quiet || [[ $(state_or_gone) == GONE ]]; }

create() {
    local options=("--node-id=$TPU_NAME" "--accelerator-type=${TPU_TYPE:-v5litepod-16}"
        "--runtime-version=${TPU_RUNTIME:-v2-alpha-tpuv5-lite}")
    [[ ${SPOT-} == 0 ]] || options+=(--spot)
    resource create "${options[@]}" || return
    [[ $dry_run ]] && return
    local now
    while now=$(retry state_or_gone) || return; [[ $now != ACTIVE ]]; do
        [[ $now != @(FAILED|SUSPENDED|GONE) ]] || { echo "$TPU_NAME is $now." >&2; return 1; }
        sleep "$pause"
    done
}

install() {
    on_workers 'rm -rf gazejax-source && mkdir gazejax-source' || return
    run gcloud compute tpus tpu-vm scp --recurse \
        "$root"/{gazejax,configs,pyproject.toml,README.md,LICENSE} "$TPU_NAME:gazejax-source" \
        "--zone=$ZONE" --worker=all || return
    # The pod's own Python is too old for JAX.
    on_workers 'python3 -m pip install --user uv &&
        python3 -m uv venv --clear --python=3.12 gazejax-env &&
        python3 -m uv pip install --python=gazejax-env "./gazejax-source[tpu,gcs]"'
}

# A command outlives a dropped link, and the next start then waits for it to end.
start() {
    local command
    command=$(quoted flock gazejax.lock gazejax-env/bin/gazejax "$@" --distributed)
    on_workers "set -o pipefail; $command 2>&1 | tee -p -a gazejax.log"
}

renew() { retry delete && create && retry install; }

release() {
    [[ ${KEEP_POD-} == 1 ]] || retry delete ||
        echo "Could not delete $TPU_NAME, which still costs money. Run: launch/tpu.sh delete" >&2
}

keep() {
    local failures=0 dropped=0 status now
    trap release EXIT
    until start "$@"; do
        status=$?
        sleep "$pause"
        now=$(retry state_or_gone) || now=UNKNOWN
        if [[ $now != @(ACTIVE|UNKNOWN) ]]; then
            retry renew || { echo "Could not get a new pod." >&2; exit 1; }
            failures=0 dropped=0
        elif [[ $status == 255 || $now == UNKNOWN ]]; then # ssh's own status, not the command's.
            ((++dropped < 20)) || { echo "Lost the link to the pod 20 times." >&2; exit 1; }
        elif ((++failures == 3)); then
            echo "The command failed three times on a healthy pod." >&2
            exit 1
        fi
    done
}

case $1 in
    create | install) "$1" ;;
    run) start "${@:2}" ;;
    keep) keep "${@:2}" ;;
    # Process 0, which prints, may be on any worker.
    logs) on_workers 'tail -n 40 gazejax.log' ;;
    delete) retry delete ;;
    *) usage ;;
esac
