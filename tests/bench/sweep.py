"""Looks for cliffs: times every algorithm, and the default, at powers of two and at odd counts."""

import argparse
import itertools
from functools import partial
from pathlib import Path

import report
from contenders import Times, Trial

ALGORITHMS = {
    "allreduce": ("recursive_doubling", "halving_doubling", "ring"),
    "broadcast": ("binomial", "chain"),
    "allgather": ("dissemination", "ring"),
    "reduce_scatter": (),
    "alltoall": (),
}
FLOAT_BYTES = 4
# Every threshold lies just after a power of two.
COUNTS = [(1 << power) + extra for power in range(1, 22) for extra in (0, 1)]
SIZES = tuple(FLOAT_BYTES * count for count in COUNTS)


def steepest_step(times: Times) -> tuple[float, int]:
    """How much faster than the size the time ever grows from one size to the next, and where."""
    return max((times[b] / times[a] * a / b, b) for a, b in itertools.pairwise(times))


def sweep(trial: Trial, transport: str, rounds: int, *, prints_all: bool) -> list[str]:
    names = (None, *ALGORITHMS[trial.operation])
    results = report.interleave(
        {name: partial(trial.muster, transport, name) for name in names}, rounds
    )
    times = {name: report.medians(rows) for name, rows in results.items()}
    if prints_all:
        report.print_head(
            f"{trial.operation}, {trial.ranks} ranks, {transport}",
            *(name or "default" for name in names),
        )
        for size in SIZES:
            report.print_row(
                report.size_name(size), *(report.time_name(row[size]) for row in times.values())
            )
    step = steepest_step(times[None])
    regret = max(
        (times[None][size] / min(row[size] for row in times.values()), size) for size in SIZES
    )
    return [f"{ratio:.2f} at {report.size_name(size)}" for ratio, size in (step, regret)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--operations",
        nargs="+",
        choices=ALGORITHMS,
        default=["allreduce", "broadcast", "allgather"],
    )
    parser.add_argument("--ranks", nargs="+", type=int, default=[2, 3, 4, 8])
    parser.add_argument("--transports", nargs="+", default=["auto", "tls"])
    parser.add_argument("--all", action="store_true", help="print every time too")
    options = parser.parse_args()

    rows = []
    for operation, transport, ranks in itertools.product(
        options.operations, options.transports, options.ranks
    ):
        trial = Trial(options.build / "bin", operation, ranks, SIZES, duration_ms=20)
        cells = sweep(trial, transport, options.rounds, prints_all=options.all)
        rows.append([f"`{operation}`, `{transport}`, {ranks} ranks", *cells])
    report.print_head("Sweep", "Steepest step", "Default over the best algorithm, at worst")
    for row in rows:
        report.print_row(*row)


if __name__ == "__main__":
    main()
