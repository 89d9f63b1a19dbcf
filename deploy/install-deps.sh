#!/usr/bin/env bash
# Installs the Debian or Ubuntu packages that are missing, and nothing else.
# Usage: install-deps.sh [SET]..., with the sets below.
# The build's packages are always included.
set -euo pipefail

packages=(gcc libc6-dev make cmake pkg-config libssl-dev libnghttp2-dev libprotobuf-c-dev
    protobuf-c-compiler libevent-dev libjansson-dev libsqlite3-dev libutf8proc-dev zlib1g-dev
    libcunit1-dev)
for set in "$@"; do
    case $set in
    example) packages+=(dataset-fashion-mnist) ;;
    python) packages+=(python3-dev python3-venv) ;;
    packages) packages+=(dpkg-dev file) ;;
    tests) packages+=(dataset-fashion-mnist curl jq openssl procps iproute2 nftables g++ systemd
        protobuf-compiler python3 python3-{pytest,grpcio,protobuf,h2,cryptography,yaml}
        python3-{dev,numpy,venv,pytest-xdist} git strace) ;;
    roots) packages+=(debootstrap buildah) ;;
    fuzz)
        packages+=(clang)
        # In Ubuntu 22.04, the sanitizers' runtime comes with clang.
        grep -qsx UBUNTU_CODENAME=jammy /etc/os-release || packages+=(libclang-rt-dev)
        ;;
    lint) packages+=(git clang-format clang-tidy shellcheck python3-venv libc6-dev-{arm64,amd64}-cross) ;;
    arm64) packages+=(gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user) ;;
    bench) packages+=(openmpi-bin libopenmpi-dev) ;;
    peers) packages+=(nghttp2-client nghttp2-server python3-torch libgloo-dev gnuplot-nox) ;;
    *)
        echo "usage: $0 [example|python|packages|tests|roots|fuzz|lint|arm64|bench|peers]..." >&2
        exit 2
        ;;
    esac
done

if ! command -v dpkg-query >/dev/null; then
    echo "This is not Debian or Ubuntu. Going on; the build needs your system's equivalents of:" >&2
    echo "  ${packages[*]}" >&2
    exit 0
fi

missing=()
for package in "${packages[@]}"; do
    # pkgconf provides the pkg-config command too.
    if [[ $(dpkg-query -W -f '${db:Status-Status} ' "$package" 2>/dev/null) != installed* ]] &&
        ! [[ $package == pkg-config && -x $(command -v pkg-config) ]]; then
        missing+=("$package")
    fi
done
((${#missing[@]} > 0)) || exit 0

as_root=(env DEBIAN_FRONTEND=noninteractive)
if [[ $(id -u) != 0 ]]; then
    # Without a terminal, sudo must not wait for a password.
    if [[ -t 0 ]]; then as_root=(sudo "${as_root[@]}"); else as_root=(sudo -n "${as_root[@]}"); fi
fi
apt=("${as_root[@]}" apt-get -qq -o DPkg::Lock::Timeout=300)

echo "Installing ${missing[*]}"
# One broken source fails the update, though the others may have all that we need.
"${apt[@]}" update || true
if ! "${apt[@]}" install -y --no-install-recommends "${missing[@]}" >/dev/null; then
    echo "Could not install the missing packages. Run this as root, then try again:" >&2
    echo "  apt-get update && apt-get install ${missing[*]}" >&2
    exit 1
fi
