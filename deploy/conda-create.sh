#!/usr/bin/env bash
# Makes an environment of conda-forge's packages, unless it was already made in the same way.
# Usage: conda-create.sh DIRECTORY [OPTION | PACKAGE]...
set -euo pipefail

if (($# < 2)) || [[ $1 == -* ]]; then
    echo "usage: $0 DIRECTORY [OPTION | PACKAGE]..." >&2
    exit 2
fi
prefix=$(realpath --canonicalize-missing "$1")
shift
# An environment holds its own path, so it cannot be moved.
recipe="$prefix $*"
if [[ -f $prefix/recipe ]]; then
    [[ $(<"$prefix/recipe") != "$recipe" ]] || exit 0
elif [[ -e $prefix ]]; then
    echo "$prefix exists, and this script did not finish making it. Delete it, or name another." >&2
    exit 1
fi

if ! conda=$(command -v micromamba || command -v mamba || command -v conda); then
    echo "Put micromamba, mamba or conda on the PATH, to install: $*" >&2
    exit 1
fi
rm -rf "$prefix"
trap '[[ -e $prefix/recipe ]] || rm -rf "$prefix"' EXIT
"$conda" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@" \
    >/dev/null
echo "$recipe" >"$prefix/recipe"
