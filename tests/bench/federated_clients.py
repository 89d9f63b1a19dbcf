"""Some of the federated benchmark's clients of Muster, in a thread each."""

import argparse
import contextlib
import socket
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

from federated_load import Trainer

from muster import MusterError, Status
from muster.federated import Client, Model

MOST_BYTES_OF_DROPOUT = 32 << 10


def pump(source: socket.socket, sink: socket.socket, left: float) -> None:
    with contextlib.suppress(OSError):
        while (data := source.recv(65536)) and (left := left - len(data)) > 0:
            sink.sendall(data)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)


def open_broken_path(server: str) -> str:
    """An address of the server whose connections carry notes, but break under an update."""
    host, _, port = server.partition(":")
    listener = socket.create_server((host, 0))

    def accept() -> None:
        while near := listener.accept()[0]:
            far = socket.create_connection((host, int(port)))
            for arguments in ((near, far, MOST_BYTES_OF_DROPOUT), (far, near, float("inf"))):
                arguments[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=pump, args=arguments, daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()
    return f"{host}:{listener.getsockname()[1]}"


def take_part(client: Client, trainer: Trainer) -> Trainer:
    def train(weights: Model, _: object) -> tuple[Model, int]:
        trainer.train(weights.values())
        return weights, trainer.samples

    while True:
        try:
            client.run(train)
        except MusterError as error:
            if not trainer.drops_out or error.status != Status.UNAVAILABLE:
                raise
        else:
            return trainer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("server")
    parser.add_argument("certs", type=Path)
    parser.add_argument("clients", type=int, help="those of higher indices drop out")
    parser.add_argument("indices", type=int, nargs="+")
    options = parser.parse_args()
    broken = open_broken_path(options.server)
    clients = {
        index: Client(
            options.server if index < options.clients else broken,
            tls_dir=options.certs / f"client-{index}",
            timeout=None if index < options.clients else 0.001,
        )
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
