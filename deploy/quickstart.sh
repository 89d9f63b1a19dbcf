#!/usr/bin/env bash
# Installs what is missing, builds Muster into build/prefix, and trains a classifier on 4 ranks.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
build=$root/build/quickstart
prefix=$root/build/prefix

"$root/deploy/install-deps.sh" example

echo "Building into $prefix"
mkdir -p "$build"
if ! {
    cmake -S "$root" -B "$build" -DBUILD_TESTING=OFF &&
        cmake --build "$build" --parallel "$(nproc)" &&
        cmake --install "$build" --prefix "$prefix"
} >"$build/log" 2>&1; then
    tail -n 40 "$build/log" >&2
    echo "The build failed. All of its output is in $build/log" >&2
    exit 1
fi

# A scheduler that the shell is set up for is no business of this job's.
unset "${!MUSTER_@}"
echo '$ muster run -n 4 -- muster-example-train'
"$prefix/bin/muster" run -n 4 -- "$prefix/bin/muster-example-train"

cat <<TEXT

Try next:
  export PATH=$(printf %q "$prefix/bin"):\$PATH PKG_CONFIG_PATH=$(printf %q "$prefix/lib/pkgconfig")
  muster run -n 2 -- muster bench                      # time allreduce; add --transport tls
  muster run -n 4 --on-failure shrink --restarts 3 -- muster-example-train --epochs 50
  muster status                                        # in another terminal; kill -9 a pid that it shows
  cc $(printf %q "$prefix/share/muster/examples/hello.c") \$(pkg-config --cflags --libs muster) -o hello
  muster run -n 4 -- ./hello
For several hosts, see docs/running.md.
TEXT
