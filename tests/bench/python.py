"""Python beside C, PyTorch on Muster beside PyTorch on Gloo, Elastic beside DDP, and Elastic's
pause after a kill."""

import argparse
import contextlib
import itertools
import json
import os
import re
import signal
import statistics
import subprocess
import tempfile
from functools import partial
from operator import sub, truediv
from pathlib import Path

import network
from contenders import LIMIT_S, Times, Trial, cores, run, run_ranks
from daemon import Scheduler
from namespaces import cluster
from recovery import next_line, started
from report import (
    Rounds,
    combine,
    interleave,
    medians,
    print_head,
    print_ratios,
    print_row,
    print_times,
    size_name,
    spread,
    time_name,
)

ROOT = Path(__file__).resolve().parents[2]
SIZES = (128 << 20, 16 << 20, 1 << 20, 64 << 10, 1 << 10, 8)
MODEL_BYTES = 64 << 20
FLOOR = "The floor of TLS"
RANKS_PROGRAM = str(ROOT / "tests/bench/python_ranks.py")
ELASTIC_MODELS = {"large": "8 layers of 4 MiB", "small": "400 small tensors"}


class Launcher:
    def __init__(self, build: Path, rounds: int) -> None:
        self.programs = build / "bin"
        self.rounds = rounds
        interpreter = subprocess.check_output([ROOT / "tests/torch-python.sh"], text=True).strip()
        self.python = ["env", f"PYTHONPATH={build / 'python'}", "OMP_NUM_THREADS=1"]
        self.python += ["GLOO_SOCKET_IFNAME=lo", interpreter, "-B", "-u"]

    def time(self, flags: str, *arguments: object) -> Times:
        command = [str(self.programs / "muster"), "run", "-n", "2", *flags.split(), "--"]
        return run([*command, *self.python, RANKS_PROGRAM, *map(str, arguments)])

    def floor(self, what: str, duration_ms: int, *sizes: int) -> Times:
        """The least that TLS allows: the bare exchange, the bare cipher, and any computation."""
        bare = Trial(self.programs, "allreduce", 2, sizes, 200).bare
        parts = [bare("exchange"), bare("cipher")]
        if what == "ddp":
            parts.append(self.time("", "muster", "ddp-unsent", duration_ms, *sizes))
        return {size: sum(part[size] for part in parts) for size in sizes}

    def beside_gloo(self, what: str, duration_ms: int, *sizes: int) -> dict[str, Rounds]:
        """Gloo gets the better of bound and unbound."""
        arguments = what, duration_ms, *sizes
        contenders = {
            "Muster, TLS": partial(self.time, "--transport=tls", "muster", *arguments),
            "bound": partial(self.time, "--keep-gloo", "gloo", *arguments),
            "Muster, shared memory": partial(self.time, "--transport=auto", "muster", *arguments),
            "unbound": partial(self.time, "--keep-gloo --no-bind", "gloo", *arguments),
            "Muster, plain TCP": partial(self.time, "--transport=plaintext", "muster", *arguments),
            FLOOR: partial(self.floor, what, duration_ms, *sizes),
        }
        results = interleave(contenders, self.rounds)
        results["Gloo"] = combine(min, results.pop("bound"), results.pop("unbound"))
        return results


def compare_with_c(launcher: Launcher) -> None:
    contenders = {
        "C": partial(Trial(launcher.programs, "allreduce", 2, (8,), 300).muster, "auto"),
        "Python": partial(launcher.time, "--transport=auto", "numpy", "allreduce", 300, 8),
    }
    results = interleave(contenders, launcher.rounds)
    extra = [times[8] for times in combine(sub, results["Python"], results["C"])]
    print_head("Allreduce of 8 B, 2 ranks", "From C", "From NumPy", "More, in us")
    times = (time_name(medians(rounds)[8]) for rounds in results.values())
    print_row("Shared memory", *times, spread(extra))


def compare_allreduce(launcher: Launcher) -> None:
    results = launcher.beside_gloo("allreduce", 200, *SIZES)
    gloo = results.pop("Gloo")
    print_head("`dist.all_reduce`, 2 ranks", *map(size_name, SIZES), "Mean")
    print_times("Gloo, plain TCP", gloo)
    for name, rounds in results.items():
        print_times(name, rounds)
        least_size = 16 << 20 if name == FLOOR else 0
        print_ratios("Its speed-up", combine(truediv, gloo, rounds), SIZES, least_size)


def compare_training(launcher: Launcher) -> None:
    results = launcher.beside_gloo("ddp", 1500, MODEL_BYTES)
    gloo = results.pop("Gloo")
    print_head(f"A DDP step, {size_name(MODEL_BYTES)} of weights", "Time", "Speed-up")
    print_row("Gloo, plain TCP", time_name(medians(gloo)[MODEL_BYTES]), "")
    for name, rounds in results.items():
        ratios = [times[MODEL_BYTES] for times in combine(truediv, gloo, rounds)]
        print_row(name, time_name(medians(rounds)[MODEL_BYTES]), spread(ratios))


def print_elastic_rows(links: str, output: str) -> None:
    """Elastic is held against the faster of DDP's two ways to keep its gradients. Both ranks print
    the same times."""
    for model, times in {
        row["model"]: row["us"] for row in map(json.loads, output.splitlines())
    }.items():
        ours = times.pop("Elastic")
        theirs = min(times.values(), key=statistics.median)
        ratios = list(map(truediv, ours, theirs))
        cells = (time_name(statistics.median(side)) for side in (*times.values(), ours))
        print_row(f"{ELASTIC_MODELS[model]}, {links}", *cells, spread(ratios))


def compare_elastic(launcher: Launcher) -> None:
    program = [*launcher.python, RANKS_PROGRAM, "elastic", str(launcher.rounds), "400"]
    print_head(
        "A step on 2 ranks", "DDP", "DDP with bucket views", "Elastic", "Over the faster DDP"
    )
    for links, transport in (("shared memory", "auto"), ("TLS", "tls")):
        command = [str(launcher.programs / "muster"), "run", "-n", "2", "--transport", transport]
        output = subprocess.check_output([*command, "--", *program], text=True, timeout=LIMIT_S)
        print_elastic_rows(links, output)
    if not network.is_allowed():
        print("The rows for limited links need the right to make network namespaces.")
        return
    with cluster(launcher.programs, 2) as (scheduler, _, hosts):
        variables = scheduler.environment("elastic", 2) | {"MUSTER_TRANSPORT": "tls"}
        ranks = []
        for host, core in zip(hosts, itertools.cycle(cores()), strict=False):
            network.limit_rate(host, 2500)
            command = [*network.inside(host), "taskset", "-c", core, *program]
            ranks.append((command, variables | {"MUSTER_LOCALITY": host}))
        print_elastic_rows("TLS at 2.5 Gbit/s", run_ranks(ranks))


def pause_after_kill_ms(launcher: Launcher, scheduler: Scheduler, job: str) -> float:
    """From rank 0's last step on three ranks to its first on two, as the example prints it."""
    example = [*launcher.python, ROOT / "client/python/examples/elastic.py", "--steps", "1000000"]
    variables = os.environ | scheduler.environment(job, 3) | {"MUSTER_ON_FAILURE": "shrink"}
    with contextlib.ExitStack() as stack:
        first, _, last = (
            stack.enter_context(started(example, variables | {"MUSTER_RANK": str(rank)}))
            for rank in range(3)
        )
        for line in iter(partial(next_line, first), ""):
            if line.startswith("step 250:"):
                last.kill()
            if pause := re.search(r"on 2 ranks, after a pause of (\d+) ms", line):
                return float(pause[1])
    raise RuntimeError("the example's rank 0 ended before it had recovered")


def time_recovery(launcher: Launcher) -> None:
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.alarm(120 * launcher.rounds)
    with (
        tempfile.TemporaryDirectory() as directory,
        Scheduler(launcher.programs, Path(directory), keeps_state=False) as scheduler,
    ):
        pauses = [pause_after_kill_ms(launcher, scheduler, f"j{i}") for i in range(launcher.rounds)]
    signal.alarm(0)
    print_head("The elastic example, 3 ranks", "Pause, in ms")
    print_row("`kill -9` of one", spread(pauses, ".0f"))


def main() -> None:
    parts = {
        "numpy": compare_with_c,
        "allreduce": compare_allreduce,
        "ddp": compare_training,
        "elastic-step": compare_elastic,
        "elastic": time_recovery,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    options = parser.parse_args()
    launcher = Launcher(options.build.resolve(), options.rounds)
    for name in options.parts:
        parts[name](launcher)


if __name__ == "__main__":
    main()
