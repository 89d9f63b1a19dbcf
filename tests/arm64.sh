#!/usr/bin/env bash
# Cross-compiles for arm64 into build/arm64, and runs the tests of the kernels, the links and the
# executor under qemu-user. The system's own packages stay as they are: arm64's are only unpacked.
set -euo pipefail
cd "$(dirname "$0")/.."

deploy/install-deps.sh arm64
root=$PWD/build/arm64-root
if ! [[ $root/complete -nt tests/arm64.sh ]]; then
    mkdir -p "$root"/apt/{lists,archives}/partial
    : >"$root/apt/status"
    apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64
        -o Dir::State="$root/apt" -o Dir::State::status="$root/apt/status" -o Dir::Cache="$root/apt"
        -o APT::Sandbox::User="$(id -un)")
    "${apt[@]}" update || true
    # Only the libraries: the C library comes with the compiler.
    (cd "$root/apt/archives" && "${apt[@]}" download \
        lib{ssl,nghttp2,protobuf-c,event,jansson,sqlite3,utf8proc,cunit1}-dev zlib1g{,-dev} libcunit1 \
        '?and(?architecture(arm64),?name("^lib(ssl3|nghttp2-14|protobuf-c1|event-core-|jansson4|sqlite3-0|utf8proc|zstd1)[0-9t.-]*$"))')
    for package in "$root"/apt/archives/*.deb; do
        dpkg-deb -x "$package" "$root"
    done
    touch "$root/complete"
fi

libraries=$root/usr/lib/aarch64-linux-gnu:$root/lib/aarch64-linux-gnu
PKG_CONFIG_SYSROOT_DIR=$root PKG_CONFIG_LIBDIR=$root/usr/lib/aarch64-linux-gnu/pkgconfig \
    cmake -S . -B build/arm64 -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
    -DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc -DMUSTER_WERROR="${CI:-OFF}" \
    -DCMAKE_C_FLAGS="-isystem $root/usr/include -isystem $root/usr/include/aarch64-linux-gnu" \
    -DCMAKE_EXE_LINKER_FLAGS="-Wl,-rpath,$libraries" -DCMAKE_SHARED_LINKER_FLAGS="-Wl,-rpath,$libraries" \
    -DCMAKE_CROSSCOMPILING_EMULATOR='qemu-aarch64;-L;/usr/aarch64-linux-gnu' >/dev/null
cmake --build build/arm64 --parallel "$(nproc)" \
    --target musterd scripted_rank test_executor test_float_mode test_kernels test_links >/dev/null
cd build/arm64
ctest --output-on-failure --parallel "$(nproc)" --no-tests=error -R '^unit\.(executor|float_mode|kernels|links)$'
