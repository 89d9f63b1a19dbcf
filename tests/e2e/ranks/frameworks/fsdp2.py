import torch.distributed as dist
from torch.distributed.fsdp import fully_shard

from common import network, report, train

dist.init_process_group("gloo")
mesh = dist.init_device_mesh("cpu", (dist.get_world_size(),))
model = network()
for module in (model[0], model[2], model):
    fully_shard(module, mesh=mesh)
train(model, dist.get_rank())
report(model.parameters())
dist.destroy_process_group()
