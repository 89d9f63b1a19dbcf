#!/usr/bin/env bash
# Fuzzes each parser for SECONDS (default 600), under AddressSanitizer and UndefinedBehaviorSanitizer.
# Usage: run.sh [SECONDS [TARGET]...]. The corpus, and any input that fails, stay in build/fuzz.
set -euo pipefail
cd "$(dirname "$0")/../.."

seconds=${1:-600}
targets=("${@:2}")
((${#targets[@]} > 0)) ||
    targets=(federation_state grpc hello json peer plan policy safetensors settings)

deploy/install-deps.sh fuzz
cmake -S . -B build/fuzz -DCMAKE_C_COMPILER=clang -DCMAKE_BUILD_TYPE=None \
    -DCMAKE_C_FLAGS='-O1 -g1 -Wno-pass-failed' \
    -DMUSTER_SANITIZE=address,undefined,fuzzer-no-link >/dev/null
cmake --build build/fuzz --parallel "$(nproc)" --target fuzzers >/dev/null

fuzz() {
    local target=$1 seconds=$2 count=0 seed
    local corpus=build/fuzz/corpus/$target log=build/fuzz/$target.log
    mkdir -p "$corpus"
    while IFS= read -r seed; do
        count=$((count + 1))
        printf '%b' "$seed" >"$corpus/seed-$count"
    done <"tests/fuzz/seeds/$target.txt"
    if ! "build/fuzz/bin/fuzz_$target" -max_total_time="$seconds" -max_len=4096 -timeout=60 \
        -close_fd_mask=3 -artifact_prefix="build/fuzz/$target-" "$corpus" >"$log" 2>&1; then
        tail -n 60 "$log"
        return 1
    fi
    echo "fuzz $target: $(tail -n 1 "$log")"
}

# Run one fuzzer on each core.
export -f fuzz
printf '%s\n' "${targets[@]}" | xargs -P "$(nproc)" -I {} bash -euc "fuzz {} $seconds"
