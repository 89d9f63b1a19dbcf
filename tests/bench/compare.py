"""Times Muster beside Open MPI, Gloo and the bare floors, in interleaved rounds."""

import argparse
import json
import operator
import os
import statistics
import subprocess
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import network
import report
import slow_links
from contenders import LIMIT_S, Times, Trial
from report import Rounds, combine, print_ratios, print_times

SIZES = (128 << 20, 16 << 20, 1 << 20, 64 << 10, 1 << 10, 8)
LARGE = 1 << 20
PARTS = ("two", "four", "others", "halves", "swing", "links")
OTHERS = ("broadcast", "allgather", "reduce_scatter", "alltoall", "barrier")

SWING_ROWS = {
    "short": "Allreduce of 8 B",
    "long": "Allreduce of 1 MiB",
    "line": "A bare swap of cache lines",
    "chain": "1,000 multiplications in a chain",
    "side": "3,000 additions side by side",
}

# Muster's transport, and Open MPI's.
TRANSPORTS = {"shared memory": ("auto", "vader"), "plain TCP": ("plaintext", "tcp")}


def beside_mpi(trial: Trial) -> dict[str, Callable[[], Times]]:
    contenders: dict[str, Callable[[], Times]] = {}
    for name, (transport, btl) in TRANSPORTS.items():
        contenders[f"Open MPI, {name}"] = partial(trial.mpi, btl, is_tuned=False)
        contenders[f"Muster, {name}"] = partial(trial.muster, transport)
        contenders[f"tuned Open MPI, {name}"] = partial(trial.mpi, btl, is_tuned=True)
    return contenders


def best(results: dict[str, Rounds], peer: str) -> Rounds:
    """At each size, the peer's rounds with the flags that did better there."""
    default, tuned = results[peer], results[f"tuned {peer}"]
    is_tuned = {
        size: us < report.medians(default)[size] for size, us in report.medians(tuned).items()
    }
    return [
        {size: b[size] if is_tuned[size] else a[size] for size in a}
        for a, b in zip(default, tuned, strict=True)
    ]


def speed_up(results: dict[str, Rounds], name: str) -> Rounds:
    return combine(operator.truediv, best(results, f"Open MPI, {name}"), results[f"Muster, {name}"])


def print_head(title: str) -> None:
    report.print_head(title, *map(report.size_name, SIZES), "Mean")


def print_beside_mpi(results: dict[str, Rounds], ranks: int) -> dict[str, Rounds]:
    print_head(f"Allreduce, {ranks} ranks")
    for name in TRANSPORTS:
        print_times(f"Muster, {name}", results[f"Muster, {name}"])
        print_times(f"Open MPI, {name}", best(results, f"Open MPI, {name}"))
        print_ratios("Muster's speed-up", speed_up(results, name), SIZES)
        report.print_ranges(speed_up(results, name))
    return {f"{ranks} ranks, {name}, Open MPI": speed_up(results, name) for name in TRANSPORTS}


def compare_two(trial: Trial, rounds: int) -> dict[str, Rounds]:
    contenders = beside_mpi(trial) | {
        "exchange": partial(trial.bare, "exchange"),
        "cipher": partial(trial.bare, "cipher"),
        "tls": partial(trial.muster, "tls"),
        "Gloo": partial(trial.gloo, is_tuned=False),
        "tuned Gloo": partial(trial.gloo, is_tuned=True),
    }
    results = report.interleave(contenders, rounds)
    lines = print_beside_mpi(results, trial.ranks)
    print_times("Muster, TLS", results["tls"])
    over_mpi = combine(operator.truediv, best(results, "Open MPI, plain TCP"), results["tls"])
    print_ratios("Its speed-up over Open MPI's plain TCP", over_mpi, SIZES)
    print_times("The bare exchange", results["exchange"])
    print_times("The bare cipher", results["cipher"])
    floor = combine(operator.add, results["exchange"], results["cipher"])
    print_ratios(
        "Muster's time over their sum",
        combine(operator.truediv, results["tls"], floor),
        SIZES,
        LARGE,
    )
    print_times("Gloo's default, plain TCP", results["Gloo"])
    over_default = combine(operator.truediv, results["Gloo"], results["tls"])
    print_ratios("Muster's speed-up, with TLS", over_default, SIZES)
    print_times("Gloo's best, plain TCP", best(results, "Gloo"))
    over_gloo = combine(operator.truediv, best(results, "Gloo"), results["tls"])
    print_ratios("Muster's speed-up, with TLS", over_gloo, SIZES)
    print_ratios("The same, from 1 MiB", over_gloo, SIZES, LARGE)
    for peer in ("Open MPI, plain TCP", "Gloo"):
        over_peer = combine(operator.truediv, best(results, peer), floor)
        print_ratios(f"The floor's speed-up over {peer}", over_peer, SIZES)
    return lines | {
        "2 ranks, TLS, Gloo in plaintext": over_gloo,
        "2 ranks, TLS, Open MPI in plaintext": over_mpi,
    }


def compare_others(trial: Trial, rounds: int) -> None:
    print_head("Speed-up over Open MPI, 2 ranks")
    for operation in OTHERS:
        results = report.interleave(beside_mpi(replace(trial, operation=operation)), rounds)
        for name in TRANSPORTS:
            print_ratios(f"`{operation}`, {name}", speed_up(results, name), SIZES)


def compare_halves(programs: Path, rounds: int) -> None:
    command = [programs / "muster", "run", "-n", 2, programs / "halves", rounds, *SIZES]
    output = subprocess.check_output(list(map(str, command)), text=True, timeout=LIMIT_S)
    rows = [json.loads(line) for line in output.splitlines()]
    print_head("Bytes a second over float32's, on shared memory")
    for dtype in ("bf16", "f16"):
        ratios = [
            {row["bytes"]: row["f32"] / row[dtype] for row in rows if row["round"] == number}
            for number in range(1, rounds + 1)
        ]
        print_ratios(f"Sums of {dtype}", ratios, SIZES)


def explain_swing(programs: Path, seconds: int) -> None:
    command = [programs / "muster", "run", "-n", 2, programs / "swing", seconds]
    output = subprocess.check_output(list(map(str, command)), text=True, timeout=LIMIT_S)
    turns = sorted(map(json.loads, output.splitlines()), key=operator.itemgetter("short"))
    tenth = len(turns) // 10
    report.print_head("In the same milliseconds", "Fastest tenth", "Slowest tenth", "Ratio")
    for key, label in SWING_ROWS.items():
        fast, slow = (
            statistics.median(turn[key] for turn in part)
            for part in (turns[:tenth], turns[-tenth:])
        )
        report.print_row(label, *map(report.time_name, (fast, slow)), f"{slow / fast:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    options = parser.parse_args()
    trial = Trial(options.build / "bin", "allreduce", 2, SIZES, duration_ms=150)

    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    if "links" in options.only and not network.is_allowed():
        parser.error("making network namespaces needs root; or leave out links with --only")

    lines: dict[str, Rounds] = {}
    if "two" in options.only:
        lines |= compare_two(trial, options.rounds)
    if "four" in options.only:
        lines |= print_beside_mpi(
            report.interleave(beside_mpi(replace(trial, ranks=4)), options.rounds), 4
        )
    if lines:
        report.plot_speed_ups(lines, options.build / "allreduce.svg")
        print(f"\nThe plot is {options.build / 'allreduce.svg'}")
    if "others" in options.only:
        compare_others(trial, options.rounds)
    if "halves" in options.only:
        compare_halves(trial.programs, options.rounds)
    if "swing" in options.only:
        explain_swing(trial.programs, 8 * options.rounds)
    if "links" in options.only:
        slow_links.measure(trial.programs, options.rounds)


if __name__ == "__main__":
    main()
