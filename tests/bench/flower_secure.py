"""Flower's SecAgg+ for the federated benchmark: its server's workflow, or a host of its clients.

It needs a `Grid`, which in production is a SuperLink that stores each message, and SuperNodes that
poll for it and start a process. The one here is the least that could do: a Unix socket without TLS
to standing processes, which also say at once that a client has dropped out.
"""

import argparse
import importlib
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from multiprocessing.connection import Client, Connection, Listener
from types import SimpleNamespace
from typing import Any

from federated_load import Trainer, initial_tensors
from flower_peer import client_of, flwr

app: Any = importlib.import_module("flwr.app")
mods: Any = importlib.import_module("flwr.client.mod")
identity: Any = importlib.import_module("flwr.supercore.task_identity").TaskIdentity
identity.run_id = identity.node_id = identity.task_id = 1
FIRST_NODE = 100


def context_of(node: int) -> Any:
    return app.Context(1, node, {}, app.RecordDict(), {})


class Grid:
    def __init__(self, hosts: list[Connection], clients: int) -> None:
        self.hosts = hosts
        self.clients = clients
        self.run = SimpleNamespace(run_id=1)

    def get_node_ids(self) -> range:
        return range(FIRST_NODE, FIRST_NODE + self.clients)

    def exchange(self, messages: list[Any], place: int) -> list[Any]:
        replies = []
        for message in messages:
            if message.metadata.dst_node_id % len(self.hosts) == place:
                self.hosts[place].send(message)
                replies.append(self.hosts[place].recv())
        return [reply for reply in replies if reply is not None]

    def send_and_receive(self, messages: list[Any], **_: object) -> list[Any]:
        with ThreadPoolExecutor(len(self.hosts)) as pool:
            groups = pool.map(partial(self.exchange, messages), range(len(self.hosts)))
            return [reply for group in groups for reply in group]


def serve(path: str, count: int, sizes: list[int]) -> None:
    clients, threshold, model_bytes, iterations = sizes
    with Listener(path, backlog=count) as listener:
        hosts = [listener.accept() for _ in range(count)]
    strategy = flwr.server.strategy.FedAvg(
        fraction_evaluate=0,
        min_fit_clients=clients,
        min_available_clients=clients,
        initial_parameters=flwr.common.ndarrays_to_parameters(initial_tensors(model_bytes)),
    )
    config = flwr.server.ServerConfig(num_rounds=iterations)
    workflows = flwr.server.workflow
    secure = workflows.SecAggPlusWorkflow(clients, threshold, max_weight=clients)
    context = flwr.server.LegacyContext(context_of(0), config, strategy)
    workflows.DefaultWorkflow(fit_workflow=secure)(Grid(hosts, clients), context)
    for host in hosts:
        host.send(None)
    sys.stdin.read()


def host_clients(path: str, counted: int) -> None:
    nodes: dict[int, tuple[Trainer, Any]] = {}
    clients = flwr.clientapp.ClientApp(
        lambda context: client_of(nodes[context.node_id][0]), [mods.secaggplus_mod]
    )
    with Client(path) as server:
        while (message := server.recv()) is not None:
            node = message.metadata.dst_node_id
            if node not in nodes:
                nodes[node] = Trainer(node - FIRST_NODE, counted), context_of(node)
            trainer, context = nodes[node]
            # Like Muster's, a dropout does its work, and its update is lost on the way.
            is_lost = trainer.drops_out and bool(message.content.array_records)
            reply = clients(message, context)
            if is_lost:
                context.state = app.RecordDict()
            server.send(None if is_lost else reply)
    for trainer, _ in nodes.values():
        trainer.report()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("socket")
    parser.add_argument("count", type=int, help="of hosts; for a host, of the clients that stay")
    parser.add_argument("--serve", type=int, nargs=4, help="clients, threshold, bytes, iterations")
    options = parser.parse_args()
    if options.serve:
        serve(options.socket, options.count, options.serve)
    else:
        host_clients(options.socket, options.count)


if __name__ == "__main__":
    main()
