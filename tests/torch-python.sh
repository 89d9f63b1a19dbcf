#!/usr/bin/env bash
# Prints the path of a Python that has PyTorch, which it first installs if need be. Each release
# takes about 6 GB, so it is kept outside the checkout.
# Usage: torch-python.sh [newest | oldest | frameworks]
#   newest      the default; TORCH_VERSION picks another release
#   oldest      the oldest release that Muster supports
#   frameworks  the newest, with Transformers, Accelerate, Lightning and what PyTorch's tests need
set -euo pipefail

newest=2.16.0
# Later releases are not made for the Python of Ubuntu 22.04.
[[ $(/usr/bin/python3 --version) != "Python 3.10."* ]] || newest=2.14.1
version=${TORCH_VERSION:-$newest}
[[ ${1:-} != oldest ]] || version=2.11.0
home=${XDG_CACHE_HOME:-$HOME/.cache}/muster/torch-$version
if ! [[ -e $home/complete ]]; then
    /usr/bin/python3 -m venv "$home" >&2
    "$home/bin/python" -m pip install --quiet "torch==$version" numpy build >&2
    touch "$home/complete"
fi
if [[ ${1:-} == frameworks && ! -e $home/has-frameworks ]]; then
    "$home/bin/python" -m pip install --quiet "torch==$version" transformers==5.27.1 \
        accelerate==1.16.0 lightning==2.6.6 expecttest hypothesis pytest >&2
    touch "$home/has-frameworks"
fi
echo "$home/bin/python"
