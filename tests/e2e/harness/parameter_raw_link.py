"""The parameter server's protocol, for requests that the library would not make."""

import io
import struct

import numpy as np

from harness import schema
from harness.parameter_job import FOREVER_MS

HELLO, PROBE, CLAIM, FILL, PUSH, AWAIT, READ, SET_ROWS = range(1, 9)
WITHDRAW = 11
OK, INVALID_ARGUMENT, UNIMPLEMENTED, UNAVAILABLE = 0, 3, 12, 14
HEAD_BYTES = 256


class RawLink:
    """A worker's link to one server, on which the test speaks the protocol itself."""

    def __init__(self, worker, rank, name="a", **hello):
        self.worker = worker
        route = worker.do(f"route muster/parameters/{rank}")["message"].split()
        assert route[0] == "2"
        self.layout = int(route[2], 16)
        prefix = f"muster/parameters/{route[3]}"
        for command in (
            f"set {prefix}/from/{name}",
            f"set {prefix}/bell",
            f"pair {prefix}/from/{name}",
        ):
            worker.do(command)
        hello = {"session": 1, "step_timeout_ms": FOREVER_MS} | hello
        assert self.ask(HELLO, hello=hello).status == OK

    def begin_send(self, data):
        (path := self.worker.path()).write_bytes(data)
        return self.worker.give(None, str(path)).begin("send")

    def receive(self, size):
        self.worker.give(None, f"zeros:{size}", out=(path := self.worker.path())).do("receive")
        return path.read_bytes()

    def tell(self, kind, payload=b"", **fields):
        fields = {"layout": self.layout, "frames": [len(payload)] * bool(payload)} | fields
        text = schema.message("muster.v1.ParameterRequest", kind=kind, **fields).SerializeToString()
        whole = (struct.pack("<II", 2, len(text)) + text).ljust(HEAD_BYTES, b"\0")
        frames = map(io.BytesIO(payload).read, fields["frames"])
        for part in filter(None, (whole[:HEAD_BYTES], whole[HEAD_BYTES:], *frames)):
            self.begin_send(part).succeed()

    def ask(self, *arguments, **fields):
        self.tell(*arguments, **fields)
        head = self.receive(HEAD_BYTES)
        reply = schema.message("muster.v1.ParameterReply")
        end = 8 + struct.unpack_from("<I", head, 4)[0]
        rest = self.receive(end - HEAD_BYTES) if end > HEAD_BYTES else b""
        reply.ParseFromString((head + rest)[8:end])
        return reply

    def check_refusal(self, status, words, *arguments, **fields):
        reply = self.ask(*arguments, **fields)
        assert (reply.status, words in reply.message) == (status, True), reply


def floats(*values):
    return np.array(values, "<f4").tobytes()
