#!/usr/bin/env bash
# Makes an environment of conda-forge's packages, unless it was already made in the same way.
# Usage: conda-create.sh DIRECTORY [OPTION | PACKAGE]...
set -euo pipefail

prefix=$(realpath --canonicalize-missing "$1")
shift
# An environment holds its own path, so it cannot be moved.
recipe="$prefix $*"
[[ ! -e $prefix/recipe || $(<"$prefix/recipe") != "$recipe" ]] || exit 0

if ! conda=$(command -v micromamba || command -v mamba || command -v conda); then
    echo "Put micromamba, mamba or conda on the PATH, to install: $*" >&2
    exit 1
fi
[[ ! -d $prefix/conda-meta ]] || rm -r "$prefix"
"$conda" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@" \
    >/dev/null
echo "$recipe" >"$prefix/recipe"
