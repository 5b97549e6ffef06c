#!/usr/bin/env bash
# Gradescope runs this once, as root. The rest of the zip is in /autograder/source.
set -euo pipefail
cd "$(dirname "$0")"
[ ! -d source ] || cd source
umask 022
root=$(dirname "$PWD")
version=$(cat python-version)
uv="$root/uv/bin/uv"
export UV_PYTHON_INSTALL_DIR="$root/python"  # uv's default is under /root, which `nobody` cannot read
export UV_NO_CACHE=1

# Succeed if the interpreter $1 is a final release that `nobody`, who runs student code, can start.
check_interpreter() {
  setpriv --reuid nobody --regid "$(id -g nobody)" --clear-groups \
    env "$1" -I -c 'import sys; sys.exit(sys.version_info.releaselevel != "final")'
}

# Print the first interpreter on PATH that passes check_interpreter, or `version` for uv to download it.
select_interpreter() {
  while read -r candidate; do
    if check_interpreter "$candidate" >/dev/null 2>&1; then
      echo "$candidate"
      return
    fi
  done < <(type -ap "python$version")
  echo "$version"
}

sh proxlab/install_uv.sh "$root/uv"
python=$(select_interpreter)
options=(--quiet --no-project --clear --python "$python")
[ "$python" != "$version" ] || options+=(--managed-python)
"$uv" venv "${options[@]}" "$root/venv"
if ! check_interpreter "$root/venv/bin/python"; then
  echo "$root/venv/bin/python is not a final release of Python $version that the user 'nobody' can run." >&2
  exit 1
fi

# Sandboxed code cannot write .pyc files.
"$uv" pip install --quiet --python "$root/venv/bin/python" --compile-bytecode \
  --requirement requirements.txt --constraint constraints.txt
"$root/venv/bin/python" -c 'import pyseccomp'  # fails now if the image has no libseccomp2
"$root/venv/bin/python" -c 'import matplotlib.pyplot'  # builds the font cache now, not for each submission
