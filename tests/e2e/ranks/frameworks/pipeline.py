import torch
import torch.distributed as dist
from torch.distributed.pipelining import PipelineStage, Schedule1F1B

from common import network, report, samples

dist.init_process_group("gloo")
rank, size = dist.get_rank(), dist.get_world_size()
layers = network()
stage = PipelineStage(layers, rank, size, torch.device("cpu"))
schedule = Schedule1F1B(stage, 4, loss_fn=torch.nn.functional.mse_loss)
optimizer = torch.optim.SGD(layers.parameters(), lr=0.1)
for step in range(3):
    optimizer.zero_grad()
    inputs = [samples(8, step)] if rank == 0 else []
    schedule.step(*inputs, target=samples(8, step).sin() if rank == size - 1 else None)
    optimizer.step()
report(layers.parameters())
dist.destroy_process_group()
