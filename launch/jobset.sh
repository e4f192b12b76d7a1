#!/usr/bin/env bash
# Runs a command on a TPU slice of a GKE cluster, as a JobSet that restarts after preemption.
# Set IMAGE (with gazejax[tpu,gcs] installed), ACCELERATOR, TOPOLOGY and HOSTS; NAME, CHIPS
# (a host) and SERVICE_ACCOUNT (the Kubernetes account that may use the bucket) are optional.
#   launch/jobset.sh [--dry-run] pretrain --config=... --workdir=gs://... --data_dir=gs://...
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh"

[[ ${IMAGE-} && ${ACCELERATOR-} && ${TOPOLOGY-} && ${HOSTS-} =~ ^[0-9]+$ && $# -ge 1 ]] || usage
# Kubernetes expands $(NAME) in a command, and reads $$ as $.
command=$(python3 -c 'import json, sys; print(json.dumps(sys.argv[1:]).replace("$", "$$"))' \
    gazejax "$@" --distributed)

# Quoted, so that YAML does not read a name such as 007 or no as a number or a truth value.
text() { python3 -c 'import json, sys; print(json.dumps(sys.argv[1]))' "$1"; }

manifest="apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  name: $(text "${NAME:-gazejax}")
  annotations:
    alpha.jobset.sigs.k8s.io/exclusive-topology: cloud.google.com/gke-nodepool
spec:
  failurePolicy:
    maxRestarts: 100
  replicatedJobs:
    - name: slice
      replicas: 1
      template:
        spec:
          parallelism: $HOSTS
          completions: $HOSTS
          backoffLimit: 0
          template:
            spec:
              serviceAccountName: $(text "${SERVICE_ACCOUNT:-default}")
              restartPolicy: Never
              terminationGracePeriodSeconds: 120
              nodeSelector:
                cloud.google.com/gke-tpu-accelerator: $(text "$ACCELERATOR")
                cloud.google.com/gke-tpu-topology: $(text "$TOPOLOGY")
              # The workers that decode images pass their batches through shared memory.
              volumes:
                - name: shared-memory
                  emptyDir:
                    medium: Memory
              containers:
                - name: gazejax
                  image: $(text "$IMAGE")
                  command: $command
                  volumeMounts:
                    - name: shared-memory
                      mountPath: /dev/shm
                  resources:
                    limits:
                      google.com/tpu: ${CHIPS:-4}"

if [[ $dry_run ]]; then
    printf "kubectl apply -f - <<'END'\n%s\nEND\n" "$manifest"
else
    kubectl apply -f - <<<"$manifest"
fi
