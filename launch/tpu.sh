#!/usr/bin/env bash
# Manages a spot TPU pod, v6e or older. Set TPU_NAME and ZONE, and TPU_TYPE and TPU_RUNTIME for
# another than a v5litepod-16. SPOT=0 asks for one that is not preempted.
#   launch/tpu.sh [--dry-run] create | install | logs | delete
#   launch/tpu.sh [--dry-run] run pretrain --config=... --workdir=gs://... --data_dir=gs://...
#   launch/tpu.sh [--dry-run] keep pretrain ...     the same, on a new pod after each preemption
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh"

[[ ${TPU_NAME-} && ${ZONE-} && $# -ge 1 ]] || usage
root=$(cd "$(dirname "$0")/.." && pwd)
pause=${POLL_SECONDS:-60}

resource() { run gcloud compute tpus queued-resources "$1" "$TPU_NAME" "--zone=$ZONE" "${@:2}"; }
state() { resource describe '--format=value(state.state)'; }
on_workers() { run gcloud compute tpus tpu-vm ssh "$TPU_NAME" "--zone=$ZONE" --worker=all "--command=$1"; }

create() {
    local options=("--node-id=$TPU_NAME" "--accelerator-type=${TPU_TYPE:-v5litepod-16}"
        "--runtime-version=${TPU_RUNTIME:-v2-alpha-tpuv5-lite}")
    [[ ${SPOT-} == 0 ]] || options+=(--spot)
    resource create "${options[@]}"
    [[ $dry_run ]] && return
    local now
    while now=$(state); [[ $now != ACTIVE ]]; do
        [[ $now != FAILED && $now != SUSPENDED ]] || { echo "$TPU_NAME is $now." >&2; exit 1; }
        sleep "$pause"
    done
}

install() {
    on_workers 'rm -rf gazejax-source && mkdir gazejax-source'
    run gcloud compute tpus tpu-vm scp --recurse \
        "$root"/{gazejax,configs,pyproject.toml,README.md,LICENSE} "$TPU_NAME:gazejax-source" \
        "--zone=$ZONE" --worker=all
    # The pod's own Python is too old for JAX.
    on_workers 'python3 -m pip install --user uv &&
        python3 -m uv venv --clear --python=3.12 gazejax-env &&
        python3 -m uv pip install --python=gazejax-env "./gazejax-source[tpu,gcs]"'
}

start() {
    on_workers "set -o pipefail; $(quoted gazejax-env/bin/gazejax "$@" --distributed) 2>&1 | tee -a gazejax.log"
}

keep() {
    local failures=0 now
    until start "$@"; do
        sleep "$pause"
        now=$(state)
        if [[ $now != ACTIVE ]]; then
            resource delete --force --quiet
            create
            install
            failures=0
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
    delete) resource delete --force --quiet ;;
    *) usage ;;
esac
