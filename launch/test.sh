#!/usr/bin/env bash
# Installs the package with its development tools, and runs the tests. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
. launch/setup.sh
set_up dev

# The tests run side by side, one process for each core, so each keeps to one thread.
OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 exec python -m pytest -n auto --maxprocesses=8 --dist=loadfile "$@"
