#!/usr/bin/env bash
# Installs the package, finds a confounder that nobody labelled, and removes one that somebody did.
set -euo pipefail
cd "$(dirname "$0")/.."
. launch/setup.sh
set_up ""

echo "1/2  Discovery: handwritten digits in four colours. The model is never told about colour."
cibp train --dataset=colored_digits --seeds=2 --workdir=runs/quickstart/digits

echo
echo "2/2  Removal: a confounder agrees with the label in training, and is reversed in test_reversed."
cibp train --dataset=blobs --method=plain,cfnet --seeds=2 --workdir=runs/quickstart/blobs

echo
echo "Open the two reports in a browser. For your own data: source .venv/bin/activate, and read docs/data.md."
