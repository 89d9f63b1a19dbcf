"""Federated callers on stock grpcio, and the arithmetic that they expect, in NumPy."""

import contextlib
import queue

import grpc
import numpy as np
import pytest

from harness import BUILD, WAIT_LIMIT_S, environment, schema, until
from harness.servers import TYPES, client_directory, type_name

EXAMPLE = BUILD / "bin/muster-example-federated"


def verdict(answer):
    values = answer.DESCRIPTOR.fields_by_name["verdict"].enum_type.values_by_number
    return values[answer.verdict].name.removeprefix("VERDICT_")


def describe(tensors):
    return [
        {"name": name, "dtype": type_name(array), "shape": array.shape}
        for name, array in tensors.items()
    ]


def data_of(tensors):
    return b"".join(array.tobytes() for array in tensors.values())


def listed(metrics):
    return [{"name": name, "value": value} for name, value in metrics.items()]


@contextlib.contextmanager
def failing(code, *parts):
    with pytest.raises(grpc.RpcError) as caught:
        yield
    assert caught.value.code().name == code, caught.value
    assert all(part in caught.value.details() for part in parts), caught.value


class Upload:
    """One call of Upload, a step at a time."""

    def __init__(self, member, head):
        self.parts = queue.SimpleQueue()
        self.parts.put(head)
        self.call = member.call("Upload", iter(self.parts.get, None))

    def answer(self):
        return next(answer for answer in self.call if verdict(answer) != "PENDING")

    def send(self, data, chunk=65536):
        for start in range(0, len(data), chunk):
            self.parts.put({"data": data[start : start + chunk]})

    def finish(self, data, chunk=65536):
        self.send(data, chunk)
        self.parts.put(None)
        return self.answer()

    def cancel(self):
        self.call.cancel()
        self.parts.put(None)


class Member:
    """A federated client. Each call has a connection of its own, so that no call waits to
    reconnect after a server's restart."""

    def __init__(self, server, name):
        self.server = server
        self.directory = client_directory(server.certs, name)
        self.channels = []

    def call(self, method, request):
        self.channels.append(schema.channel(self.server.address, self.directory))
        callable_ = schema.callable_of(self.channels[-1], f"muster.v1.Federation/{method}")
        return callable_(request, timeout=WAIT_LIMIT_S)

    def receive(self, call):
        """Returns the answer, and keeps the head and the weights if they came."""
        first, *rest = (part for part in call if verdict(part.answer) != "PENDING")
        if first.HasField("head"):
            data, self.head, self.weights = b"".join(part.data for part in rest), first.head, {}
            for tensor in first.head.tensors:
                array = np.frombuffer(data, TYPES[tensor.dtype], int(np.prod(tensor.shape)))
                self.weights[tensor.name] = array.reshape(tensor.shape)
                data = data[array.nbytes :]
            assert not data
        return first.answer

    def start(self, **request):
        return self.receive(self.call("Start", request))

    def insist(self, method, request):
        """Repeats the call until the server has left safe mode, in which it starts."""

        def ask():
            answer = self.receive(self.call(method, request))
            return verdict(answer) != "SAFE_MODE" and answer

        return until(ask)

    def admitted(self):
        answer = self.insist("Start", {"wait_ms": 30000})
        assert verdict(answer) == "ACCEPTED", answer
        return self

    def model(self, **request):
        answer = self.insist("GetModel", request)
        assert verdict(answer) == "ACCEPTED", answer
        return self.weights

    def upload(self, head, data, chunk=65536):
        upload = Upload(self, head)
        try:
            answer = upload.answer()
            return upload.finish(data, chunk) if verdict(answer) == "PROCEED" else answer
        finally:
            upload.cancel()

    def head_of(self, tensors, samples=1, **metrics):
        update = {"attempt": self.head.attempt, "samples": samples, "metrics": listed(metrics)}
        return {"update": update | {"tensors": describe(tensors)}}

    def update(self, tensors, samples=1, chunk=65536, **metrics):
        return self.upload(self.head_of(tensors, samples, **metrics), data_of(tensors), chunk)

    def deliver(self, tensors, samples=1, **metrics):
        answer = self.update(tensors, samples, **metrics)
        assert (verdict(answer), answer.is_repeat) == ("ACCEPTED", False), answer


def iterate(members, seed):
    """Runs one iteration, in which each member moves the weights at random. Gives what they
    sent."""
    random = np.random.default_rng(seed)
    updates = []
    for member in [member.admitted() for member in members]:
        moved = {
            name: np.asarray(array + random.normal(size=array.shape)).astype(array.dtype)
            for name, array in member.weights.items()
        }
        updates.append((moved, int(random.integers(1, 1000))))
        member.deliver(*updates[-1])
    return updates


def mean_of(updates, name):
    given = [
        (tensors[name].astype("f8"), samples) for tensors, samples in updates if name in tensors
    ]
    return sum(array * samples for array, samples in given) / sum(samples for _, samples in given)


def example(spawn, certs, address, name, shard=1):
    return spawn(EXAMPLE, address, shard, env=environment(tls_dir=client_directory(certs, name)))
