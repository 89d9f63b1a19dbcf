"""Federated learning: Muster's server beside Flower's, plain and secure, and under a crowd.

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
from report import interleave, print_head, print_row, spread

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
    results = interleave(contenders, options.rounds)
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


def secure(programs: Path, certs: Path, options: argparse.Namespace) -> None:
    """Muster learns of a dropout only when the update window ends, so that is in its time."""
    trial = Trial(programs, certs, 50, 4 * MB, 4, dropouts=5)
    masking = {"threshold": 34, "bits": 32, "levels": 2**19}
    fields = {"secure_aggregation": masking, "max_samples": 50, "update_ratio": 0.9}
    fields["update_window"] = options.window
    processes = len(os.sched_getaffinity(0))
    contenders: dict[str, Callable[[], Result]] = {
        f"Flower {version('flwr')}'s SecAgg+": partial(trial.flower_secure, processes, 34),
        f"Muster, with a window of {options.window}": partial(trial.muster, processes, (), fields),
    }
    results = interleave(contenders, options.rounds)
    print_head("50 clients, a million parameters, 5 dropouts", *COLUMNS)
    for name, rounds in results.items():
        print_results(name, rounds)
    rows = zip(*results.values(), strict=True)
    print_row("Muster's speed-up", spread([them.iteration_s / us.iteration_s for them, us in rows]))


def main() -> None:
    parts = {"flower": compare, "crowd": crowd, "secure": secure}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--clients", nargs="+", type=int, default=[100, 300, 1000])
    parser.add_argument("--budgets", nargs="+", default=["32M", "512M"])
    parser.add_argument("--window", default="5s", help="for masked updates")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    programs = options.build.resolve() / "bin"
    print(f"{len(os.sched_getaffinity(0))} cores; the load beforehand is {os.getloadavg()[0]:.2f}")
    with tempfile.TemporaryDirectory() as directory:
        certs = Path(directory) / "certs"
        make_certificates(programs, certs, max(50, *options.clients))
        for name in options.parts:
            parts[name](programs, certs, options)


if __name__ == "__main__":
    main()
