#!/usr/bin/env bash
# Installs what is missing, builds, and runs the tests.
#   --all       also the slow tests, all the others again under each sanitizer, and some fuzzing
#   --sanitize  only the quick ones, under AddressSanitizer and UndefinedBehaviorSanitizer
set -euo pipefail
cd "$(dirname "$0")/.."

# run_e2e BUILD MARKS [OPTION]... The system's own Python is the one that sees its packages.
run_e2e() {
    TEST_BUILD=$1 PYTHONDONTWRITEBYTECODE=1 /usr/bin/python3 -m pytest -q tests/e2e -m "${@:2}"
}

# check NAME BUILD_TYPE SANITIZERS PYTEST_MARKS
check() {
    local build=build/$1 skipped=none
    [[ $3 != thread ]] || skipped=single_threaded
    echo "== $build"
    cmake -S . -B "$build" -DCMAKE_BUILD_TYPE="$2" -DMUSTER_SANITIZE="$3" \
        -DMUSTER_WERROR="${CI:-OFF}" >/dev/null
    cmake --build "$build" --parallel "$(nproc)" >/dev/null
    (cd "$build" && ctest --output-on-failure --parallel "$(nproc)" --no-tests=error -LE "$skipped")
    run_e2e "$build" "$4" --numprocesses "$at_once"
}

mode=${1:-}
if (($# > 1)) || ! [[ $mode =~ ^(|--all|--sanitize)$ ]]; then
    echo "usage: $0 [--all | --sanitize]" >&2
    exit 2
fi
deploy/install-deps.sh tests

# The quick tests mostly wait. They run side by side where each may have a loopback of its own.
at_once=0
if unshare --net true 2>/dev/null; then
    at_once=$(($(nproc) < 8 ? $(nproc) + 1 : 8))
fi

case $mode in
--all)
    deploy/install-deps.sh packages roots
    tests/install-tools.sh
    PATH=$PWD/build/tools/bin:$PATH
    check test Release "" "not slow"
    run_e2e build/test slow
    check sanitize RelWithDebInfo address,undefined "not slow"
    check threads RelWithDebInfo thread "not slow"
    tests/fuzz/run.sh 20
    ;;
--sanitize) check sanitize RelWithDebInfo address,undefined "not slow and not lengthy" ;;
*) check test Release "" "not slow" ;;
esac
