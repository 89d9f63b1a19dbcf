"""Four hosts that only dial out, through the relay, beside the same hosts dialling each other."""

import argparse
import json
import statistics
import subprocess
import sys
from functools import partial
from operator import truediv
from pathlib import Path

import network
from contenders import Times, Trial, times_of
from daemon import Scheduler
from namespaces import cluster
from report import combine, interleave, medians, print_head, print_row, size_name, spread, time_name
from slow_links import run_job

SIZES = (8, 64 << 10, 1 << 20, 16 << 20)


class Bystander:
    """A node of another job, whose heartbeats are timed by curl on one connection."""

    def __init__(self, scheduler: Scheduler) -> None:
        tls = scheduler.certs / "node"
        self.url = f"https://{scheduler.address}/muster.v1.Scheduler"
        self.curl = [*scheduler.prefix, "curl", "-sS", "--fail", "--cacert", f"{tls}/ca.crt"]
        self.curl += ["--cert", f"{tls}/tls.crt", "--key", f"{tls}/tls.key"]
        self.curl += ["-H", "content-type:application/json", "-d"]
        request = json.dumps({"job": "bystander", "workers": 1, "nodeTimeoutMs": 3600000})
        reply = subprocess.check_output([*self.curl, request, f"{self.url}/Register"])
        self.beat = json.dumps({"lease": json.loads(reply)["lease"]})

    def start(self) -> "subprocess.Popen[str]":
        flags = ["--rate", "20/s", "--write-out", "%{stderr}%{time_total}\n"]
        command = [*self.curl, self.beat, *flags, *[f"{self.url}/Heartbeat"] * 1200]
        return subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        )


class Course:
    def __init__(self, scheduler: Scheduler, hosts: list[str]) -> None:
        self.scheduler = scheduler
        self.hosts = hosts
        self.bystander = Bystander(scheduler)
        self.beats_us: dict[bool, list[float]] = {False: [], True: []}

    def time(self, sizes: tuple[int, ...], *, is_relayed: bool) -> Times:
        for host in self.hosts:
            network.filter_input(host, *[f"{network.NO_DIALS} drop"] * is_relayed)
        programs = self.scheduler.programs
        command = ["env", f"MUSTER_DIAL_ONLY={int(is_relayed)}", str(programs / "muster"), "bench"]
        command += Trial(programs, "allreduce", len(self.hosts), sizes, 500).flags()
        with self.bystander.start() as curl:
            try:
                times = times_of(run_job(self.scheduler, self.hosts, command))
            finally:
                curl.terminate()
            # The first includes the handshake, and the last may be cut short.
            beats = curl.communicate()[1].split()[1:-1]
        self.beats_us[is_relayed] += [float(seconds) * 1e6 for seconds in beats]
        return times

    def compare(self, label: str, sizes: tuple[int, ...], rounds: int) -> None:
        results = interleave(
            {way: partial(self.time, sizes, is_relayed=way) for way in (False, True)}, rounds
        )
        shares = combine(truediv, results[False], results[True])
        for size in sizes:
            print_row(
                f"{size_name(size)}, {label}",
                *(time_name(medians(results[way])[size]) for way in (False, True)),
                spread([share[size] for share in shares], ".2f"),
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if not network.is_allowed():
        sys.exit("The relay's benchmark needs the right to make network namespaces.")
    with cluster(options.build.resolve() / "bin", 4, ["--relay-listen", ":7472"]) as (
        scheduler,
        hub,
        hosts,
    ):
        course = Course(scheduler, hosts)
        print_head("Allreduce under TLS, 4 hosts", "Direct", "Relayed", "Share of direct speed")
        course.compare("unlimited links", SIZES, options.rounds)
        for name, pick in (("median", statistics.median), ("slowest", max)):
            cells = (time_name(pick(course.beats_us[way])) for way in (False, True))
            print_row(f"A heartbeat meanwhile, {name}", *cells, "")
        for host in hosts:
            network.limit_rate(host, 1000)
        course.compare("hosts at 1 Gbit/s", SIZES[-1:], options.rounds)
        network.limit_rate(hub, 1000, "hub")
        course.compare("the relay at 1 Gbit/s too", SIZES[-1:], options.rounds)


if __name__ == "__main__":
    main()
