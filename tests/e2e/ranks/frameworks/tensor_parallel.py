import os

import torch.distributed as dist
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

from common import network, report, train

# The mesh makes the default group itself, and names no backend.
mesh = dist.init_device_mesh("cpu", (int(os.environ["WORLD_SIZE"]),))
model = parallelize_module(network(), mesh, {"0": ColwiseParallel(), "2": RowwiseParallel()})
train(model, 0)
report(model.parameters())
dist.destroy_process_group()
