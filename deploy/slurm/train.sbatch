#!/usr/bin/env bash
# Runs one rank in each Slurm task, with a scheduler and certificates that last as long as the job.
# Usage: sbatch [OPTIONS] train.sbatch [COMMAND...], from a directory that all nodes share.
#SBATCH --job-name=muster
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
set -euo pipefail
(($# > 0)) || set -- muster-example-train

if [[ -z ${SLURM_JOB_ID:-} ]]; then
    echo "SLURM_JOB_ID is not set: submit this script with sbatch" >&2
    exit 2
fi

# Many hosts know their own name as a loopback address. Ranks on this one would then listen there,
# out of the others' reach.
host=$(hostname)
if [[ $(getent ahosts "$host") =~ ^(127\.|::1\ |$) ]]; then
    read -r host _ <<<"$(hostname --all-ip-addresses) localhost"
fi

directory=$(mktemp --directory "$PWD/muster-$SLURM_JOB_ID.XXXXXX")
# A job that is cancelled may get SIGTERM more than once.
trap 'trap "" TERM; kill "${scheduler:-}" 2>/dev/null || true; rm -rf "$directory"' EXIT
muster certs init "$directory" --host "$host" >/dev/null
rm -r "$directory/ca"

# Port 0 lets jobs share a node.
exec {announcements}< <(exec musterd scheduler --listen :0 --tls-dir "$directory/scheduler" \
    --log-level error)
scheduler=$!
if ! read -r -u "$announcements" listening; then
    echo "the scheduler did not start on $host" >&2
    exit 1
fi

# Each rank takes its number, the size and the job's name from Slurm's variables.
[[ $host != *:* ]] || host=[$host]
export MUSTER_SCHEDULER=$host:${listening##*:} MUSTER_TLS_DIR=$directory/node
echo "To watch: muster status --scheduler $MUSTER_SCHEDULER --tls-dir $directory/admin"
srun --export=ALL --kill-on-bad-exit "$@"
