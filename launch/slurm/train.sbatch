#!/usr/bin/env bash
# One training job on any number of nodes, with one task for each GPU. Arguments go to `cibp train`.
#
#   sbatch --nodes=2 --ntasks-per-node=4 --gpus-per-node=4 --time=4:00:00 launch/slurm/train.sbatch \
#     --flagfile=launch/flags/colored_mnist.flags --workdir=/shared/runs/digits
#
# Submit it with .venv active. The nodes must see it and its Python 3.14, so both belong on a shared disk.
# The job saves and requeues itself two minutes before its time runs out.
#SBATCH --job-name=cibp
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=USR1@120
set -uo pipefail

job="$SLURM_JOB_ID"
if [ -n "${SLURM_ARRAY_TASK_ID:-}" ]; then
  job="${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID" # The bare number of the last task names the whole array.
  set -- "$@" "--slice=$SLURM_ARRAY_TASK_ID/${CIBP_SLICES:-$SLURM_ARRAY_TASK_COUNT}"
fi

srun ${SLURM_CPUS_PER_TASK:+"--cpus-per-task=$SLURM_CPUS_PER_TASK"} cibp train "$@"
status=$?

# Slurm itself requeues a job that it pre-empts, but not one that is short of time.
if [ "$status" = $((128 + $(kill -l USR1))) ] && [ "${SLURM_RESTART_COUNT:-0}" -lt "${CIBP_MAX_REQUEUES:-20}" ]; then
  echo "Requeueing job $job."
  scontrol requeue "$job"
fi
exit "$status"
