#!/usr/bin/env bash
# Builds the manual as a searchable site in build/site. A broken link or anchor fails the build.
set -euo pipefail
cd "$(dirname "$0")/.."

deploy/install-deps.sh python
tools=build/site-tools
if ! [[ $tools/complete -nt deploy/build-site.sh ]]; then
    /usr/bin/python3 -m venv "$tools"
    "$tools/bin/pip" install --quiet mkdocs==1.6.1 mkdocs-material==9.8.3 mkdocstrings-python==2.0.12
    touch "$tools/complete"
fi
NO_MKDOCS_2_WARNING=1 PYTHONDONTWRITEBYTECODE=1 "$tools/bin/mkdocs" build --strict
echo "To read it, run: python3 -m http.server --bind localhost --directory build/site"
