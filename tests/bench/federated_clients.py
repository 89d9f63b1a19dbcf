"""Some of the federated benchmark's clients of Muster, in a thread each."""

import argparse
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

from federated_load import Trainer

from muster.federated import Client, Model


def take_part(client: Client, trainer: Trainer) -> Trainer:
    def train(weights: Model, _: object) -> tuple[Model, int]:
        trainer.train(weights.values())
        return weights, trainer.samples

    client.run(train)
    return trainer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("server")
    parser.add_argument("certs", type=Path)
    parser.add_argument("clients", type=int)
    parser.add_argument("indices", type=int, nargs="+")
    options = parser.parse_args()
    clients = {
        index: Client(options.server, tls_dir=options.certs / f"client-{index}")
        for index in options.indices
    }
    with ThreadPoolExecutor(len(clients)) as pool:
        runs = [pool.submit(take_part, clients[i], Trainer(i, options.clients)) for i in clients]
        try:
            for run in as_completed(runs):
                run.result().report()
        finally:
            for client in clients.values():
                client.close()


if __name__ == "__main__":
    main()
