"""Federated learning of Fashion-MNIST by clients whose shards differ in size and in their labels.

    python federated.py [--secure]

That makes throwaway certificates, the initial model and a plan, and starts a server and the
clients, each a process with a certificate of its own. `take_part` is all that a client needs.
"""

import argparse
import json
import os
import sys
from pathlib import Path
from typing import Any

import fashion_mnist
import local_cluster
import numpy as np
from numpy.typing import NDArray

from muster.federated import Client, Metrics, Weights, save_model

HIDDEN = 128

Floats = NDArray[np.float32]
Labels = NDArray[np.int64]


def initial_weights() -> Weights:
    random = np.random.default_rng(0)
    weights = {}
    for layer, inputs, outputs in (("hidden", 784, HIDDEN), ("output", HIDDEN, 10)):
        matrix = random.normal(0, (2 / inputs) ** 0.5, (inputs, outputs))
        weights[f"{layer}.weight"] = matrix.astype(np.float32)
        weights[f"{layer}.bias"] = np.zeros(outputs, np.float32)
    return weights


def scaled(pixels: NDArray[np.uint8]) -> Floats:
    return np.asarray(pixels / np.float32(255) - np.float32(0.3), np.float32)


def forward(weights: Weights, images: Floats) -> tuple[Floats, Floats]:
    """Returns the hidden layer, and each class's probability."""
    hidden = np.maximum(images @ weights["hidden.weight"] + weights["hidden.bias"], 0)
    scores = hidden @ weights["output.weight"] + weights["output.bias"]
    odds = np.exp(scores - scores.max(axis=1, keepdims=True))
    return hidden, odds / odds.sum(axis=1, keepdims=True)


def descend(weights: Weights, images: Floats, labels: Labels, rate: float) -> float:
    """Takes one step, in place, and returns the sum of the losses before it."""
    hidden, slope = forward(weights, images)
    right = np.arange(len(labels)), labels
    loss = -np.log(slope[right] + 1e-12).sum()
    slope[right] -= 1
    slope *= rate / len(labels)
    hidden_slope = (slope @ weights["output.weight"].T) * (hidden > 0)
    for layer, inputs, change in (("output", hidden, slope), ("hidden", images, hidden_slope)):
        weights[f"{layer}.weight"][...] -= inputs.T @ change
        weights[f"{layer}.bias"][...] -= change.sum(axis=0)
    return float(loss)


def owners(labels: Labels, clients: int) -> Labels:
    """Returns each image's client. Client k has about k + 1 shares, and a mix of classes of its
    own."""
    random = np.random.default_rng(0)
    owner = np.empty(len(labels), np.int64)
    for label in range(10):
        shares = np.arange(1, clients + 1) * random.uniform(0.1, 1, clients) ** 2
        owner[labels == label] = random.choice(
            clients, np.sum(labels == label), p=shares / shares.sum()
        )
    return owner


def take_part(server: str, tls_dir: Path, images: Floats, labels: Labels) -> None:
    def train(weights: Weights, plan: dict[str, Any]) -> tuple[Weights, int, Metrics]:
        order = np.random.default_rng(plan["iteration"]).permutation(len(labels))
        loss = 0.0
        for start in range(0, len(order), plan["batch"]):
            batch = order[start : start + plan["batch"]]
            loss += descend(weights, images[batch], labels[batch], plan["learning_rate"])
        return weights, len(labels), {"loss": loss / len(labels)}

    with Client(server, tls_dir=tls_dir) as client:
        client.run(train)


def write_plan(directory: Path, options: argparse.Namespace) -> Path:
    save_model(directory / "initial.safetensors", initial_weights())
    plan = {
        "name": "fashion-mnist",
        "model": "initial.safetensors",
        "iterations": options.iterations,
        "clients": options.clients,
        "start_window": "5m",
        "keep_models": options.iterations,
        "hyperparameters": {"learning_rate": 0.1, "batch": 64},
    }
    if options.secure:
        plan["secure_aggregation"] = {}
    (directory / "plan.json").write_text(json.dumps(plan))
    return directory / "plan.json"


def run_everything(options: argparse.Namespace) -> None:
    shards = np.bincount(owners(fashion_mnist.load(options.data, "train")[1], options.clients))
    print("images of each client:", *shards, flush=True)
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    with local_cluster.started() as cluster:
        server = cluster.daemon("server", "--plan", write_plan(cluster.directory, options))
        clients = []
        for index in range(options.clients):
            name = f"client-{index}"
            cluster.muster("certs", "issue", cluster.certs, name, "--kind", "client")
            flags = "--server", server, "--tls-dir", cluster.certs / name, "--shard", index
            clients.append(cluster.start(sys.executable, *sys.argv, *flags))

        pixels, labels = fashion_mnist.load(options.data, "t10k")
        with Client(server, tls_dir=cluster.certs / "admin") as observer:
            for iteration in range(1, options.iterations + 1):
                model = observer.model(iteration)
                accuracy = np.mean(forward(model, scaled(pixels))[1].argmax(axis=1) == labels)
                print(f"iteration {iteration}: test accuracy {accuracy:.4f}", flush=True)
        if options.save:
            save_model(options.save, model)
        for client in clients:
            client.wait()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=fashion_mnist.DIRECTORY)
    parser.add_argument("--clients", type=int, default=10, choices=range(1, 33), metavar="1..32")
    parser.add_argument("--iterations", type=int, default=5, choices=range(1, 65), metavar="1..64")
    parser.add_argument("--secure", action="store_true", help="show the server only the sum")
    parser.add_argument("--save", type=Path, help="write the last model there, as safetensors")
    parser.add_argument("--server", help="be only one client, of that server")
    parser.add_argument("--tls-dir", type=Path, help="that client's certificate")
    parser.add_argument("--shard", type=int, default=0, help="that client's number")
    options = parser.parse_args()
    if options.server is None:
        run_everything(options)
        return
    pixels, labels = fashion_mnist.load(options.data, "train")
    own = owners(labels, options.clients) == options.shard
    if not own.any():
        parser.error(f"--shard is {options.shard}: expected 0 to {options.clients - 1}")
    take_part(options.server, options.tls_dir, scaled(pixels[own]), labels[own])


if __name__ == "__main__":
    main()
