#!/usr/bin/env bash
# Installs what is missing, builds, and runs the tests.
#   --all       also the slow tests, all the others again under each sanitizer, and some fuzzing
#   --gpu       the cases of GPU memory on a real device instead of the stand-ins, and their benchmark
#   --sanitize  only the quick ones, under AddressSanitizer and UndefinedBehaviorSanitizer
set -euo pipefail
cd "$(dirname "$0")/.."

# run_e2e BUILD MARKS [OPTION]...
run_e2e() {
    TEST_BUILD=$1 PYTHONDONTWRITEBYTECODE=1 "$python" -m pytest -q tests/e2e -m "${@:2}"
}

# compile NAME BUILD_TYPE SANITIZERS
compile() {
    echo "== build/$1"
    cmake -S . -B "build/$1" -DCMAKE_BUILD_TYPE="$2" -DMUSTER_SANITIZE="$3" \
        -DMUSTER_WERROR="${CI:-OFF}" >/dev/null
    cmake --build "build/$1" --parallel "$(nproc)" >/dev/null
}

# check NAME BUILD_TYPE SANITIZERS PYTEST_MARKS
check() {
    local build=build/$1 skipped=none
    [[ $3 != thread ]] || skipped=single_threaded
    compile "${@:1:3}"
    (cd "$build" && ctest --output-on-failure --parallel "$(nproc)" --no-tests=error -LE "$skipped")
    run_e2e "$build" "$4" --numprocesses "$at_once"
}

# The slow tests need the host's network, so they cannot be spread as the quick ones are. Two halves
# of about equal length run side by side instead, and the second one's report comes last.
run_slow() {
    local first=(tests/e2e/{collectives,parameters,python}) status=0
    TEST_BUILD=build/test PYTHONDONTWRITEBYTECODE=1 "$python" -m pytest -q tests/e2e -m slow \
        "${first[@]/#/--ignore=}" >build/test/slow.log 2>&1 &
    trap 'kill $!' EXIT
    TEST_BUILD=build/test PYTHONDONTWRITEBYTECODE=1 "$python" -m pytest -q "${first[@]}" -m slow ||
        status=$?
    wait $! || status=$?
    trap - EXIT
    cat build/test/slow.log
    return $status
}

mode=${1:-}
if (($# > 1)) || ! [[ $mode =~ ^(|--all|--gpu|--sanitize)$ ]]; then
    echo "usage: $0 [--all | --gpu | --sanitize]" >&2
    exit 2
fi
deploy/install-deps.sh tests
python=$(tests/pytest-python.sh)

# The quick tests mostly wait. They run side by side where each may have a loopback of its own.
at_once=0
if unshare --net true 2>/dev/null; then
    at_once=$(($(nproc) < 8 ? $(nproc) + 1 : 8))
fi

# Tests that run side by side have no network to install it from.
[[ $mode == --sanitize ]] || tests/torch-python.sh >/dev/null

case $mode in
--all)
    deploy/install-deps.sh packages roots
    tests/install-tools.sh
    PATH=$PWD/build/tools/bin:$PATH
    check test Release "" "not slow"
    tests/torch-python.sh frameworks >/dev/null
    tests/torch-python.sh oldest >/dev/null
    run_slow
    check sanitize RelWithDebInfo address,undefined "not slow"
    check threads RelWithDebInfo thread "not slow"
    tests/fuzz/run.sh 20
    ;;
--gpu)
    compile test Release ""
    build/test/bin/muster bench --device 0 --sizes 4 --time 1ms >/dev/null
    TEST_GPU=1 run_e2e build/test "" -k gpu
    PYTHONPATH=tests/support /usr/bin/python3 -B tests/bench/gpu.py build/test
    ;;
--sanitize) check sanitize RelWithDebInfo address,undefined "not slow and not lengthy" ;;
*) check test Release "" "not slow" ;;
esac
