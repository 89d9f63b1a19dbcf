"""What the clients of both federated servers do, and how they report it."""

import json
import sys
import time
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

TENSORS = 10

Floats = NDArray[np.float32]


def initial_tensors(model_bytes: int) -> list[Floats]:
    random = np.random.default_rng(0)
    return [random.random(model_bytes // TENSORS // 4, np.float32) for _ in range(TENSORS)]


class Trainer:
    """Client k stands for k + 1 samples, and adds (k + 1) / clients to every weight. It checks on
    a sample of each model that the server has moved it by the weighted mean of that."""

    def __init__(self, index: int, clients: int) -> None:
        self.drops_out = index >= clients
        self.samples = index + 1
        self.change = self.samples / clients
        self.mean_change = (2 * clients + 1) / 3 / clients
        self.expected: Floats | None = None
        self.arrivals: list[float] = []

    def train(self, tensors: Iterable[Floats]) -> None:
        self.arrivals.append(time.monotonic())
        probes = []
        for tensor in tensors:
            probes.append(tensor[:: len(tensor) // 7].copy())
            tensor += np.float32(self.change)
        probe = np.concatenate(probes)
        if self.expected is not None and not np.allclose(probe, self.expected, atol=1e-4):
            raise RuntimeError("the server's mean is wrong")
        self.expected = probe + np.float32(self.mean_change)

    def report(self) -> None:
        """When each iteration's model had arrived, on the clock that all processes share."""
        sys.stdout.write(json.dumps(self.arrivals) + "\n")
        sys.stdout.flush()
