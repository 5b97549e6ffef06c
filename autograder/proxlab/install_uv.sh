#!/bin/sh
# Usage: install_uv.sh DIRECTORY
# Provide DIRECTORY/bin/uv: a link to the uv on PATH, or else a new copy. The Makefile and Gradescope's setup.sh use it.
set -eu
mkdir -p "$1/bin"
directory=$(cd "$1" && pwd)
cd /  # In a checkout, pyenv would resolve python3 through .python-version, to a version that may not be installed.

if existing=$(command -v uv); then
  [ "$existing" = "$directory/bin/uv" ] || ln -sf "$existing" "$directory/bin/uv"
elif python3 -m pip --version >/dev/null 2>&1; then
  python3 -m pip install --quiet --upgrade --only-binary :all: --target "$directory" uv
elif python3 -m venv "$directory" >/dev/null 2>&1; then
  "$directory/bin/python" -m pip install --quiet --only-binary :all: uv
else
  curl --fail --silent --show-error --location https://astral.sh/uv/install.sh | UV_UNMANAGED_INSTALL="$directory/bin" sh
fi
"$directory/bin/uv" --version
