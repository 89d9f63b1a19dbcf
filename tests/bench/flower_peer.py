"""Flower's server, or one of its clients, for the federated benchmark.

They use `start_server` and `start_client`: one standing gRPC stream for each client, FedAvg in
place, and no evaluation. That is Flower's shortest path: a SuperLink stores every message on its
way, and a SuperNode polls for it and starts a process to handle it.
"""

import argparse
import importlib
import os
import sys
from pathlib import Path
from typing import Any

from federated_load import Floats, Trainer, initial_tensors

os.environ |= {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1"}
# It reads those variables as it loads.
flwr: Any = importlib.import_module("flwr")


def serve(options: argparse.Namespace) -> None:
    strategy = flwr.server.strategy.FedAvg(
        fraction_evaluate=0,
        min_fit_clients=options.clients,
        min_available_clients=options.clients,
        accept_failures=False,
        initial_parameters=flwr.common.ndarrays_to_parameters(initial_tensors(options.bytes)),
        inplace=True,
    )
    server = flwr.server.Server(client_manager=flwr.server.SimpleClientManager(), strategy=strategy)
    server.set_max_workers(options.threads)
    files = (options.certs / "server" / name for name in ("ca.crt", "tls.crt", "tls.key"))
    flwr.server.start_server(
        server_address=options.address,
        server=server,
        config=flwr.server.ServerConfig(num_rounds=options.iterations),
        certificates=tuple(path.read_bytes() for path in files),
    )
    # It stays until it is told to go, so that its peak memory can be read.
    sys.stdin.read()


def client_of(trainer: Trainer) -> Any:
    def fit(_: object, tensors: list[Floats], __: object) -> tuple[list[Floats], int, object]:
        trainer.train(tensors)
        return tensors, trainer.samples, {}

    return type("Client", (flwr.client.NumPyClient,), {"fit": fit})().to_client()


def take_part(options: argparse.Namespace) -> None:
    trainer = Trainer(options.index, options.clients)
    flwr.client.start_client(
        server_address=options.address,
        client=client_of(trainer),
        root_certificates=(options.certs / "server/ca.crt").read_bytes(),
        insecure=False,
    )
    trainer.report()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("address")
    parser.add_argument("certs", type=Path)
    parser.add_argument("clients", type=int)
    parser.add_argument("index", type=int, nargs="?", help="of a client; without it, the server")
    parser.add_argument("--bytes", type=int)
    parser.add_argument("--iterations", type=int)
    parser.add_argument("--threads", type=int, help="how many clients it serves at once")
    options = parser.parse_args()
    serve(options) if options.index is None else take_part(options)


if __name__ == "__main__":
    main()
