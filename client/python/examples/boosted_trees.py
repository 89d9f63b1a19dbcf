"""Gradient-boosted trees that tell shirts from T-shirts.

    muster run -n 3 -- python boosted_trees.py

Each rank keeps a share of the rows, and only their histograms travel. Those are sums of whole
numbers, which no order of adding changes: so any number of ranks grow exactly the same trees.
"""

import argparse
import json
from pathlib import Path

import fashion_mnist
import numpy as np
from numpy.typing import NDArray

import muster

BINS = 16
UNIT = 1 << 20  # The scale of the fixed-point gradients.
PENALTY = 1.0
RATE = 0.3

Rows = NDArray[np.uint8]
Floats = NDArray[np.float64]
Splits = list[tuple[int, int]]
"""For each inner node, breadth first: a pixel, and its highest bin that goes left."""


def load(directory: Path, part: str, world: muster.Communicator) -> tuple[Rows, Floats]:
    pixels, labels = fashion_mnist.load(directory, part)
    own = np.flatnonzero((labels == 0) | (labels == 6))[world.rank :: world.size]
    return pixels[own, ::3] // np.uint8(256 // BINS), (labels[own] == 6).astype(np.float64)


def descend(rows: Rows, splits: Splits) -> NDArray[np.int64]:
    """Returns each row's node, counted along the level below those splits."""
    node = np.zeros(len(rows), np.int64)
    table = np.array(splits, np.int64).reshape(-1, 2)
    for _ in range(len(splits).bit_length()):
        node = 2 * node + 1 + (rows[np.arange(len(rows)), table[node, 0]] > table[node, 1])
    return node - len(splits)


def add_up(
    world: muster.Communicator, cells: NDArray[np.int64], size: int, slopes: Floats
) -> Floats:
    """Returns the two derivatives' sums over all ranks' rows, for each cell."""
    weights = np.repeat(slopes, cells.shape[1], axis=1)
    sums = np.array([np.bincount(cells.ravel(), weight, size) for weight in weights], np.int64)
    world.allreduce(sums)
    return sums / UNIT


def grow(
    world: muster.Communicator, rows: Rows, slopes: Floats, depth: int
) -> tuple[Splits, Floats]:
    splits: Splits = []
    columns = rows.shape[1]
    for level in range(depth):
        cells = (descend(rows, splits)[:, None] * columns + np.arange(columns)) * BINS
        histogram = add_up(
            world, np.add(cells, rows, dtype=np.int64), 2**level * columns * BINS, slopes
        )
        left = histogram.reshape(2, 2**level, columns, BINS).cumsum(axis=3)
        right = left[..., -1:] - left
        gain = left[0] ** 2 / (left[1] + PENALTY) + right[0] ** 2 / (right[1] + PENALTY)
        splits += [divmod(int(node.argmax()), BINS) for node in gain]
    first, second = add_up(world, descend(rows, splits)[:, None], 2**depth, slopes)
    return splits, -RATE * first / (second + PENALTY)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=fashion_mnist.DIRECTORY)
    parser.add_argument("--trees", type=int, default=20)
    parser.add_argument("--depth", type=int, default=4, choices=range(1, 9))
    parser.add_argument("--save", type=Path, help="write the trees there, as JSON")
    options = parser.parse_args()

    with muster.join() as node, node.world() as world:
        rows, labels = load(options.data, "train", world)
        test_rows, test_labels = load(options.data, "t10k", world)
        scores, test_scores = np.zeros(len(rows)), np.zeros(len(test_rows))
        trees = []
        for _ in range(options.trees):
            chance = 1 / (1 + np.exp(-scores))
            slopes = np.round(UNIT * np.array([chance - labels, chance * (1 - chance)]))
            splits, leaves = grow(world, rows, slopes, options.depth)
            scores += leaves[descend(rows, splits)]
            test_scores += leaves[descend(test_rows, splits)]
            trees.append({"splits": splits, "leaves": leaves.tolist()})

        right, total = world.allreduce(
            np.array([np.sum((test_scores > 0) == test_labels), len(test_labels)])
        )
        if world.rank == 0:
            print(f"{len(trees)} trees on {world.size} ranks: test accuracy {right / total:.4f}")
            if options.save:
                options.save.write_text(json.dumps(trees))


if __name__ == "__main__":
    main()
