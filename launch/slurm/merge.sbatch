#!/usr/bin/env bash
# Evaluates all the slices of a job array, and writes one report.
#
#   sbatch launch/slurm/merge.sbatch WORKDIR
#SBATCH --job-name=cibp-merge
#SBATCH --requeue
set -euo pipefail
exec cibp report --workdir="${1:?Give the workdir.}"
