#!/usr/bin/env bash
# Installs the peers, builds with optimisation, and prints the figures in docs/performance.md.
# Usage: run.sh [NAME [FLAG]...], where NAME is one of those below.
# PYTHON names another interpreter, and so another PyTorch for startup.
set -euo pipefail
cd "$(dirname "$0")/../.."

names=(compare stripes sweep relay python kernels recovery idle scale rate startup federated parameters)
(($# == 0)) || names=("$1")
deploy/install-deps.sh tests bench peers
cmake -S . -B build/bench -DCMAKE_BUILD_TYPE=Release -DMUSTER_BENCH_GLOO=ON >/dev/null
cmake --build build/bench --parallel "$(nproc)" --target all mpi-bench gloo-bench >/dev/null
for name in "${names[@]}"; do
    if [[ $name == kernels ]]; then
        build/bench/bin/kernels
    elif [[ $name == federated ]]; then
        flower=build/bench/flower
        [[ -x $flower/bin/pip ]] || /usr/bin/python3 -m venv "$flower"
        "$flower/bin/pip" install --quiet flwr==1.42.0
        PYTHONPATH=build/bench/python "$flower/bin/python" -B tests/bench/federated_servers.py \
            build/bench "${@:2}"
    else
        PYTHONPATH=tests/support:build/bench/python "${PYTHON:-/usr/bin/python3}" -B \
            "tests/bench/$name.py" build/bench "${@:2}"
    fi
done
