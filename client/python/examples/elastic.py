"""Training that goes on while ranks die and come back. Kill one, and watch.

muster run -n 3 --on-failure shrink --restarts 5 -- python elastic.py
"""

import argparse
import time
import zlib
from pathlib import Path

import fashion_mnist
import torch
from torch import nn

from muster.torch import Elastic


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=fashion_mnist.DIRECTORY)
    parser.add_argument("--steps", type=int, default=3000)
    options = parser.parse_args()

    pixels, labels = map(torch.from_numpy, fashion_mnist.load(options.data, "train"))
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(784, 128), nn.Tanh(), nn.Linear(128, 10))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.002)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, options.steps)

    with Elastic(model, optimizer, extras=[schedule]) as elastic:
        world, last_step_at = elastic.world if not elastic.has_left else None, time.monotonic()
        for step in elastic.steps(options.steps):
            batch = elastic.batch(len(labels), 128)
            loss = nn.functional.cross_entropy(model(pixels[batch] / 255), labels[batch])
            loss.backward()
            if not elastic.step(samples=len(batch), loss=loss):
                continue
            schedule.step()
            if elastic.rank == 0 and elastic.world is not world:
                pause_ms = 1000 * (time.monotonic() - last_step_at)
                print(f"step {step}: on {elastic.size} ranks, after a pause of {pause_ms:.0f} ms")
            elif elastic.rank == 0 and step % 250 == 0:
                print(f"step {step}: loss {elastic.metrics['loss']:.4f}")
            world, last_step_at = elastic.world, time.monotonic()

    if not elastic.has_left:
        pixels, labels = map(torch.from_numpy, fashion_mnist.load(options.data, "t10k"))
        accuracy = (model(pixels / 255).argmax(1) == labels).float().mean()
        weights = nn.utils.parameters_to_vector(model.parameters()).detach().numpy()
        print(
            f"rank {elastic.rank}: {elastic.completed} steps, test accuracy {accuracy:.4f}, "
            f"weights' crc32 {zlib.crc32(weights):08x}"
        )


if __name__ == "__main__":
    main()
