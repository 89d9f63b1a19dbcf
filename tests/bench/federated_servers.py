"""Federated learning: Muster's server beside Flower's, and its memory under a crowd of clients.

Both sides use TLS, and their clients do the same NumPy work and check the mean. Muster's server
also checks each client's certificate, and has --state, so it syncs every model to disk.
Flower's part needs about 16 GiB of memory.
"""

import argparse
import os
import signal
import statistics
import tempfile
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from operator import attrgetter
from pathlib import Path

from federated_trial import Result, Trial, make_certificates
from report import print_head, print_row, spread

MB = 10**6
MIB = 1 << 20
CROWD_PROCESSES = 4
COLUMNS = "An iteration", "Server's CPU in it", "Server's peak RSS", "Peak in its files"


def print_results(label: str, results: list[Result], *more: str) -> None:
    seconds, cpu_seconds, resident, files = (
        [getattr(result, field) for result in results] for field in Result.__dataclass_fields__
    )
    times = f"{spread(seconds)} s", f"{statistics.median(cpu_seconds):.2f} s"
    print_row(
        label, *times, f"{max(resident) / MIB:,.1f} MiB", f"{max(files) / MIB:,.0f} MiB", *more
    )


def compare(programs: Path, certs: Path, options: argparse.Namespace) -> None:
    trial = Trial(programs, certs, 20, 40 * MB, 6)
    flower = f"Flower {version('flwr')}"
    contenders: dict[str, Callable[[], Result]] = {
        flower: trial.flower,
        "Muster, with `--state`": partial(trial.muster, trial.clients),
        f"{flower}, a thread a client": partial(trial.flower, [f"--threads={trial.clients}"]),
    }
    results: dict[str, list[Result]] = {name: [] for name in contenders}
    for index in range(options.rounds):
        for name in list(contenders)[:: 1 if index % 2 == 0 else -1]:
            results[name].append(contenders[name]())
    print_head("20 clients, 40 MB", *COLUMNS)
    for name, rounds in results.items():
        print_results(name, rounds)

    print_head("Flower's, the better of the two in each round, over Muster's", "Ratio")
    measures: dict[str, Callable[[Result], float]] = {
        "Time of an iteration": attrgetter("iteration_s"),
        "Peak RSS": attrgetter("resident_bytes"),
        "Peak RSS and files": lambda result: result.resident_bytes + result.file_bytes,
    }
    for name, measure in measures.items():
        rows = zip(*results.values(), strict=True)
        print_row(name, spread([min(measure(a), measure(b)) / measure(us) for a, us, b in rows]))


def crowd(programs: Path, certs: Path, options: argparse.Namespace) -> None:
    print_head("Clients, 1 MB", *COLUMNS, "`--memory-budget`")
    for budget in options.budgets:
        for clients in options.clients:
            trial = Trial(programs, certs, clients, MB, 4)
            flags = [f"--memory-budget={budget}"]
            rounds = [
                trial.muster(min(clients, CROWD_PROCESSES), flags) for _ in range(options.rounds)
            ]
            print_results(f"{clients:,}", rounds, budget)


def main() -> None:
    parts = {"flower": compare, "crowd": crowd}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--clients", nargs="+", type=int, default=[100, 300, 1000])
    parser.add_argument("--budgets", nargs="+", default=["32M", "512M"])
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    programs = options.build.resolve() / "bin"
    print(f"{len(os.sched_getaffinity(0))} cores; the load beforehand is {os.getloadavg()[0]:.2f}")
    with tempfile.TemporaryDirectory() as directory:
        certs = Path(directory) / "certs"
        make_certificates(programs, certs, max(20, *options.clients))
        for name in options.parts:
            parts[name](programs, certs, options)


if __name__ == "__main__":
    main()
