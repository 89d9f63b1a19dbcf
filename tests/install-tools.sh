#!/usr/bin/env bash
# Puts the stock tools that the slow tests need in build/tools/bin, unless they are on the PATH.
set -euo pipefail
cd "$(dirname "$0")/.."
mkdir -p build/tools/bin
PATH=$PWD/build/tools/bin:$PATH

# Installing its package would start a Prometheus server, so the package is only unpacked.
if ! command -v promtool >/dev/null; then
    (cd build/tools && apt-get -qq download prometheus && dpkg-deb -x prometheus_*.deb prometheus)
    ln -sf ../prometheus/usr/bin/promtool build/tools/bin/
fi

if ! command -v grpcurl >/dev/null; then
    if ! conda=$(command -v micromamba || command -v mamba || command -v conda); then
        echo "The slow tests need grpcurl on the PATH, or micromamba or conda to install it." >&2
        exit 1
    fi
    "$conda" create --yes --quiet --prefix "$PWD/build/tools/grpcurl" --override-channels \
        --channel conda-forge grpcurl >/dev/null
    ln -sf ../grpcurl/bin/grpcurl build/tools/bin/
fi
