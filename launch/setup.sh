# Sourced by the other scripts, from the repository's root. `set_up EXTRAS` leaves .venv ready and active.
# Every step checks its own status, because a caller may be running without `set -e`.

set_up() {
  local extras="$1" version stamp uv
  version="$(cat .python-version)" || return
  stamp=".venv/installed-${extras:-base}-$(cat setup.cfg constraints.txt | cksum | cut -d' ' -f1)"
  if ! is_python "$version" .venv/bin/python || [ ! -e "$stamp" ]; then
    uv="$(find_uv)" || return
    make_venv "$uv" "$version" || return
    echo "Installing cibp_jax into .venv. This happens once."
    with_certificates "$uv" pip install --quiet --python .venv -c constraints.txt -e ".${extras:+[$extras]}" || return
    touch "$stamp" || return
  fi
  unset PYTHONDONTWRITEBYTECODE # Modules are compiled on first use, which is far quicker than compiling them all.
  # shellcheck disable=SC1091
  . .venv/bin/activate
}

# is_python VERSION PROGRAM
is_python() {
  [ "$("$2" -c 'import sys; print("%d.%d" % sys.version_info[:2])' 2>/dev/null)" = "$1" ]
}

# Left alone, uv trusts only its own certificates, and so fails behind a proxy that the system trusts.
with_certificates() {
  UV_SYSTEM_CERTS="${UV_SYSTEM_CERTS:-1}" "$@"
}

# make_venv UV VERSION
make_venv() {
  local wanted="$2"
  if is_python "$2" .venv/bin/python; then return; fi
  if [ -e .venv ]; then echo "Rebuilding .venv, which does not have Python $2."; fi
  if is_python "$2" "${PYTHON:-false}"; then wanted="$PYTHON"; fi
  # --seed adds pip, with which users install extras.
  with_certificates "$1" venv --quiet --clear --seed --python "$wanted" .venv && return
  echo "Could not make .venv with Python $2. If uv could not fetch it, install it and set PYTHON to its path." >&2
  return 1
}

# Prints the path of uv. If the machine has none, it is first put in .uv, and nothing outside the checkout changes.
find_uv() {
  local folder="$PWD/.uv"
  command -v uv && return
  if ! "$folder/bin/uv" --version >/dev/null 2>&1; then
    echo "Getting uv, which installs Python and the libraries." >&2
    mkdir -p "$folder" || return
    if ! fetch_uv "$folder" >"$folder/log" 2>&1; then
      echo "Could not get uv: see $folder/log. Install it (https://docs.astral.sh/uv/), and run this again." >&2
      return 1
    fi
  fi
  echo "$folder/bin/uv"
}

fetch_uv() (
  cd / # In the checkout, pyenv's python3 would refuse to start without the version in .python-version.
  export PIP_USER=0 PIP_REQUIRE_VIRTUALENV=0
  # --target works even where the system's packages are "externally managed".
  install=(-m pip install --upgrade --only-binary=uv --target="$1" uv)
  for python in ${PYTHON:+"$PYTHON"} python3 python; do
    if "$python" -m pip --version; then
      "$python" "${install[@]}"
    else
      "$python" -m venv --clear "$1/venv" && "$1/venv/bin/python" "${install[@]}"
    fi && "$1/bin/uv" --version && return
  done
  # Debian's bare Python has neither pip nor venv, which leaves uv's own installer.
  curl --fail --location --silent --show-error --max-time 60 --output "$1/install.sh" https://astral.sh/uv/install.sh &&
    UV_UNMANAGED_INSTALL="$1/bin" sh "$1/install.sh" && "$1/bin/uv" --version
)
