"""Times Python's calls on every rank, by the method of `muster bench`, and prints the same JSON.

Usage: python_ranks.py numpy|BACKEND allreduce|ddp|ddp-unsent MILLISECONDS SIZE...
       python_ranks.py elastic ROUNDS MILLISECONDS
"""

import json
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any


class Timer:
    def __init__(self, barrier: Callable[[], Any], highest: Callable[[float], float]) -> None:
        self.barrier = barrier
        self.highest = highest

    def batch(self, call: Callable[[], Any], count: int) -> float:
        self.barrier()
        start = time.perf_counter()
        for _ in range(count):
            call()
        return self.highest(time.perf_counter() - start)

    def median_us(self, call: Callable[[], Any], seconds: float) -> float:
        count, spent = 1, 0.0
        for _ in range(3):
            call()
        while spent < 0.02:
            elapsed = self.batch(call, count)
            spent += elapsed
            count *= 2 if elapsed < 0.00025 else 1
        samples: list[float] = []
        while len(samples) < 5 or sum(samples) < seconds:
            samples.append(self.batch(call, count))
        return statistics.median(samples) / count * 1e6


def report(rank: int, size: int, median_us: float) -> None:
    if rank == 0:
        print(json.dumps({"bytes": size, "medianUs": median_us}))


def check_sum(data: Any, allreduce: Callable[[], Any], rank: int, ranks: int) -> None:
    """Leaves zeroes, which stay finite."""
    data[:] = rank + 1
    allreduce()
    if not (data == ranks * (ranks + 1) / 2).all():
        sys.exit("WRONG RESULT")
    data[:] = 0


def time_numpy(seconds: float, sizes: list[int]) -> None:
    import numpy as np

    import muster

    with muster.join() as node, node.world() as world:
        timer = Timer(world.barrier, lambda x: float(world.allreduce(np.array(x), op="max")))
        for size in sizes:
            data = np.zeros(size // 4, np.float32)
            call = partial(world.allreduce, data)
            check_sum(data, call, world.rank, world.size)
            report(world.rank, size, timer.median_us(call, seconds))


def training_step(size: int, *, sends: bool) -> Callable[[], None]:
    """Layers of 4 MiB on a batch of one, so that the gradients take longest."""
    import torch
    from torch.distributed.algorithms.ddp_comm_hooks.debugging_hooks import noop_hook

    layers = [torch.nn.Linear(1024, 1024, bias=False) for _ in range(size >> 22)]
    model = torch.nn.parallel.DistributedDataParallel(
        torch.nn.Sequential(*layers), gradient_as_bucket_view=True
    )
    if not sends:
        model.register_comm_hook(None, noop_hook)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)
    batch = torch.randn(1, 1024)

    def step() -> None:
        optimizer.zero_grad()
        model(batch).sum().backward()
        optimizer.step()

    return step


def time_torch(backend: str, what: str, seconds: float, sizes: list[int]) -> None:
    import torch
    import torch.distributed as dist

    import muster.torch  # noqa: F401

    def highest(number: float) -> float:
        dist.all_reduce(tensor := torch.tensor(number), dist.ReduceOp.MAX)
        return float(tensor)

    dist.init_process_group(backend, "muster://")
    timer = Timer(dist.barrier, highest)
    for size in sizes:
        data = torch.zeros(size // 4)
        call = partial(dist.all_reduce, data)
        check_sum(data, call, dist.get_rank(), dist.get_world_size())
        timed = call if what == "allreduce" else training_step(size, sends=what == "ddp")
        report(dist.get_rank(), size, timer.median_us(timed, seconds))
    dist.destroy_process_group()


def build_model(name: str) -> tuple[Any, Any]:
    """Gives a model and a batch. The batches are small, so that any overhead shows in full."""
    import torch
    from torch import nn

    torch.manual_seed(0)
    if name == "large":
        layers: list[nn.Module] = [nn.Linear(1024, 1024) for _ in range(8)]
        return nn.Sequential(*layers), torch.randn(16, 1024)
    blocks = [(nn.Linear(64, 64), nn.LayerNorm(64)) for _ in range(100)]
    return nn.Sequential(*(layer for block in blocks for layer in block)), torch.randn(16, 64)


def ddp_step_us(name: str, seconds: float, *, has_views: bool) -> float:
    import torch
    import torch.distributed as dist

    import muster.torch  # noqa: F401

    def step() -> None:
        optimizer.zero_grad()
        wrapped(batch).square().mean().backward()
        optimizer.step()

    def highest(number: float) -> float:
        dist.all_reduce(tensor := torch.tensor(number), dist.ReduceOp.MAX)
        return float(tensor)

    dist.init_process_group("muster", "muster://")
    model, batch = build_model(name)
    wrapped = torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=has_views)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)
    median_us = Timer(dist.barrier, highest).median_us(step, seconds)
    dist.destroy_process_group()
    return median_us


def elastic_step_us(name: str, seconds: float) -> float:
    import numpy as np
    import torch

    from muster.torch import Elastic

    def step() -> None:
        next(steps)
        model(batch).square().mean().backward()
        if not elastic.step(samples=len(batch)):
            sys.exit(f"a step failed: {elastic.last_failure}")

    model, batch = build_model(name)
    with Elastic(model, torch.optim.SGD(model.parameters(), lr=1e-6)) as elastic:
        world, steps = elastic.world, elastic.steps(2**62)
        timer = Timer(world.barrier, lambda x: float(world.allreduce(np.array(x), op="max")))
        return timer.median_us(step, seconds)


def time_elastic_beside_ddp(rounds: int, seconds: float) -> None:
    """The contenders take turns in one process, since importing PyTorch takes seconds."""
    from report import interleave

    for name in ("large", "small"):
        contenders = {
            "DDP": partial(ddp_step_us, name, seconds, has_views=False),
            "DDP with views": partial(ddp_step_us, name, seconds, has_views=True),
            "Elastic": partial(elastic_step_us, name, seconds),
        }
        print(json.dumps({"model": name, "us": interleave(contenders, rounds)}), flush=True)


def main() -> None:
    if sys.argv[1] == "elastic":
        time_elastic_beside_ddp(int(sys.argv[2]), int(sys.argv[3]) / 1000)
        return
    library, what, milliseconds, *words = sys.argv[1:]
    if library == "numpy":
        time_numpy(int(milliseconds) / 1000, [int(word) for word in words])
    else:
        time_torch(library, what, int(milliseconds) / 1000, [int(word) for word in words])


if __name__ == "__main__":
    main()
