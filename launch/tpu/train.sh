#!/usr/bin/env bash
# UNTESTED ON REAL TPUS. Copies this checkout's last commit to every host of a Cloud TPU, and trains there.
#
#   launch/tpu/train.sh TPU_NAME ZONE --flagfile=launch/flags/colored_mnist.flags --workdir=/mnt/shared/digits
#
# The TPU must exist. Its hosts fetch Python 3.14 if they lack it. On several hosts, the workdir and the data must be on a
# disk that all of them mount, such as Filestore. After a pre-emption, the same command resumes.
set -euo pipefail
cd "$(dirname "$0")/../.."

if [ $# -lt 3 ]; then
  echo "Usage: $0 TPU_NAME ZONE [cibp train flags]" >&2
  exit 2
fi
name="$1"
everywhere=(--zone="$2" --worker=all)
shift 2
echo "Warning: this script has not been tested on real TPUs." >&2

archive="$(mktemp)"
trap 'rm -f "$archive"' EXIT
git archive --format=tar --prefix=cibp_jax/ HEAD >"$archive"
gcloud compute tpus tpu-vm scp "$archive" "$name:cibp_jax.tar" "${everywhere[@]}"
# Installing is a step of its own, because the hosts wait only five minutes for each other once training starts.
gcloud compute tpus tpu-vm ssh "$name" "${everywhere[@]}" \
  --command="tar -xf cibp_jax.tar && cd cibp_jax && . launch/setup.sh && set_up tpu"
gcloud compute tpus tpu-vm ssh "$name" "${everywhere[@]}" \
  --command="cd cibp_jax && .venv/bin/cibp train --cluster=tpu $(printf '%q ' "$@")"
