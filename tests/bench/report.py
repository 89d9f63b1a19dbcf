"""Interleaved rounds, and their results as Markdown and as a plot."""

import statistics
import subprocess
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TypeVar

from contenders import Times

Key = TypeVar("Key")
Value = TypeVar("Value")
Rounds = list[Times]


def interleave(
    contenders: Mapping[Key, Callable[[], Value]], rounds: int
) -> dict[Key, list[Value]]:
    """Each runs once a round. The order turns round, so that none always runs first."""
    results: dict[Key, list[Value]] = {key: [] for key in contenders}
    for index in range(rounds):
        for key in list(contenders)[:: 1 if index % 2 == 0 else -1]:
            results[key].append(contenders[key]())
    return results


def combine(operation: Callable[[float, float], float], left: Rounds, right: Rounds) -> Rounds:
    """Round by round, and size by size."""
    return [
        {size: operation(a[size], b[size]) for size in a} for a, b in zip(left, right, strict=True)
    ]


def medians(rounds: Rounds) -> Times:
    return {size: statistics.median(times[size] for times in rounds) for size in rounds[0]}


def size_name(size: int) -> str:
    for unit, scale in (("MiB", 1 << 20), ("KiB", 1 << 10)):
        if size >= scale and size % scale == 0:
            return f"{size // scale} {unit}"
    return f"{size:,} B"


def time_name(us: float) -> str:
    return f"{us / 1000:.3g} ms" if us >= 999.5 else f"{us:.3g} us"


def spread(values: list[float], style: str = ".2f") -> str:
    return (
        f"**{statistics.median(values):{style}}** ({min(values):{style}} to {max(values):{style}})"
    )


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def print_head(*cells: str) -> None:
    print()
    print_row(*cells)
    print_row(*["---"] * len(cells))


def print_times(label: str, rounds: Rounds) -> None:
    print_row(label, *map(time_name, medians(rounds).values()), "")


def print_ratios(label: str, ratios: Rounds, sizes: Iterable[int], least_size: int = 0) -> None:
    """Sizes that are too small, or were not run, stay empty and out of the mean."""
    shown = {size: ratio for size, ratio in medians(ratios).items() if size >= least_size}
    means = [statistics.geometric_mean(row[size] for size in shown) for row in ratios]
    print_row(
        label, *(f"{shown[size]:.2f}" if size in shown else "" for size in sizes), spread(means)
    )


def print_ranges(ratios: Rounds) -> None:
    columns = ([row[size] for row in ratios] for size in ratios[0])
    print_row("Its range", *(f"{min(column):.2f} to {max(column):.2f}" for column in columns), "")


def plot_speed_ups(lines: Mapping[str, Rounds], path: Path) -> None:
    """Each line's median over the rounds, with bars from the worst round to the best."""
    sizes = sorted(next(iter(lines.values()))[0])
    ticks = ", ".join(f"'{size_name(size)}' {place}" for place, size in enumerate(sizes))
    script = [
        "set terminal svg size 760,440 font 'sans-serif,13' background 'white'",
        f"set output '{path}'",
        "set title 'Allreduce of float32: above 1, Muster is faster'",
        "set ylabel \"the peer's time over Muster's\"",
        "set logscale y 2; set grid ytics; set key top right font ',11'; set offsets 0.3, 0.3",
        f"set xtics ({ticks})",
        "set arrow from graph 0, first 1 to graph 1, first 1 nohead linewidth 2",
        "plot " + ", ".join(f"'-' with yerrorlines linewidth 2 title '{name}'" for name in lines),
    ]
    for index, ratios in enumerate(lines.values()):
        for place, size in enumerate(sizes):
            column = [row[size] for row in ratios]
            shifted = place + 0.04 * (index - len(lines) // 2)
            script.append(f"{shifted} {statistics.median(column)} {min(column)} {max(column)}")
        script.append("e")
    subprocess.run(["gnuplot"], input="\n".join(script), text=True, check=True)
