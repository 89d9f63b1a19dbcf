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

# from_conda PACKAGE PROGRAM...: if one is missing, all come from the package, so that they match.
from_conda() {
    local package=$1 conda program
    shift
    ! type -P "$@" >/dev/null || return 0
    if ! conda=$(command -v micromamba || command -v mamba || command -v conda); then
        echo "The slow tests need $* on the PATH, or micromamba or conda to install that." >&2
        exit 1
    fi
    "$conda" create --yes --quiet --prefix "$PWD/build/tools/$package" --override-channels \
        --channel conda-forge "$package" >/dev/null
    for program in "$@"; do
        ln -sf "../$package/bin/$program" build/tools/bin/
    done
}

from_conda grpcurl grpcurl
from_conda etcd etcd
from_conda kubernetes kube-apiserver kube-controller-manager kubectl
from_conda kubernetes-helm helm
