"""Dense pushes and pulls under TLS, as a share of what the links could carry."""

import argparse
import json
import statistics
import sys
import time
import uuid
from pathlib import Path

import network
import numpy as np
from contenders import run_ranks
from daemon import Scheduler
from namespaces import cluster
from report import print_head, print_row, spread

import muster
from muster.parameters import SGD, Adam, Parameters

TENSORS = 16
BYTES = 64 << 20
STEPS = 6
OPTIMIZERS: dict[str, SGD | Adam] = {"SGD": SGD(0.5), "Adam": Adam(0.5)}


def work(optimizer: str) -> None:
    """A constant gradient of 1 moves a weight by the learning rate, under both optimisers."""
    shape = BYTES // 4 // TENSORS
    weights = {f"w{i}": np.zeros(shape, np.float32) for i in range(TENSORS)}
    gradients = {name: np.ones(shape, np.float32) for name in weights}
    seconds: dict[str, list[float]] = {"push": [], "pull": []}
    with muster.join() as node, Parameters(node) as parameters:
        for name, values in weights.items():
            parameters.init_dense(name, values, OPTIMIZERS[optimizer])
        for _ in range(STEPS):
            for verb, arrays in (("push", gradients), ("pull", weights)):
                node.barrier(verb)
                begun = time.perf_counter()
                getattr(parameters, verb)(arrays)
                seconds[verb].append(time.perf_counter() - begun)
    if not all(np.allclose(values, -0.5 * STEPS, 1e-4) for values in weights.values()):
        sys.exit("the weights are wrong")
    print(json.dumps({verb: statistics.median(times[1:]) for verb, times in seconds.items()}))


def time_job(scheduler: Scheduler, hosts: list[str], optimizer: str) -> dict[str, float]:
    """Half of the hosts are servers. Gives the slowest worker's Mbit/s."""
    count = len(hosts) // 2
    env = scheduler.environment(uuid.uuid4().hex, count)
    env |= {"MUSTER_SERVERS": str(count), "MUSTER_TRANSPORT": "tls"}
    server = [str(scheduler.programs / "musterd"), "server", "--listen", "127.0.0.1:0"]
    server += ["--tls-dir", str(scheduler.certs / "server"), "--log-level", "error"]
    worker = [sys.executable, "-B", __file__, ".", "--work", optimizer]
    output = run_ranks(
        [
            ([*network.inside(host), *command], env | {"MUSTER_LOCALITY": host})
            for host, command in zip(hosts, [server] * count + [worker] * count, strict=True)
        ]
    )
    rows = [json.loads(line) for line in output.splitlines() if line.startswith("{")]
    return {verb: 8 * BYTES / 1e6 / max(row[verb] for row in rows) for verb in ("push", "pull")}


def measure(scheduler: Scheduler, hosts: list[str], rounds: int) -> None:
    print_head("64 MiB under TLS", "Push, with SGD", "Push, with Adam", "Pull")
    for megabits, count in ((1000, 1), (1000, 2), (2500, 1), (2500, 2), (10000, 1)):
        for host in hosts:
            network.limit_rate(host, megabits)
        runs = [
            [time_job(scheduler, hosts[: 2 * count], optimizer) for optimizer in OPTIMIZERS]
            for _ in range(rounds)
        ]
        columns = zip(
            *((sgd["push"], adam["push"], sgd["pull"]) for sgd, adam in runs), strict=True
        )
        print_row(
            f"{count} of each, at {megabits / 1000:g} Gbit/s",
            *(spread([rate / megabits for rate in rates], ".0%") for rates in columns),
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--work", choices=OPTIMIZERS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.work:
        work(options.work)
        return
    if not network.is_allowed():
        sys.exit("The parameter server's benchmark needs the right to make network namespaces.")
    with cluster(options.build.resolve() / "bin", 4) as (scheduler, _, hosts):
        measure(scheduler, hosts, options.rounds)


if __name__ == "__main__":
    main()
