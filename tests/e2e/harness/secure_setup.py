"""A server whose plan has secure aggregation or privacy, a proxy for it, and library clients."""

import json

import numpy as np

from harness import until
from harness.fl_proxy import FederationProxy
from harness.members import Member
from harness.pythons import RANKS, built_python
from harness.secure_reference import published
from harness.servers import Server, client_directory, write_plan

NAMES = ("ann", "bob", "cy", "dee", "eve")
BASE = {"w": np.random.default_rng(0).normal(size=(50, 100))}


class ClientPool:
    """Clients of the library in one process. Each moves the weights at random, and `moves` and
    `samples` record its last update."""

    def __init__(self, spawn, certs, directory, base=BASE):
        self.certs = certs
        self.directory = directory
        self.base = base
        self.random = np.random.default_rng(1)
        self.moves, self.samples, self.demands = {}, {}, {}
        self.process = spawn(*built_python(), RANKS / "federated_clients.py")

    def send(self, name, address, moves=None, options=(), **more):
        fresh = {k: self.random.normal(size=v.shape).astype(v.dtype) for k, v in self.base.items()}
        self.moves[name] = fresh if moves is None else moves
        self.samples[name] = more.pop("samples", int(self.random.integers(1, 100)))
        np.savez(self.directory / name, **self.moves[name])
        options = dict(options) | self.demands.get(name, {})
        if not options.get("insecure") and "tls_dir" not in options:
            options["tls_dir"] = client_directory(self.certs, name)
        order = {"name": name, "server": address, "file": self.directory / f"{name}.npz"}
        order |= {"samples": self.samples[name], "metrics": {}, "options": options}
        self.process.tell(json.dumps(order | more, default=str))

    def collect(self, count):
        self.results = {one["name"]: one for one in (self.process.answer() for _ in range(count))}
        return {name: result["error"] for name, result in self.results.items()}

    def attempt(self, names, address, **orders):
        """Has each named client take part, and returns each one's error, or None."""
        for name in names:
            self.send(name, address, **orders)
        return self.collect(len(names))

    def expected(self, names, base, tensor="w", **terms):
        changes = [(base + self.moves[name].get(tensor, 0)).astype("f8") - base for name in names]
        return published(base, changes, [self.samples[name] for name in names], **terms)


class SecureSetup:
    """A server, a recording proxy in front of it, and a pool of clients."""

    def __init__(self, spawn, certs, directory, base=BASE, **fields):
        self.pool = ClientPool(spawn, certs, directory, base)
        self.plan = write_plan(directory, base, **{"clients": len(NAMES)} | fields)
        flags = "--plan", self.plan, "--state", directory / "state", "--ops-listen", "127.0.0.1:0"
        self.server = Server(spawn, certs, *flags).await_serving()
        self.proxy = FederationProxy(self.server)

    def attempt(self, names=NAMES, **orders):
        self.proxy.calls.clear()
        return self.pool.attempt(names, self.proxy.address, **orders)

    def report(self, attempt):
        def find():
            return [
                one for one in self.server.status()["history"] if one["attempt"] == f"{attempt}"
            ]

        return until(find)[0]

    def model(self, **request):
        return Member(self.server, "admin").model(wait_ms=30000, **request)
