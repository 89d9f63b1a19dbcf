"""What striping gains where one connection cannot fill the line, and what it costs elsewhere."""

import argparse
import json
import operator
import statistics
import subprocess
import uuid
from functools import partial
from pathlib import Path

import network
from contenders import LIMIT_S, Times, Trial, run, run_ranks, times_of
from daemon import Scheduler
from namespaces import cluster
from report import (
    combine,
    interleave,
    medians,
    print_head,
    print_ratios,
    print_row,
    size_name,
    spread,
)

PARTS = ("flows", "window", "cost", "threads")
ONE = {"MUSTER_STRIPES": "1"}


def time_on_hosts(
    scheduler: Scheduler, hosts: list[str], trial: Trial, variables: dict[str, str]
) -> Times:
    variables = variables | scheduler.environment(uuid.uuid4().hex, len(hosts))
    command = [str(trial.programs / "muster"), "bench", *trial.flags()]
    ranks = [
        (
            [*network.inside(host), *command],
            variables | {"MUSTER_LOCALITY": host, "MUSTER_RANK": str(rank)},
        )
        for rank, host in enumerate(hosts)
    ]
    return times_of(run_ranks(ranks))


def print_gain(
    label: str, scheduler: Scheduler, hosts: list[str], size: int, rounds: int, **variables: str
) -> None:
    for operation in ("allreduce", "allgather"):
        trial = Trial(scheduler.programs, operation, 2, (size,), 1)
        measure = partial(time_on_hosts, scheduler, hosts, trial)
        contenders = {"one": partial(measure, variables | ONE), "all": partial(measure, variables)}
        results = interleave(contenders, rounds)
        rates = (f"{8 * size / medians(side)[size]:,.0f} Mbit/s" for side in results.values())
        ratios = [row[size] for row in combine(operator.truediv, results["one"], results["all"])]
        print_row(f"`{operation}` of {size_name(size)}, {label}", *rates, spread(ratios))


def compare_on_slow_links(programs: Path, parts: list[str], rounds: int) -> None:
    with cluster(programs, 2) as (scheduler, hub, hosts):
        print_head("2 hosts under TLS", "One connection", "The default", "Speed-up")
        if "flows" in parts:
            # The lower rank dials from a port that the kernel picks, to the other's one port.
            network.limit_each_flow(hosts[0], 2000, 500, "sport")
            network.limit_each_flow(hosts[1], 2000, 500, "dport")
            print_gain("500 Mbit/s for each flow of 2 Gbit/s", scheduler, hosts, 16 << 20, rounds)
        if "window" in parts:
            with network.far_link(hub, hosts, 50):
                for mebibytes in (1, 4):
                    for host in hosts:
                        network.limit_window(host, mebibytes << 20)
                    label = f"50 ms of round trip, socket buffers of {mebibytes} MiB"
                    size = mebibytes << 24
                    print_gain(label, scheduler, hosts, size, rounds, MUSTER_INTERFACE="far*")


def compare_without_a_free_core(programs: Path, rounds: int) -> None:
    sizes = (128 << 20, 16 << 20, 1 << 20, 64 << 10, 8)
    flags = Trial(programs, "allreduce", 2, sizes, 150).flags()
    muster = str(programs / "muster")
    print_head("The default's speed over one connection's", *map(size_name, sizes), "Mean")
    for label, own in (("bound", []), ("unbound", ["--no-bind"])):
        launcher = [muster, "run", "-n", "2", "--transport=tls", *own]
        contenders = {
            "one": partial(run, [*launcher, "--stripes=1", muster, "bench", *flags]),
            "all": partial(run, [*launcher, muster, "bench", *flags]),
        }
        results = interleave(contenders, rounds)
        ratios = combine(operator.truediv, results["one"], results["all"])
        print_ratios(f"Allreduce on loopback, {label}", ratios, sizes)


def compare_with_a_free_core(programs: Path, rounds: int) -> None:
    command = [str(programs / "link_threads"), str(rounds)]
    output = subprocess.check_output(command, text=True, timeout=LIMIT_S)
    rows = [json.loads(line) for line in output.splitlines()]
    print_head("", "Alone", "With one thread", "Speed-up", "Share of the sums, alone")
    rates = (
        f"{8 * statistics.median(row[key] for row in rows):.1f} Gbit/s"
        for key in ("alone", "helped")
    )
    print_row(
        "One rank's work in an allreduce",
        *rates,
        spread([row["helped"] / row["alone"] for row in rows]),
        spread([row["sums"] for row in rows], ".0%"),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    options = parser.parse_args()
    programs = options.build.resolve() / "bin"
    if {"flows", "window"} & set(options.parts):
        if not network.is_allowed():
            parser.error("making network namespaces needs root; or use --parts cost threads")
        compare_on_slow_links(programs, options.parts, options.rounds)
    if "cost" in options.parts:
        compare_without_a_free_core(programs, options.rounds)
    if "threads" in options.parts:
        compare_with_a_free_core(programs, options.rounds)


if __name__ == "__main__":
    main()
