"""A federated server on stock grpcio that passes each call on to a real one, as the same client.
It records all that it is sent, and a test makes it lie or lose calls."""

import contextlib
import functools
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import grpc

from harness import WAIT_LIMIT_S, schema
from harness.members import verdict

ROUNDS = dict(enumerate(["keys", "shares", "update", "signatures", "reconstruct"], 1))
# What a client does after its start, in order.
STEPS = [f"{verb} {name}" for name in ROUNDS.values() for verb in ("post", "get")][:-1]


class LostError(Exception):
    """A hook raises this to end the call with a status after which no client retries."""


@dataclass
class Call:
    client: str
    step: str
    requests: list

    @property
    def data(self):
        return b"".join(request.data for request in self.requests[1:])


def step_of(method, request):
    if method in ("PostNote", "GetNotes"):
        return f"{method.partition('Note')[0].lower()} {ROUNDS[request.round]}"
    return "post update" if method == "Upload" else method.lower()


class FederationProxy:
    """The proxy. A test may set two hooks: `hear(call, request)` may change a request, and
    `tell(call, parts)` may change the parts of an accepted download. All of a download's notes are
    in its last part."""

    def __init__(self, server):
        self.server = server
        self.calls = []
        self.hear = self.tell = lambda *_: None
        handlers = {}
        for name, (method, kind) in schema.methods().items():
            if ".Federation/" in name:
                serve = functools.partial(self.pass_on, name, kind)
                handlers[method.name] = getattr(grpc, f"{kind}_rpc_method_handler")(
                    serve if kind.endswith("stream") else lambda *a, f=serve: next(f(*a)),
                    schema.class_of(method.input_type).FromString,
                    lambda message: message.SerializeToString(),
                )
        service = grpc.method_handlers_generic_handler("muster.v1.Federation", handlers)
        self.front = grpc.server(ThreadPoolExecutor(32), [service])
        authority, *pair = (
            (server.certs / "server" / name).read_bytes()
            for name in ("ca.crt", "tls.key", "tls.crt")
        )
        credentials = grpc.ssl_server_credentials([pair], authority, require_client_auth=True)
        self.address = f"127.0.0.1:{self.front.add_secure_port('127.0.0.1:0', credentials)}"
        self.front.start()

    def close(self):
        self.front.stop(None).wait(WAIT_LIMIT_S)

    def made(self, step):
        return {call.client: call for call in self.calls if call.step == step}

    def notes(self, round_name):
        return {name: c.requests[0].note for name, c in self.made(f"post {round_name}").items()}

    def record(self, call, request):
        self.hear(call, request)
        call.requests.append(request)
        return request

    def pass_on(self, name, kind, given, context):
        method = schema.methods()[name][0]
        first = next(given) if kind.startswith("stream") else given
        client = context.auth_context()["x509_common_name"][0].decode()
        call = Call(client, step_of(method.name, first), [])
        try:
            self.record(call, first)
        except LostError:
            context.abort(grpc.StatusCode.DATA_LOSS, "it drops out")
        self.calls.append(call)

        def requests():
            yield first
            with contextlib.suppress(grpc.RpcError):
                yield from (self.record(call, request) for request in given)

        with schema.channel(self.server.address, self.server.certs / client) as channel:
            context.add_callback(channel.close)
            ask = getattr(channel, kind)(
                f"/{name}",
                lambda message: message.SerializeToString(),
                schema.class_of(method.output_type).FromString,
            )
            try:
                answer = ask(
                    requests() if kind.startswith("stream") else first, timeout=WAIT_LIMIT_S
                )
                if kind == "unary_stream":
                    yield from self.download(call, answer)
                else:
                    yield from answer if kind == "stream_stream" else [answer]
            except grpc.RpcError as error:
                context.abort(error.code(), error.details())

    def download(self, call, stream):
        parts = []
        for part in stream:
            if verdict(part.answer) == "PENDING":
                yield part
            elif len(parts) > 1 and call.step != "start":
                parts[-1].MergeFrom(part)
            else:
                parts.append(part)
        if verdict(parts[0].answer) == "ACCEPTED":
            self.tell(call, parts)
        yield from parts
