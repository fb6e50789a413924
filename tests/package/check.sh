#!/usr/bin/env bash
# Installs the last commit into clean environments outside the checkout, and trains there. It needs a package index.
#
#   tests/package/check.sh [SOURCE ...]
#
# SOURCE is wheel, sdist, git, or lowest: the wheel and its extras, with each direct dependency at its lower bound.
# Each environment also predicts from the workdirs that the earlier ones trained. If $CIBP_DATA_DIR has mnist, each trains
# cIBP-VAE on full coloured MNIST too.
set -euo pipefail
repository="$(cd "$(dirname "$0")/../.." && pwd)"
[ $# -gt 0 ] || set -- wheel sdist git lowest
cd "$repository"
. launch/setup.sh
uv="$(find_uv)"
version="$(cat .python-version)"
if [ -z "${SCRATCH:-}" ]; then # Set SCRATCH to a folder to keep the environments.
  SCRATCH="$(mktemp -d)"
  trap 'rm -rf "$SCRATCH"' EXIT
fi
mkdir -p "$SCRATCH/runs"
cd "$SCRATCH"
unset PYTHONPATH PYTHONDONTWRITEBYTECODE
export CIBP_CACHE_DIR="$PWD/cache"

fail() {
  echo "FAILED: $1" >&2
  cat output.txt >&2
  exit 1
}

# Runs a command that must succeed with no warning and no banner.
cleanly() {
  "$@" >output.txt 2>&1 || fail "$*"
  if grep -qE 'Warning|WARNING|Traceback|[Tt]ensor[Ff]low|^[IWE][0-9]{4} ' output.txt; then fail "noise from $*"; fi
}

rm -rf source dist
git clone --quiet "$repository" source
with_certificates "$uv" build --quiet --python "$version" --out-dir dist source # The wheel is built from the sdist.
wheel="$(echo dist/*.whl)"

for name in "$@"; do
  case "$name" in
    wheel) install=("$wheel") ;;
    sdist) install=(dist/*.tar.gz) ;;
    git) install=("cibp_jax @ git+file://$PWD/source") ;;
    lowest) install=(--resolution=lowest-direct --requirements=source/setup.cfg --extra=formats --extra=neuro "$wheel") ;;
    *) echo "Unknown source $name. Choose wheel, sdist, git or lowest." >&2 && exit 2 ;;
  esac
  rm -rf "$name" "runs/$name" "$CIBP_CACHE_DIR"
  with_certificates "$uv" venv --quiet --python "$version" "$name"
  with_certificates "$uv" pip install --quiet --python "$name" "${install[@]}"

  cleanly "$name/bin/cibp" train --dataset=colored_digits --steps=20 --workdir="runs/$name"
  [ -s "runs/$name/report.html" ] || fail "no report"
  cleanly "$name/bin/cibp" train --dataset=blobs --method=cfnet,deconfound --lam=1 --steps=5 --noreport \
    --data_option={train,val,test}_rows=64 --workdir="$name/removal"
  if [ -d "${CIBP_DATA_DIR:-/nonexistent}/mnist" ]; then
    cleanly "$name/bin/cibp" train --dataset=colored_mnist --data_dir="$CIBP_DATA_DIR" --method=cibp_vae --steps=20 \
      --noreport --workdir="$name/mnist"
  fi
  "$name/bin/python" -c 'import numpy; numpy.save("new.npy", numpy.arange(576).astype("uint8").reshape(3, 8, 8, 3))'
  for workdir in runs/*; do
    cleanly "$name/bin/cibp" predict --workdir="$workdir" --inputs=new.npy --output=new.csv
  done

  if [ "$name" != lowest ]; then
    "$name/bin/python" -c 'import zipfile; zipfile.ZipFile("book.xlsx", "w").writestr("xl/workbook.xml", "")'
    "$name/bin/cibp" audit --table=book.xlsx --confounders=age --workdir=audit >output.txt 2>&1 || true
    grep -q 'pip install' output.txt || fail "a missing extra does not name its command"
  fi
  echo "ok  $name, jax $("$name/bin/python" -c 'import importlib.metadata as m; print(m.version("jax"))')"
done
