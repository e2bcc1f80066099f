#!/bin/sh
# install.sh DIRECTORY: creates a virtual environment for a cluster's nodes and servers.
# TORCH_INDEX, if set, is the package index from which torch is installed.
set -eu
source=$(cd "$(dirname "$0")/.." && pwd)
python3 -m venv "$1"
set -- "$1/bin/pip" install --quiet --no-cache-dir --constraint "$source/constraints.txt"
"$@" --no-deps ${TORCH_INDEX:+--index-url "$TORCH_INDEX"} torch
"$@" "$source[extract,cluster]"
