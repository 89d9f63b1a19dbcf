#!/usr/bin/env bash
# Builds with optimisation, and prints the figures in docs/performance.md.
# Usage: run.sh [NAME [FLAG]...], where NAME is compare, recovery, idle, scale, rate or startup.
# PYTHON names another interpreter, and so another PyTorch for startup.
set -euo pipefail
cd "$(dirname "$0")/../.."

names=(compare recovery idle scale rate startup)
(($# == 0)) || names=("$1")
deploy/install-deps.sh tests bench peers
cmake -S . -B build/bench -DCMAKE_BUILD_TYPE=Release >/dev/null
cmake --build build/bench --parallel "$(nproc)" --target all mpi-bench >/dev/null
for name in "${names[@]}"; do
    "${PYTHON:-/usr/bin/python3}" -B "tests/bench/$name.py" build/bench "${@:2}"
done
