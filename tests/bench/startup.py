"""From the word to start until 32 local ranks have passed a barrier, beside PyTorch with Gloo."""

import argparse
import importlib
import multiprocessing
import os
import socket
import statistics
import subprocess
import tempfile
import time
from multiprocessing.connection import Connection
from pathlib import Path

from daemon import Scheduler

RANKS = 32
SETTLE_S = 1


def time_muster(scheduler: Scheduler, job: str, transport: str) -> float:
    env = scheduler.environment(job, RANKS) | {"MUSTER_TRANSPORT": transport}
    pipe = subprocess.PIPE
    program = scheduler.programs / "first_barrier"
    ranks = [subprocess.Popen([program], stdin=pipe, stdout=pipe, env=env) for _ in range(RANKS)]
    time.sleep(SETTLE_S)
    start = time.perf_counter()
    for rank in ranks:
        assert rank.stdin is not None
        rank.stdin.write(b"\n")
        rank.stdin.flush()
    lines = [rank.stdout.readline() for rank in ranks if rank.stdout]
    elapsed = time.perf_counter() - start
    assert sorted(int(line) for line in lines) == list(range(RANKS))
    for rank in ranks:
        assert rank.stdin is not None
        rank.stdin.close()
    assert [rank.wait() for rank in ranks] == [0] * RANKS
    return elapsed


def be_torch_rank(rank: int, parent: Connection) -> None:
    distributed = importlib.import_module("torch.distributed")
    store = distributed.TCPStore("127.0.0.1", parent.recv())
    distributed.init_process_group("gloo", store=store, rank=rank, world_size=RANKS)
    distributed.barrier()
    parent.send(distributed.get_world_size())
    parent.recv()


def time_torch() -> float:
    """Its store is up beforehand, as our scheduler is, and torch has been imported."""
    distributed = importlib.import_module("torch.distributed")
    pipes = [multiprocessing.Pipe() for _ in range(RANKS)]
    ranks = [
        multiprocessing.get_context("fork").Process(target=be_torch_rank, args=(rank, pipe[1]))
        for rank, pipe in enumerate(pipes)
    ]
    for rank in ranks:
        rank.start()
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        port = placeholder.getsockname()[1]
    store = distributed.TCPStore("127.0.0.1", port, is_master=True, wait_for_workers=False)
    time.sleep(SETTLE_S)
    start = time.perf_counter()
    for ours, _ in pipes:
        ours.send(store.port)
    assert [ours.recv() for ours, _ in pipes] == [RANKS] * RANKS
    elapsed = time.perf_counter() - start
    for rank in ranks:
        rank.kill()
        rank.join()
    return elapsed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    peer = f"PyTorch {importlib.import_module('torch').__version__} with Gloo, plaintext"
    times: dict[str, list[float]] = {peer: [], "auto": [], "tls": []}
    with (
        tempfile.TemporaryDirectory() as directory,
        Scheduler(options.build / "bin", Path(directory), keeps_state=False) as scheduler,
    ):
        for index in range(options.rounds):
            times[peer].append(time_torch())
            for transport in ("auto", "tls"):
                times[transport].append(time_muster(scheduler, f"{transport}{index}", transport))
    print(f"| {RANKS} ranks | To the first barrier | Against PyTorch |\n| --- | --- | --- |")
    for name, seconds in times.items():
        ratios = [ours / theirs for ours, theirs in zip(seconds, times[peer], strict=True)]
        spread = f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
        label, shown = (name, "") if name == peer else (f"Muster, `{name}`", spread)
        print(f"| {label} | {statistics.median(seconds) * 1000:.0f} ms | {shown} |")


if __name__ == "__main__":
    main()
