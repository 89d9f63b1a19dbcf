#!/usr/bin/env bash
# Installs the peers, builds with optimisation, and prints the figures in docs/performance.md.
# Usage: run.sh [NAME [FLAG]...], where NAME is one of those below.
# PYTHON names another interpreter, and so another PyTorch for startup.
set -euo pipefail
cd "$(dirname "$0")/../.."

names=(compare sweep relay python kernels recovery idle scale rate startup)
(($# == 0)) || names=("$1")
deploy/install-deps.sh tests bench peers
cmake -S . -B build/bench -DCMAKE_BUILD_TYPE=Release -DMUSTER_BENCH_GLOO=ON >/dev/null
cmake --build build/bench --parallel "$(nproc)" --target all mpi-bench gloo-bench >/dev/null
for name in "${names[@]}"; do
    if [[ $name == kernels ]]; then
        build/bench/bin/kernels
    else
        PYTHONPATH=tests/support "${PYTHON:-/usr/bin/python3}" -B "tests/bench/$name.py" build/bench "${@:2}"
    fi
done
