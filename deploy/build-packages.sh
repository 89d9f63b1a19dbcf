#!/usr/bin/env bash
# Installs what is missing, and builds Debian packages for this system's release and architecture.
# Usage: build-packages.sh [DIRECTORY]. They go to build/packages unless another is given.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
build=$root/build/debian
output=${1:-$root/build/packages}

if (($# > 1)) || [[ $output == -* ]]; then
    echo "usage: $0 [DIRECTORY]" >&2
    exit 2
fi
if ! command -v dpkg >/dev/null; then
    echo "Debian packages must be built on Debian or Ubuntu, and this system has no dpkg." >&2
    exit 1
fi
"$root/deploy/install-deps.sh" packages
mkdir -p "$output"

# The packages' directories get their modes from this.
umask 022
mkdir -p "$build"
rm -rf "$build/staging"
if ! {
    cmake -S "$root" -B "$build" -DMUSTER_DEBIAN=ON -DBUILD_TESTING=OFF \
        -DCMAKE_INSTALL_PREFIX=/usr -DCMAKE_SKIP_INSTALL_RPATH=ON \
        -DCMAKE_INSTALL_LIBDIR="lib/$(dpkg-architecture --query DEB_HOST_MULTIARCH)" &&
        cmake --build "$build" --parallel "$(nproc)" &&
        cpack --config "$build/CPackConfig.cmake" -B "$build/staging"
} >"$build/log" 2>&1; then
    tail -n 40 "$build/log" >&2
    echo "The build failed. All of its output is in $build/log" >&2
    exit 1
fi

for package in "$build"/staging/*.deb; do
    mv "$package" "$output/"
    echo "$output/${package##*/}"
done
