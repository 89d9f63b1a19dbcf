#!/usr/bin/env bash
# Prints the path of a Python that has PyTorch, which it first installs if need be. That takes about
# 6 GB, so it is kept outside the checkout. TORCH_VERSION picks another release.
set -euo pipefail

version=${TORCH_VERSION:-2.16.0}
home=${XDG_CACHE_HOME:-$HOME/.cache}/muster/torch-$version
if ! [[ -e $home/complete ]]; then
    /usr/bin/python3 -m venv "$home" >&2
    "$home/bin/python" -m pip install --quiet "torch==$version" numpy build >&2
    touch "$home/complete"
fi
echo "$home/bin/python"
