"""The programs that can time a collective, each with the flags that suit it."""

import json
import os
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

Times = dict[int, float]
"""Microseconds a call, by size."""

LIMIT_S = 1800

MPI_ALWAYS = {"pml": "ob1", "btl_tcp_if_include": "lo", "oob_tcp_if_include": "lo"}
MPI_TUNED = {
    "coll_tuned_use_dynamic_rules": "1",
    "coll_tuned_allreduce_algorithm": "5",
    "coll_tuned_allreduce_algorithm_segmentsize": "262144",
    "btl_vader_single_copy_mechanism": "none",
    "btl_tcp_eager_limit": "524288",
    "btl_tcp_rndv_eager_limit": "524288",
    "btl_tcp_max_send_size": "524288",
}


def cores() -> list[str]:
    return [str(core) for core in sorted(os.sched_getaffinity(0))]


def times_of(output: str) -> Times:
    return {row["bytes"]: row["medianUs"] for row in map(json.loads, output.splitlines())}


def run(command: list[str]) -> Times:
    """A wrong result makes the command fail."""
    return times_of(subprocess.check_output(command, text=True, timeout=LIMIT_S))


@dataclass(frozen=True)
class Trial:
    programs: Path
    operation: str
    ranks: int
    sizes: tuple[int, ...]
    duration_ms: int

    def flags(self) -> list[str]:
        sizes = ",".join(map(str, self.sizes))
        return [
            "--json",
            f"--operation={self.operation}",
            f"--sizes={sizes}",
            f"--time={self.duration_ms}ms",
        ]

    def muster(self, transport: str, algorithm: str | None = None) -> Times:
        muster = str(self.programs / "muster")
        launcher = [muster, "run", "-n", str(self.ranks), "--transport", transport, "--"]
        forced = [f"--algorithm={algorithm}"] if algorithm else []
        return run([*launcher, muster, "bench", *self.flags(), *forced])

    def mpi(self, btl: str, *, is_tuned: bool) -> Times:
        settings = MPI_ALWAYS | {"btl": f"{btl},self"} | (MPI_TUNED if is_tuned else {})
        placement = ["--bind-to", "core"]
        program = [str(self.programs / "mpi-bench")]
        if self.ranks > len(cores()):
            placement = ["--oversubscribe", "--bind-to", "none"]
            program = ["taskset", "-c", ",".join(cores()), *program]
            settings["mpi_yield_when_idle"] = "1"
        command = ["mpirun", "--allow-run-as-root", "-n", str(self.ranks), *placement]
        command += [word for pair in settings.items() for word in ("--mca", *pair)]
        return run([*command, *program, *self.flags()])

    def gloo(self, *, is_tuned: bool) -> Times:
        with tempfile.TemporaryDirectory() as store:
            env = {"GLOO_STORE": store, "WORLD_SIZE": str(self.ranks)}
            env |= {"GLOO_BCUBE": "1"} if is_tuned else {}
            command = [str(self.programs / "gloo-bench"), *self.flags()]
            return times_of(
                run_ranks([(command, env | {"RANK": str(rank)}) for rank in range(self.ranks)])
            )

    def bare(self, mode: str) -> Times:
        return run([str(self.programs / "bare"), mode, *map(str, [self.duration_ms, *self.sizes])])


def run_ranks(ranks: list[tuple[list[str], dict[str, str]]]) -> str:
    """Runs each command with its variables, all at once, and joins what they print."""
    processes = [
        subprocess.Popen(command, env=os.environ | env, stdout=subprocess.PIPE, text=True)
        for command, env in ranks
    ]
    try:
        output = "".join(process.communicate(timeout=LIMIT_S)[0] for process in processes)
    finally:
        for process in processes:
            process.kill()
    for process in processes:
        if process.wait() != 0:
            raise subprocess.CalledProcessError(process.returncode, process.args)
    return output
