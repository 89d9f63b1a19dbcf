"""Forms worlds of 1,000 and 10,000 nodes, holds the larger, and restarts its scheduler."""

import argparse
import contextlib
import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from daemon import Scheduler

BYSTANDERS = 2


@dataclass
class Storm:
    handshakes_s: float
    forming_s: float
    memory_bytes: int  # The peak, above that of a scheduler with only the bystanders.
    sent_bytes: int


@contextlib.contextmanager
def started(
    *command: str | Path, env: dict[str, str] | None = None
) -> Iterator["subprocess.Popen[str]"]:
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=env) as process:
        try:
            yield process
        finally:
            process.kill()


def expect(process: "subprocess.Popen[str]", field: str, value: str) -> dict[str, int]:
    assert process.stdout is not None
    line = json.loads(process.stdout.readline() or "{}")
    assert line.get(field) == value, line
    return dict(line)


def check_whole(scheduler: Scheduler, count: int) -> None:
    for name, size in (("swarm", count), ("bystander", BYSTANDERS)):
        job = scheduler.job(name)
        assert (job["state"], job["epoch"]) == ("JOB_STATE_READY", "1"), job["firstCause"]
        assert [node["state"] for node in job["nodes"]] == ["NODE_STATE_ACTIVE"] * size


def hold_and_restart(
    scheduler: Scheduler, swarm: "subprocess.Popen[str]", count: int, seconds: int
) -> None:
    before = scheduler.cpu_seconds()
    time.sleep(seconds)
    load = (scheduler.cpu_seconds() - before) / seconds
    check_whole(scheduler, count)
    print(f"{count} nodes beat for {seconds} s, and none was lost; the scheduler used ", end="")
    print(f"{load:.0%} of a core and peaked at {scheduler.peak_memory_bytes() / 1e6:.0f} MB")
    scheduler.kill()
    scheduler.start()
    back = expect(swarm, "what", "back")
    time.sleep(min(seconds, 30))
    check_whole(scheduler, count)
    print(f"after kill -9, all were back in {back['ms'] / 1000:.1f} s, and none was lost")
    print(f"the slowest heartbeat on an open connection took {back['slowestMs']} ms", flush=True)


def storm(programs: Path, count: int, hold_s: int) -> Storm:
    with contextlib.ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        scheduler = stack.enter_context(Scheduler(programs, directory, keeps_state=True))
        bare_ms = subprocess.check_output([programs / "handshakes", scheduler.certs, str(count)])
        env = scheduler.environment("bystander", BYSTANDERS)
        scripted_rank = (programs / "scripted_rank", "join", "exit after_ms=3600000")
        for bystander in [
            stack.enter_context(started(*scripted_rank, env=env)) for _ in range(BYSTANDERS)
        ]:
            expect(bystander, "status", "OK")

        idle_bytes = scheduler.peak_memory_bytes()
        swarm = stack.enter_context(
            started(programs / "swarm", scheduler.address, scheduler.certs / "node", str(count))
        )
        formed = expect(swarm, "what", "formed")
        result = Storm(
            int(bare_ms) / 1000,
            formed["ms"] / 1000,
            scheduler.peak_memory_bytes() - idle_bytes,
            scheduler.sent_bytes(),
        )
        check_whole(scheduler, count)
        if hold_s > 0:
            hold_and_restart(scheduler, swarm, count, hold_s)
        return result


def row(label: str, storms: list[Storm], count: int) -> list[float]:
    ratios = [each.forming_s / each.handshakes_s for each in storms]
    bare, forming, memory, sent = (
        statistics.median(column)
        for column in zip(*(vars(s).values() for s in storms), strict=True)
    )
    print(
        f"| {label} | {bare:.1f} s | {forming:.1f} s | {statistics.median(ratios):.2f} "
        f"({min(ratios):.2f} to {max(ratios):.2f}) | {memory / 1e6:.0f} MB, "
        f"{memory / count / 1000:.0f} KB a node | {sent / 1e6:.1f} MB |"
    )
    return [bare, forming, memory, sent]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("--nodes", type=int, default=10000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--hold", type=int, default=300, metavar="SECONDS")
    options = parser.parse_args()
    programs = options.build / "bin"
    few, many = [], []
    for left in reversed(range(options.rounds)):
        few.append(storm(programs, options.nodes // 10, 0))
        many.append(storm(programs, options.nodes, 0 if left else options.hold))
    print("\n| Nodes | Handshakes alone | To form the world | Ratio | Memory | Bytes sent |")
    print("| --- " * 6 + "|")
    small = row(f"{options.nodes // 10:,}", few, options.nodes // 10)
    large = row(f"{options.nodes:,}", many, options.nodes)
    growth = [f"{b / a:.1f}x" for a, b in zip(small, large, strict=True)]
    print("| Growth | {} | {} | | {} | {} |".format(*growth))


if __name__ == "__main__":
    main()
