"""Makes groups whose backend's name begins with "nccl", and drives the plug-in within each.

PyTorch's own NCCL needs a GPU, so its fake process group stands for it.
Usage: nccl_groups.py LIBRARY DIRECTORY
"""

import ctypes
import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d
from torch.testing._internal.distributed import fake_pg

cases = ctypes.CDLL(sys.argv[1])
root = Path(sys.argv[2])
rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
dist.Backend.register_backend(
    "nccl_stand_in", fake_pg._create_fake_pg, extended_api=True, devices=["cpu", "cuda"]
)


def drive(name):
    (root / name).mkdir(exist_ok=True)
    cases.net_cases_run(bytes(root / name), b"ring")


def count_networks():
    tasks = Path("/proc/self/task").glob("*/comm")
    return sum(task.read_text() == "muster-send\n" for task in tasks)


os.environ["NCCL_NET"] = "Socket"
dist.init_process_group("cuda:nccl_stand_in,cpu:gloo")
assert os.environ["NCCL_NET"] == "muster"
dist.new_group([0, 1])
assert count_networks() == 1
# Libraries call this themselves, for groups that reach outside the default one.
c10d._new_process_group_helper(
    1, 0, [], "nccl_stand_in", dist.HashStore(), group_name="own", timeout=dist.default_pg_timeout
)
# Muster's backend may shut down before NCCL has sent its last bytes.
dist.group.WORLD._get_backend(torch.device("cpu")).shutdown()
drive("default")
dist.destroy_process_group()
assert count_networks() == 0

dist.init_process_group("nccl_stand_in", f"file://{root}/store", rank=rank, world_size=size)
drive("file")
dist.destroy_process_group()

dist.init_process_group("gloo")
assert count_networks() == 0
dist.new_group([0, 1], backend="nccl_stand_in")
assert count_networks() == (rank < 2)
if rank < 2:
    os.environ["WORLD_SIZE"] = "2"
    drive("subgroup")
dist.all_reduce(total := torch.ones(1))
assert total == size
dist.destroy_process_group()
