"""DistributedDataParallel on Fashion-MNIST. Only the backend's name has to do with Muster.

muster run -n 2 -- python ddp.py [--backend gloo]
"""

import argparse
from pathlib import Path

import fashion_mnist
import torch
import torch.distributed as dist
from torch import nn


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="muster")
    parser.add_argument("--data", type=Path, default=fashion_mnist.DIRECTORY)
    parser.add_argument("--epochs", type=int, default=1)
    options = parser.parse_args()

    dist.init_process_group(options.backend)
    pixels, labels = map(torch.from_numpy, fashion_mnist.load(options.data, "train"))
    sampler = torch.utils.data.DistributedSampler(labels)
    torch.manual_seed(dist.get_rank())
    layers = nn.Linear(784, 128), nn.BatchNorm1d(128), nn.Tanh(), nn.Linear(128, 10)
    model = nn.parallel.DistributedDataParallel(nn.Sequential(*layers))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9)

    for epoch in range(options.epochs):
        sampler.set_epoch(epoch)
        for step, batch in enumerate(torch.tensor(list(sampler)).split(64)):
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(pixels[batch] / 255), labels[batch])
            loss.backward()
            optimizer.step()
            if step % 20 == 0:
                total = loss.detach().clone()
                dist.all_reduce(total)
                if dist.get_rank() == 0:
                    print(f"epoch {epoch}  step {step}  loss {total / dist.get_world_size():.6f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
