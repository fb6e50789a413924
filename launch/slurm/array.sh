#!/usr/bin/env bash
# Submits one sweep as a job array, and then the job that merges it. The same command again finishes what is left.
#
#   launch/slurm/array.sh 8 /shared/runs/mri --gpus-per-node=1 --time=1:00:00 -- --flagfile=launch/flags/mri_lambda.flags
set -euo pipefail
here="$(dirname "$0")"

if ! [[ $# -ge 3 && $1 =~ ^[1-9][0-9]*$ && " ${*:3} " == *" -- "* ]]; then
  echo "Usage: $0 SLICES WORKDIR [sbatch options] -- [cibp train flags]" >&2
  exit 2
fi
export CIBP_SLICES="$1"
workdir="$2"
shift 2
submit=(sbatch --parsable)
while [ "$1" != -- ]; do
  submit+=("$1")
  shift
done
shift

array="$("${submit[@]}" --array="0-$((CIBP_SLICES - 1))" "$here/train.sbatch" "$@" --workdir="$workdir")"
array="${array%%;*}" # A federation adds the cluster's name.
# After any end, so that a failed slice gives a message, and not a job that waits for ever.
merge="$("${submit[@]}" --nodes=1 --ntasks=1 --dependency="afterany:$array" "$here/merge.sbatch" "$workdir")"
echo "Submitted array $array and merge ${merge%%;*}. The report will be $workdir/report.html"
