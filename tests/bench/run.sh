#!/usr/bin/env bash
# Builds with optimisation, and prints the figures in docs/performance.md.
# Arguments go to compare.py: --rounds N, --operation NAME.
set -euo pipefail
cd "$(dirname "$0")/../.."

deploy/install-deps.sh tests bench
cmake -S . -B build/bench -DCMAKE_BUILD_TYPE=Release >/dev/null
cmake --build build/bench --parallel "$(nproc)" --target muster_cli musterd mpi-bench puppet stepper >/dev/null
python3 tests/bench/compare.py build/bench "$@"
python3 tests/bench/idle.py build/bench
python3 tests/bench/recovery.py build/bench
