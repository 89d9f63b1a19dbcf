"""A model of embeddings that learns Fashion-MNIST on a parameter server.

    python embeddings.py [--servers 2] [--workers 3] [--staleness 2]

That makes throwaway certificates, and starts a scheduler, the servers and the workers. An image is
a bag of 196 words, one for each square of 2 by 2 pixels: its place, and its pixels to two bits.
The servers hold a row for each word that has been seen, and the dense layer above their sum.
`work` is all that a worker needs.
"""

import argparse
import os
import sys
from pathlib import Path

import fashion_mnist
import local_cluster
import numpy as np
from numpy.typing import NDArray

import muster
from muster.parameters import Adam, Floats, LazyAdam, Parameters

WIDTH = 16
BATCH = 64
SQUARES = 14 * 14

Whole = NDArray[np.int64]


def words_of(pixels: NDArray[np.uint8]) -> Whole:
    squares = (pixels >> 6).reshape(-1, 14, 2, 14, 2).swapaxes(2, 3).reshape(-1, SQUARES, 4)
    return np.asarray(squares @ (1, 4, 16, 64) + 256 * np.arange(SQUARES), np.int64)


def forward(
    parameters: Parameters, dense: dict[str, Floats], words: Whole
) -> tuple[Floats, Floats]:
    """Returns the hidden layer, and the logarithm of each class's probability."""
    hidden = np.tanh(parameters.look_up("words", words).sum(axis=1) / 14)
    scores = hidden @ dense["weight"] + dense["bias"]
    return hidden, scores - np.logaddexp.reduce(scores, axis=1, keepdims=True)


def step(parameters: Parameters, words: Whole, labels: Whole) -> float:
    dense = parameters.pull()
    hidden, logarithms = forward(parameters, dense, words)
    wanted = np.eye(10, dtype=np.float32)[labels]
    slope = (np.exp(logarithms) - wanted) / len(labels)
    word_slope = (slope @ dense["weight"].T) * (1 - hidden**2) / 14
    rows = np.repeat(word_slope[:, None], SQUARES, axis=1)
    parameters.push({"words": (words, rows), "weight": hidden.T @ slope, "bias": slope.sum(axis=0)})
    return float(-np.sum(wanted * logarithms) / len(labels))


def accuracy(parameters: Parameters, directory: Path) -> float:
    pixels, labels = fashion_mnist.load(directory, "t10k")
    dense = parameters.pull()
    parts = (forward(parameters, dense, words_of(part))[1] for part in np.array_split(pixels, 20))
    return float(np.mean(np.concatenate([part.argmax(axis=1) for part in parts]) == labels))


def work(node: muster.Node, parameters: Parameters, options: argparse.Namespace) -> None:
    random = np.random.default_rng(node.rank)
    weight = np.random.default_rng(0).normal(0, 0.25, (WIDTH, 10)).astype(np.float32)
    parameters.init_table("words", WIDTH, LazyAdam(0.02), rows=256 * SQUARES, init_scale=0.1)
    parameters.init_dense("weight", weight, Adam(0.01))
    parameters.init_dense("bias", np.zeros(10, np.float32), Adam(0.01))

    pixels, labels = fashion_mnist.load(options.data, "train")
    own = np.arange(node.rank, len(labels), options.workers)
    losses = []
    for number in range(1, options.steps + 1):
        batch = random.choice(own, BATCH)
        losses.append(step(parameters, words_of(pixels[batch]), labels[batch]))
        if node.rank == 0 and (number == 1 or number % 50 == 0):
            print(f"step {number}: loss {np.mean(losses[-50:]):.4f}", flush=True)
    node.barrier("trained")
    if node.rank == 0:
        where = f"{parameters.status.servers} servers and {options.workers} workers"
        print(f"{where}: test accuracy {accuracy(parameters, options.data):.4f}")


def run_everything(options: argparse.Namespace) -> None:
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    with local_cluster.started() as cluster:
        os.environ |= {
            "MUSTER_SCHEDULER": cluster.daemon("scheduler"),
            "MUSTER_JOB": "embeddings",
            "MUSTER_SERVERS": str(options.servers),
            "MUSTER_WORKERS": str(options.workers),
            "MUSTER_TLS_DIR": str(cluster.certs / "node"),
        }
        members = [cluster.start_daemon("server") for _ in range(options.servers)]
        members += [cluster.start(sys.executable, *sys.argv) for _ in range(options.workers)]
        for member in members:
            member.wait()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=fashion_mnist.DIRECTORY)
    parser.add_argument("--servers", type=int, default=2, choices=range(1, 17), metavar="1..16")
    parser.add_argument("--workers", type=int, default=3, choices=range(1, 17), metavar="1..16")
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--staleness", type=int, help="train asynchronously, within that bound")
    options = parser.parse_args()
    if "MUSTER_SCHEDULER" not in os.environ:
        run_everything(options)
        return
    with (
        muster.join() as node,
        Parameters(
            node,
            mode="synchronous" if options.staleness is None else "asynchronous",
            staleness=options.staleness or 0,
            on_lost_steps="warn",  # After a server's crash, go on from its checkpoint.
        ) as parameters,
    ):
        work(node, parameters, options)


if __name__ == "__main__":
    main()
