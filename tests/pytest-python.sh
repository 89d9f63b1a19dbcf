#!/usr/bin/env bash
# Prints the path of the Python that runs pytest. That is the system's own, which sees the packages
# from apt. Ubuntu 22.04's grpcio 1.30.2 spins for ever when it opens a channel, so there it is a
# virtual environment that replaces only that package.
set -euo pipefail

python=/usr/bin/python3
if [[ $("$python" -c 'import grpc; print(grpc.__version__)') == 1.30.2 ]]; then
    version=1.51.1
    home=${XDG_CACHE_HOME:-$HOME/.cache}/muster/grpcio-$version
    if ! [[ -e $home/complete ]]; then
        "$python" -m venv --system-site-packages "$home" >&2
        "$home/bin/python" -m pip install --quiet "grpcio==$version" >&2
        touch "$home/complete"
    fi
    python=$home/bin/python
fi
echo "$python"
