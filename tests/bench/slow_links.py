"""An allreduce of 64 MiB under TLS, where the links are slower than the processors."""

import json
import uuid
from pathlib import Path

import network
from contenders import Trial, run_ranks, times_of
from daemon import Scheduler
from namespaces import cluster
from report import print_head, print_row, spread

BYTES = 64 << 20


def run_job(scheduler: Scheduler, hosts: list[str], command: list[str]) -> str:
    env = scheduler.environment(uuid.uuid4().hex, len(hosts)) | {"MUSTER_TRANSPORT": "tls"}
    return run_ranks(
        [([*network.inside(host), *command], env | {"MUSTER_LOCALITY": host}) for host in hosts]
    )


def share_of_line_rate(scheduler: Scheduler, hosts: list[str], megabits: int) -> float:
    """No allreduce can send less than 2(p-1)/p times the data from each rank."""
    flags = Trial(scheduler.programs, "allreduce", len(hosts), (BYTES,), 1).flags()
    us = times_of(run_job(scheduler, hosts, [str(scheduler.programs / "muster"), "bench", *flags]))[
        BYTES
    ]
    return 8 * BYTES * 2 * (len(hosts) - 1) / len(hosts) / us / megabits


def overlaps(scheduler: Scheduler, hosts: list[str], rounds: int, computers: int) -> list[float]:
    """The time that running both at once saves, as a share of the most that it could."""
    output = run_job(
        scheduler, hosts, [str(scheduler.programs / "overlap"), str(rounds), str(computers)]
    )
    return [
        (row["allreduce"] + row["compute"] - row["both"]) / min(row["allreduce"], row["compute"])
        for row in map(json.loads, output.splitlines())
    ]


def measure(programs: Path, rounds: int) -> None:
    with cluster(programs, 4) as (scheduler, _, hosts):
        print_head("Allreduce of 64 MiB under TLS", "Share")
        for host in hosts:
            network.limit_rate(host, 1000)
        shares = [share_of_line_rate(scheduler, hosts, 1000) for _ in range(rounds)]
        print_row("Of the line rate, 4 hosts at 1 Gbit/s", spread(shares, ".1%"))
        for megabits, computers in ((1000, 1), (1000, 2), (250, 2)):
            for host in hosts:
                network.limit_rate(host, megabits)
            label = f"Hidden, 2 hosts at {megabits:,} Mbit/s, with {computers} of them computing"
            print_row(label, spread(overlaps(scheduler, hosts[:2], rounds, computers), ".1%"))
