"""What the scripts in this folder share. None of them knows which launcher started it."""

import json
import os

import torch
import torch.distributed as dist
from torch import nn


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 8))


def samples(count, seed=0):
    return torch.randn(count, 8, generator=torch.Generator().manual_seed(seed))


def train(model, seed, steps=4):
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.05)
    for step in range(steps):
        optimizer.zero_grad()
        model(samples(4, 100 * seed + step)).square().mean().backward()
        optimizer.step()
    return optimizer


def report(parameters):
    """Prints this rank's place, what its default group runs on, and the weights."""
    whole = [one.full_tensor() if hasattr(one, "full_tensor") else one for one in parameters]
    backend = type(dist.group.WORLD._get_backend(torch.device("cpu")))
    facts = {"rank": dist.get_rank(), "size": dist.get_world_size(), "module": backend.__module__}
    facts["weights"] = torch.cat([one.flatten() for one in whole]).tolist()
    os.write(1, f"\n{json.dumps(facts)}\n".encode())
    dist.barrier()
