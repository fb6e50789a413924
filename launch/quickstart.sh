#!/usr/bin/env bash
# Installs the package, audits a plain model, finds its shortcut, removes it, and audits again. It downloads no data.
set -euo pipefail
cd "$(dirname "$0")/.."
. launch/setup.sh
set_up ""

out=runs/quickstart
python examples/scanned_digits.py $out/data
study=(--table="$out/data/digits.csv" --label=odd)
pictures=--inputs=$out/data/pictures.npy

printf '\n1/4  Train a plain model to tell odd handwritten digits from even ones.\n'
cibp train "${study[@]}" $pictures --folds=3 --method=linear --quiet --workdir=$out/1_plain

printf '\n2/4  Audit it. We name no confounder, so the audit looks in the pictures for what the model leans on.\n'
cibp audit "${study[@]}" $pictures --prediction=$out/1_plain/predictions.csv --workdir=$out/2_audit

printf '\n3/4  factor_0 is a band that our simulated old scanner leaves, mostly on odd digits. Remove that shortcut.\n'
# --candidates=heads skips the network that the default method would also try, which takes longer than all the rest.
cibp train "${study[@]}" $pictures --folds=3 --confounders=scanner --candidates=heads --quiet --workdir=$out/3_removal

printf '\n4/4  Audit again.\n'
cibp audit "${study[@]}" --confounders=scanner --prediction=$out/3_removal/predictions.csv --workdir=$out/4_audit

printf '\nEach step has a report.html under %s. For your own data: source .venv/bin/activate, and read docs/tutorials/.\n' $out
