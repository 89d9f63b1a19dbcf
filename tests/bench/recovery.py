"""Times how long a job of 4 ranks under `shrink` stands still when one is killed or frozen."""

import argparse
import contextlib
import json
import os
import random
import signal
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

RANKS = 4
NODE_TIMEOUT_S = 2
Process = subprocess.Popen[str]


@contextlib.contextmanager
def started(command: list[Any], variables: dict[str, str]) -> Iterator[Process]:
    process = subprocess.Popen(
        command, env=variables, text=True, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    )
    with process:
        try:
            yield process
        finally:
            process.kill()


def next_line(process: Process) -> str:
    assert process.stdout is not None
    return process.stdout.readline()


def await_line(rank: Process, what: str, size: int) -> dict[str, Any]:
    """A stepper says "world" after its first checked allreduce there."""
    while True:
        line: dict[str, Any] = json.loads(next_line(rank))
        if (line["what"], line["size"]) == (what, size):
            return line


def disturb(build: Path, variables: dict[str, str], victim: int, how: signal.Signals) -> float:
    """Milliseconds until the last survivor has a good sum again; for a freeze, until it is told."""
    with contextlib.ExitStack() as stack:
        ranks = [
            stack.enter_context(
                started([build / "bin/stepper"], variables | {"MUSTER_NODE_ID": str(i)})
            )
            for i in range(RANKS)
        ]
        for rank in ranks:
            await_line(rank, "world", RANKS)
        time.sleep(0.2 + 0.4 * random.random())
        began_ns = time.monotonic_ns()
        ranks.pop(victim).send_signal(how)
        failures = [await_line(rank, "failure", RANKS) for rank in ranks]
        assert all(failure["blamed"] == victim for failure in failures), failures
        worlds = [await_line(rank, "world", RANKS - 1) for rank in ranks]
        ends = worlds if how == signal.SIGKILL else failures
        return (max(int(line["ns"]) for line in ends) - began_ns) / 1e6


@contextlib.contextmanager
def scheduler(build: Path, directory: Path, flags: list[Any]) -> Iterator[dict[str, str]]:
    command = [build / "bin/musterd", "scheduler", "--listen", "127.0.0.1:0", *flags]
    with started([*command, "--tls-dir", directory / "scheduler"], {}) as process:
        yield {
            "MUSTER_SCHEDULER": next_line(process).split()[-1],
            "MUSTER_TLS_DIR": str(directory / "node"),
            "MUSTER_WORKERS": str(RANKS),
            "MUSTER_ON_FAILURE": "shrink",
            "MUSTER_NODE_TIMEOUT": str(NODE_TIMEOUT_S),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("--rounds", type=int, default=20)
    arguments = parser.parse_args()
    build = arguments.build
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.alarm(60 + 10 * arguments.rounds)
    with contextlib.ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=build)))
        subprocess.run(
            [build / "bin/muster", "certs", "init", directory], check=True, capture_output=True
        )
        plain = stack.enter_context(scheduler(build, directory, []))
        durable = stack.enter_context(scheduler(build, directory, ["--state", directory / "state"]))
        cases = {
            "`kill -9` to the next good allreduce": (plain, signal.SIGKILL),
            "The same, with `--state`": (durable, signal.SIGKILL),
            "The same, with `--state` and `tls`": (
                durable | {"MUSTER_TRANSPORT": "tls"},
                signal.SIGKILL,
            ),
            f"A freeze to its naming, with a {NODE_TIMEOUT_S} s node timeout": (
                durable,
                signal.SIGSTOP,
            ),
        }
        times: dict[str, list[float]] = {label: [] for label in cases}
        for turn in range(arguments.rounds):
            for label, (variables, how) in cases.items():
                job = {"MUSTER_JOB": os.urandom(4).hex()}
                times[label].append(disturb(build, variables | job, turn % RANKS, how))

    print("| 4 ranks under `shrink` | Median | Fastest | Slowest |\n| --- | --- | --- | --- |")
    for label, values in times.items():
        cells = (f"{ms:.0f} ms" for ms in (statistics.median(values), min(values), max(values)))
        print(f"| {label} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
