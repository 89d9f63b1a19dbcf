#!/usr/bin/env bash
# Usage: check.sh PLAYER TRANSCRIPT
set -euo pipefail
transcript=$2
played=$("$1" <"$transcript")
diff -u "$transcript" - <<<"$played"
