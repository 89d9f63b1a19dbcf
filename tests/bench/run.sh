#!/usr/bin/env bash
# Installs the peers and the wheel's OpenSSL, builds with optimisation, and prints the figures in
# docs/performance.md.
# Usage: run.sh [NAME [FLAG]...], where NAME is one of those below.
# OPENSSL=system measures the system's OpenSSL instead, and needs no conda.
# PYTHON names another interpreter, and so another PyTorch for startup.
set -euo pipefail
cd "$(dirname "$0")/../.."

names=(compare stripes sweep relay python nccl_plugin kernels recovery idle scale rate startup federated parameters)
(($# == 0)) || names=("$1")
deploy/install-deps.sh tests bench peers
cmake -S . -B build/bench -DCMAKE_BUILD_TYPE=Release -DMUSTER_BENCH_GLOO=ON >/dev/null
cmake --build build/bench --parallel "$(nproc)" --target all mpi-bench gloo-bench >/dev/null
if [[ ${OPENSSL:-} != system ]]; then
    deploy/conda-create.sh build/bench/openssl "$(grep ^openssl= deploy/wheel/libraries.txt)"
    # The environment's other libraries would replace the peers' own.
    mkdir -p build/bench/openssl/alone
    ln -sf ../lib/libssl.so.3 ../lib/libcrypto.so.3 build/bench/openssl/alone
    export LD_LIBRARY_PATH=$PWD/build/bench/openssl/alone
fi
grep -m 1 '^model name' /proc/cpuinfo || uname -m
/usr/bin/python3 -c 'import ssl; print(ssl.OPENSSL_VERSION)'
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
