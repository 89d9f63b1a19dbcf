"""Trains for so many steps, or until the job has the key "stop". Prints JSON for each new world."""

import json
import sys
import time

import torch
from torch import nn

import muster.torch

torch.manual_seed(0)
x = torch.randn(101, 6, dtype=torch.float64)
y = x.sin().sum(1, keepdim=True)
if len(sys.argv) == 1:
    torch.seed()
model = nn.Sequential(nn.Linear(6, 9), nn.Tanh(), nn.Linear(9, 1)).double()
model.register_buffer("seen", torch.zeros((), dtype=torch.int64))
model.unused = nn.Identity()
model.unused.weight = nn.Parameter(torch.ones(2))
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
schedule = torch.optim.lr_scheduler.MultiStepLR(optimizer, [5, 50], 0.5)


def say(**facts):
    print(json.dumps(facts | {"rank": elastic.rank, "size": elastic.size}), flush=True)


with muster.torch.Elastic(model, optimizer, extras=[schedule]) as elastic:
    kv, world = muster.torch.node().kv if not elastic.has_left else None, None
    for _ in elastic.steps(int(sys.argv[1]) if len(sys.argv) > 1 else 10**9):
        batch = elastic.batch(len(x), 10)
        loss = nn.functional.mse_loss(model(x[batch]), y[batch])
        loss.backward()
        model.seen += elastic.rank
        if elastic.step(len(batch), loss=loss, stop="stop" in kv):
            schedule.step()
            if elastic.world is not world:
                say(what="world", step=elastic.completed, failure=str(elastic.last_failure))
            world = elastic.world
            if elastic.metrics["stop"] > 0:
                break
            time.sleep(0.002)
weights = torch.cat([tensor.flatten() for tensor in model.state_dict().values()]).tolist()
say(what="end", step=elastic.completed, weights=weights, has_left=elastic.has_left)
