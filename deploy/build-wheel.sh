#!/usr/bin/env bash
# Builds one manylinux wheel for all supported Pythons, which needs no system library but glibc.
# It installs its compiler and libraries into build/wheel, with micromamba, mamba or conda.
# Usage: build-wheel.sh [DIRECTORY]. The wheel goes to build/wheels unless another is given.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
build=$root/build/wheel
tools=$build/tools
# conda's compiler cannot link if its own path has a space.
if [[ $tools == *" "* ]]; then
    tools=${XDG_CACHE_HOME:-$HOME/.cache}/muster/wheel-tools-$(cksum <<<"$root" | tr -d ' ')
fi
output=${1:-$root/build/wheels}

pythons=(3.10 3.11 3.12 3.13 3.14 3.15)
glibc=2.28

if (($# > 1)) || [[ $output == -* ]]; then
    echo "usage: $0 [DIRECTORY]" >&2
    exit 2
fi
machine=$(uname -m)
mkdir -p "$output" "$build"

install_tools() {
    local libraries python platform=linux-${machine#x86_}
    mapfile -t libraries < <(grep -v '^#' "$root/deploy/wheel/libraries.txt")
    "$root/deploy/conda-create.sh" "$tools" "${libraries[@]}" "sysroot_$platform=$glibc" \
        "gcc_impl_$platform=12.4" binutils cmake ninja pkg-config zlib python=3.13 pip
    "$tools/bin/python" -m pip install --quiet scikit-build-core==1.2.1 auditwheel==6.8.2 \
        patchelf==0.19.3.0 wheel==0.48.0
    # Only their headers are used.
    for python in "${pythons[@]}"; do
        "$root/deploy/conda-create.sh" "$build/python$python" --no-deps "python=$python"
    done
}

build_wheel() {
    local python headers=() tags=()
    for python in "${pythons[@]}"; do
        headers+=("$build/python$python/include/python$python")
        tags+=("cp${python/./}")
    done
    # The caller's flags and libraries are for this machine, and the wheel is for any.
    unset CFLAGS CPPFLAGS LDFLAGS CMAKE_ARGS CPATH C_INCLUDE_PATH LIBRARY_PATH PKG_CONFIG_PATH
    export PATH=$tools/bin:$PATH CC=$machine-conda-linux-gnu-gcc
    export PKG_CONFIG_LIBDIR=$tools/lib/pkgconfig

    # CMake's cache holds what it found in the tools, so it lasts only as long as they do.
    pip wheel --verbose --no-deps --no-build-isolation --wheel-dir "$build/staging/linked" \
        --config-settings "build-dir=$tools/cmake-build" \
        --config-settings "cmake.define.MUSTER_WHEEL_PYTHONS=$(IFS=';' && echo "${headers[*]}")" \
        "$root/client/python"
    python "$root/deploy/wheel/bundle.py" "$build"/staging/linked/*.whl "$tools" \
        "manylinux_${glibc/./_}_$machine" "$build/staging"
    local IFS=.
    wheel tags --remove --python-tag "${tags[*]}" --abi-tag "${tags[*]}" "$build"/staging/*.whl

    # musterd loads every bundled library, and fails to start if it misses a symbol.
    wheel unpack --dest "$build/staging/unpacked" "$build"/staging/*.whl
    cd "$build"/staging/unpacked/*
    muster/bin/musterd --version
}

rm -rf "$build/staging"
trap 'tail -n 40 "$build/log" >&2; echo "The build failed. Its output is in $build/log" >&2' ERR
(
    install_tools
    build_wheel
) >"$build/log" 2>&1
trap - ERR

for wheel in "$build"/staging/*.whl; do
    mv "$wheel" "$output/"
    echo "$output/${wheel##*/}"
done
