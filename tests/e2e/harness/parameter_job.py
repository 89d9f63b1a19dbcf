"""A job of real servers and workers, beside the reference that it should equal."""

import operator

import numpy as np

from harness import BUILD, until
from harness import parameter_reference as reference
from harness.parameter_driver import Worker
from harness.servers import Server

ASYNCHRONOUS = 2
FOREVER_MS = 3600000


class Job:
    """Servers are s0, s1... and workers w0, w1... Each server has a state directory of its own.
    `disks` may map a server's name to the Disk that its directory is on."""

    def __init__(self, cluster, directory, servers, workers, flags=(), disks=None, **settings):
        self.disks = disks or {}
        self.cluster = cluster
        self.directory = directory
        self.flags = flags
        self.settings = {"on_failure": "wait", "finish_timeout": 0} | settings
        sizes = {"servers": servers, "workers": workers}
        self.workers = [self.start_worker(f"w{i}", **sizes) for i in range(workers)]
        self.servers = [self.start_server(f"s{i}", **sizes) for i in range(servers)]
        for worker in self.workers:
            worker.succeed()
        self.model = {}
        self.random = np.random.default_rng(1)

    def start_server(self, name, **settings):
        flags = ["--state", self.directory / name, "--ops-listen", "127.0.0.1:0", *self.flags]
        if name in self.disks:
            settings["prefix"] = self.disks[name].prefix
        return Server.in_job(self.cluster, name, *flags, **self.settings | settings)

    def start_worker(self, name, **settings):
        """Starts a worker, without waiting for its join to be answered."""
        program = BUILD / "bin/parameter_worker"
        process = self.cluster.node(program, node_id=name, **self.settings | settings)
        return Worker(process, self.directory).begin("join")

    def open(self, **options):
        self.options = {"step_timeout_ms": FOREVER_MS} | options
        self.all("open", **self.options)
        return self

    def all(self, verb, **fields):
        for worker in self.workers:
            worker.begin(verb, **fields)
        return [worker.succeed() for worker in self.workers]

    def noise(self, *shape):
        return self.random.standard_normal(shape).astype(np.float32)

    def dense(self, name, count, **optimizer):
        values = self.noise(count)
        self.model[name] = reference.Dense(values, **optimizer)
        self.declare("dense", name, values, optimizer)

    def table(self, name, **fields):
        self.model[name] = reference.Table(**fields)
        self.declare("table", name, None, fields)

    def declare(self, verb, name, values, fields):
        self.model[name].declare = lambda worker: worker.give(name, values).do(verb, **fields)
        for worker in self.workers:
            worker.give(name, values)
        self.all(verb, **fields)

    def small_model(self):
        """Declares a small model. Its optimisers have state, so a step that is counted twice or
        skipped changes all later weights."""
        self.dense("w", 1000, kind=reference.ADAM, learning_rate=0.1)
        self.table("e", width=3, seed=7, init_scale=0.5, learning_rate=0.1, momentum=0.9)
        return self

    def introduce(self, worker):
        """Opens a handle on a worker that has joined, and declares the model again."""
        answer = worker.do("open", **self.options)
        for tensor in self.model.values():
            tensor.declare(worker)
        return answer

    def gradients(self):
        def of(tensor):
            if isinstance(tensor, reference.Dense):
                return self.noise(len(tensor.row.weights))
            ids = self.random.integers(0, 100, 40).tolist()
            return ids, self.noise(len(ids), tensor.shape[1])

        return {name: of(tensor) for name, tensor in self.model.items()}

    def begin_step(self, workers=None):
        """Begins a push on each worker, and returns the pushes for `end_step`."""
        pushes = []
        for worker in self.workers if workers is None else workers:
            pushes.append(self.gradients())
            worker.begin_push(pushes[-1])
        return pushes

    def end_step(self, pushes, workers=None):
        reference.step(self.model, pushes)
        return [worker.succeed() for worker in workers or self.workers]

    def train(self, steps, workers=None):
        for _ in range(steps):
            answers = self.end_step(self.begin_step(workers), workers)
        return answers

    def read(self, worker=None):
        """Reads all that training may have touched, and some rows that it has not."""
        worker = worker or self.workers[0]
        dense = {
            n: len(t.row.weights) for n, t in self.model.items() if isinstance(t, reference.Dense)
        }
        tables = {n: t.shape[1] for n, t in self.model.items() if n not in dense}
        rows = {name: worker.look_up(name, range(120), width) for name, width in tables.items()}
        return worker.pull(**dense) | rows

    def expected(self):
        return {
            name: each.row.weights
            if isinstance(each, reference.Dense)
            else each.look_up(range(120))
            for name, each in self.model.items()
        }

    def check(self, worker=None):
        found = self.read(worker)
        for name, values in self.expected().items():
            np.testing.assert_allclose(found[name], values, rtol=1e-4, atol=1e-5, err_msg=name)

    def await_metric(self, name, value, servers=None, at_least=False):
        matches = operator.ge if at_least else operator.eq
        for server in servers or self.servers:
            until(lambda s=server: matches(s.metrics()[f"muster_parameter_{name}"], value))

    def checkpoints(self, server):
        return sorted((self.directory / f"s{server}/parameters").iterdir())
