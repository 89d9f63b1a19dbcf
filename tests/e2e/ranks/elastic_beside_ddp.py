"""Trains under DistributedDataParallel and then under Elastic, in mixed precision, on 2 ranks."""

import torch
import torch.distributed as dist
from torch import nn

from muster.torch import Elastic

STEPS = 12
torch.manual_seed(0)
words, targets = torch.randint(50, (STEPS, 2, 2, 8)), 3 * torch.randn(STEPS, 2, 2, 8, 1)


def build():
    torch.manual_seed(0)
    layers = [nn.Embedding(50, 16, sparse=True), nn.BatchNorm1d(16), nn.Linear(16, 1)]
    model = nn.Sequential(*layers)
    optimizers = [
        torch.optim.SparseAdam(model[0].parameters(), lr=0.01),
        torch.optim.SGD(model[1:].parameters(), lr=0.01, momentum=0.9),
    ]
    return model, optimizers, torch.amp.GradScaler("cpu", growth_interval=3)


def backward(model, scaler, step, rank, part):
    with torch.autocast("cpu", torch.float16):
        loss = nn.functional.mse_loss(model(words[step, rank, part]), targets[step, rank, part])
    scaler.scale(loss).backward()


dist.init_process_group("muster", "muster://")
rank = dist.get_rank()
theirs, optimizers, their_scaler = build()
wrapped = nn.parallel.DistributedDataParallel(theirs)
for step in range(STEPS):
    theirs.zero_grad()
    with wrapped.no_sync():
        backward(wrapped, their_scaler, step, rank, 0)
    backward(wrapped, their_scaler, step, rank, 1)
    for optimizer in optimizers:
        their_scaler.step(optimizer)
    their_scaler.update()
dist.destroy_process_group()

ours, optimizers, our_scaler = build()
overflows = 0
with Elastic(ours, optimizers, scaler=our_scaler) as elastic:
    for step in elastic.steps(STEPS):
        for part in range(2):
            backward(ours, our_scaler, step, elastic.rank, part)
        assert elastic.step()
        overflows += elastic.has_overflowed

assert 0 < overflows < STEPS
assert our_scaler.state_dict() == their_scaler.state_dict()
torch.testing.assert_close(list(ours.parameters()), list(theirs.parameters()), rtol=0, atol=1e-4)
assert not torch.equal(ours[0].weight, build()[0][0].weight)
print("passed")
