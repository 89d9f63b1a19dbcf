#!/usr/bin/env bash
# Runs every formatter's check and every linter, on tracked files and on new ones.
set -euo pipefail
cd "$(dirname "$0")/.."

deploy/install-deps.sh tests lint bench
tools=build/lint-tools
if ! [[ -x $tools/bin/ruff && -x $tools/bin/mypy && -x $tools/bin/numpy-config ]]; then
    /usr/bin/python3 -m venv "$tools"
    "$tools/bin/pip" install --quiet ruff==0.14.0 mypy==1.18.2 numpy==2.2.6
fi

files() {
    git ls-files -z --cached --others --exclude-standard -- "$@"
}

echo "== clang-format, shellcheck, ruff, mypy"
files '*.c' '*.cc' '*.h' | xargs -0 clang-format --dry-run --Werror
files '*.sh' '*.sbatch' 'deploy/debian/p*' .ci/run | xargs -0 shellcheck
files '*.py' '*.pyi' | xargs -0 "$tools/bin/ruff" check --no-cache
files '*.py' '*.pyi' | xargs -0 "$tools/bin/ruff" format --no-cache --check
files '*.py' '*.pyi' ':!tests/e2e' | xargs -0 "$tools/bin/mypy"

echo "== the manual's links"
deploy/build-site.sh >/dev/null

echo "== clang-tidy"
cmake -S . -B build/lint >/dev/null
cmake --build build/lint --parallel "$(nproc)" --target muster_proto muster_testing_messages >/dev/null
# The kernels for the other architecture are in no compilation database.
foreign=(common/tensor/kernels_neon.c) foreign_flags=(--target=aarch64-linux-gnu)
if [[ $(uname -m) != x86_64 ]]; then
    foreign=(common/tensor/kernels_avx{2,512}.c)
    foreign_flags=(--target=x86_64-linux-gnu -march=icelake-server)
fi
clang-tidy --quiet "${foreign[@]}" -- "${foreign_flags[@]}" -std=gnu11 -I. -Icommon/include \
    -isystem "/usr/${foreign_flags[0]#--target=}/include"
# One file a run: the analyser carries false findings about va_list from one file to the next. At
# its default of 225,000 steps in a function, it would take a quarter of CI's time.
depth=(--extra-arg={-Xclang,-analyzer-config,-Xclang,max-nodes=50000})
files '*.c' "${foreign[@]/#/:!}" |
    xargs -0 -n 1 -P "$(nproc)" clang-tidy --quiet -p build/lint "${depth[@]}" 2>&1 |
    { grep -v ' generated\.$' || true; }
