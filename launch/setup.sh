# Sourced by the other scripts, from the repository's root. `set_up EXTRAS` leaves .venv ready and active.

set_up() {
  local extras="$1" python candidate stamp
  if [ ! -x .venv/bin/python ]; then
    for candidate in "${PYTHON:-python3}" python3.12 python3.11 python3.13 python; do
      if "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
        python="$candidate"
        break
      fi
    done
    if [ -z "${python:-}" ]; then
      echo "cibp_jax needs Python 3.11 or later. Install it, or set PYTHON to its path." >&2
      return 1
    fi
    if ! "$python" -m venv .venv; then
      rm -rf .venv
      return 1
    fi
  fi
  # shellcheck disable=SC1091
  . .venv/bin/activate
  unset PYTHONDONTWRITEBYTECODE # Modules are compiled on first use, which is far quicker than pip compiling them all.
  stamp=".venv/installed-${extras:-base}-$(cat setup.cfg constraints.txt | cksum | cut -d' ' -f1)"
  if [ ! -e "$stamp" ]; then
    echo "Installing cibp_jax into .venv. This happens once."
    python -m pip install --quiet --no-compile --disable-pip-version-check -c constraints.txt -e ".${extras:+[$extras]}"
    touch "$stamp"
  fi
}
