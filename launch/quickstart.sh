#!/usr/bin/env bash
# Installs the package, audits a plain model, finds its shortcut, removes it, and audits again. It downloads no data.
set -euo pipefail
cd "$(dirname "$0")/.."
. launch/setup.sh
set_up ""

python examples/scanned_digits.py runs/quickstart/data
cd runs/quickstart

printf '\n1/4  Train a plain model to tell odd handwritten digits from even ones.\n'
cibp train --table=data/digits.csv --inputs=data/pictures.npy --label=odd --folds=3 --method=linear --quiet --workdir=1_plain

printf '\n2/4  Audit it. We name no confounder, so the audit looks in the pictures for what the model leans on.\n'
cibp audit --table=data/digits.csv --inputs=data/pictures.npy --label=odd --prediction=1_plain/predictions.csv --workdir=2_audit

printf '\n3/4  factor_0 is a band that our simulated old scanner leaves, mostly on odd digits. Remove that shortcut.\n'
# --candidates=heads skips the network that the default method would also try, which takes longer than all the rest.
cibp train --table=data/digits.csv --inputs=data/pictures.npy --label=odd --folds=3 --confounders=scanner --candidates=heads --quiet --workdir=3_removal

printf '\n4/4  Audit again.\n'
cibp audit --table=data/digits.csv --label=odd --confounders=scanner --prediction=3_removal/predictions.csv --workdir=4_audit

printf '\nEach step left a report.html under runs/quickstart/. Next: source .venv/bin/activate, and read docs/tutorials/.\n'
