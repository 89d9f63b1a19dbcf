"""gRPC's interoperability cases: grpcio against our server, and our client against grpcio."""

import contextlib
import queue
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import h2.events
import h2.settings
import pytest
from harness import BUILD, WAIT_LIMIT_S, run, schema, wire

SERVICE = "grpc.testing.TestService"
SIZES_IN, SIZES_OUT = [27182, 8, 1828, 45904], [31415, 9, 2653, 58979]
LARGE = {"response_size": 314159, "payload": {"body": bytes(271828)}}
INITIAL = ("x-grpc-test-echo-initial", "test_initial_metadata_value")
TRAILING = ("x-grpc-test-echo-trailing-bin", b"\xab\xab\xab")
SPECIAL = "\t\ntest with whitespace\r\nand Unicode BMP \u263a and non-BMP \U0001f608\t\n"


def turn(size_in, size_out):
    return {"payload": {"body": bytes(size_in)}, "response_parameters": [{"size": size_out}]}


@pytest.fixture
def ours(spawn, certs):
    server = spawn(BUILD / "bin/interop_server", certs / "scheduler")
    with schema.channel(server.line(), certs / "node") as server.channel:
        server.method = lambda name: schema.callable_of(server.channel, f"{SERVICE}/{name}")
        yield server


@contextlib.contextmanager
def conversation(method, **options):
    requests = queue.Queue()
    try:
        yield requests, method(iter(requests.get, None), **{"timeout": WAIT_LIMIT_S} | options)
    finally:
        requests.put(None)


def test_our_server_with_unary_and_one_way_calls(ours):
    assert ours.method("EmptyCall")({}, WAIT_LIMIT_S).ByteSize() == 0
    assert ours.method("UnaryCall")(LARGE, WAIT_LIMIT_S).payload.body == bytes(314159)
    parts = ({"payload": {"body": bytes(size)}} for size in SIZES_IN)
    assert ours.method("StreamingInputCall")(parts, WAIT_LIMIT_S).aggregated_payload_size == 74922
    wishes = {"response_parameters": [{"size": size} for size in SIZES_OUT]}
    responses = ours.method("StreamingOutputCall")(wishes, WAIT_LIMIT_S)
    assert [response.payload.body for response in responses] == [bytes(n) for n in SIZES_OUT]


@pytest.mark.parametrize("turns", [4, 0], ids=["ping_pong", "empty_stream"])
def test_our_server_in_conversation(ours, turns):
    with conversation(ours.method("FullDuplexCall")) as (requests, responses):
        for index in range(turns):
            requests.put(turn(SIZES_IN[index], SIZES_OUT[index]))
            assert next(responses).payload.body == bytes(SIZES_OUT[index])
    assert (list(responses), responses.code()) == ([], grpc.StatusCode.OK)


def test_our_server_echoes_metadata(ours):
    _, unary = ours.method("UnaryCall").with_call(LARGE, WAIT_LIMIT_S, [INITIAL, TRAILING])
    duplex = ours.method("FullDuplexCall")(iter([turn(9, 9)]), WAIT_LIMIT_S, [INITIAL, TRAILING])
    assert len(list(duplex)) == 1
    for call in (unary, duplex):
        assert INITIAL in call.initial_metadata()
        assert TRAILING in call.trailing_metadata()


@pytest.mark.parametrize("text", ["test status message", SPECIAL, " 100% "])
def test_our_server_echoes_a_status(ours, text):
    request = {"response_status": {"code": 2, "message": text}}
    unary = ours.method("UnaryCall").future(request, WAIT_LIMIT_S)
    for call in (unary, ours.method("FullDuplexCall")(iter([request]), WAIT_LIMIT_S)):
        assert (call.code(), call.details()) == (grpc.StatusCode.UNKNOWN, text)


@pytest.mark.parametrize("service", [SERVICE, "grpc.testing.UnimplementedService"])
def test_our_server_without_the_method(ours, service):
    call = ours.channel.unary_unary(f"/{service}/UnimplementedCall").future(b"", WAIT_LIMIT_S)
    assert call.code() == grpc.StatusCode.UNIMPLEMENTED


def test_our_server_with_cancellations_and_a_deadline(ours):
    with conversation(ours.method("StreamingInputCall").future) as (_, call):
        call.cancel()
        assert call.code() == grpc.StatusCode.CANCELLED
    with conversation(ours.method("FullDuplexCall")) as (requests, call):
        requests.put(turn(27182, 31415))
        assert len(next(call).payload.body) == 31415
        call.cancel()
        assert (call.code(), ours.line()) == (grpc.StatusCode.CANCELLED, "cancelled")
    with conversation(ours.method("FullDuplexCall"), timeout=0.001) as (requests, call):
        requests.put({"payload": {"body": bytes(27182)}})
        assert call.code() == grpc.StatusCode.DEADLINE_EXCEEDED
    assert ours.method("EmptyCall")({}, WAIT_LIMIT_S).ByteSize() == 0


class StockService(grpc.GenericRpcHandler):
    def __init__(self):
        self.stream_ended = threading.Event()

    def service(self, details):
        if details.method[1:] not in schema.methods():
            return None
        method, kind = schema.methods()[details.method[1:]]
        return getattr(grpc, f"{kind}_rpc_method_handler")(
            getattr(self, method.name),
            schema.class_of(method.input_type).FromString,
            lambda fields: schema.class_of(method.output_type)(**fields).SerializeToString(),
        )

    @staticmethod
    def echo(context):
        metadata = [tuple(item) for item in context.invocation_metadata()]
        context.send_initial_metadata([INITIAL] if INITIAL in metadata else [])
        context.set_trailing_metadata([TRAILING] if TRAILING in metadata else [])

    @staticmethod
    def obey(request, context):
        if request.HasField("response_status"):
            assert request.response_status.code == 2
            context.abort(grpc.StatusCode.UNKNOWN, request.response_status.message)

    def EmptyCall(self, _request, _context):
        return {}

    def UnaryCall(self, request, context):
        assert request.payload.body == bytes(271828)
        self.echo(context)
        self.obey(request, context)
        return {"payload": {"body": bytes(request.response_size)}}

    def StreamingInputCall(self, requests, context):
        if not context.add_callback(self.stream_ended.set):
            self.stream_ended.set()
        return {"aggregated_payload_size": sum(len(each.payload.body) for each in requests)}

    def StreamingOutputCall(self, request, context):
        self.obey(request, context)
        return ({"payload": {"body": bytes(wish.size)}} for wish in request.response_parameters)

    def FullDuplexCall(self, requests, context):
        context.add_callback(self.stream_ended.set)
        self.echo(context)
        for request in requests:
            yield from self.StreamingOutputCall(request, context)


CASES = """empty_unary large_unary client_streaming server_streaming ping_pong empty_stream
    custom_metadata status_code_and_message special_status_message unimplemented_method
    unimplemented_service cancel_after_begin cancel_after_first_response
    timeout_on_sleeping_server"""


@pytest.mark.parametrize("case", CASES.split())
def test_our_client(certs, case):
    ca, key, chain = (
        (certs / "scheduler" / n).read_bytes() for n in ("ca.crt", "tls.key", "tls.crt")
    )
    service = StockService()
    server = grpc.server(ThreadPoolExecutor(4), [service])
    credentials = grpc.ssl_server_credentials([(key, chain)], ca, require_client_auth=True)
    port = server.add_secure_port("127.0.0.1:0", credentials)
    server.start()
    try:
        run(BUILD / "bin/interop_client", f"127.0.0.1:{port}", certs / "node", case)
        assert case != "cancel_after_first_response" or service.stream_ended.wait(WAIT_LIMIT_S)
    finally:
        server.stop(None).wait()


class Trickster:
    """Answers the large call, in the way that one of gRPC's HTTP/2 cases asks for."""

    def __init__(self, trick):
        self.trick = trick
        self.connections = self.calls = self.most_open = self.pings = self.pongs = 0
        response = schema.message("grpc.testing.SimpleResponse", payload={"body": bytes(314159)})
        self.body = wire.frame(response.SerializeToString())

    def serve(self, connection):
        self.connections += 1
        limit = {h2.settings.SettingCodes.MAX_CONCURRENT_STREAMS: 1}
        with connection:
            peer = wire.Peer(connection, False, limit if self.trick == "max_streams" else None)
            for event in peer.events():
                self.most_open = max(self.most_open, peer.h2.open_inbound_streams)
                self.pongs += isinstance(event, h2.events.PingAckReceived)
                if isinstance(event, h2.events.DataReceived):
                    peer.h2.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
                elif isinstance(event, h2.events.StreamEnded):
                    self.calls += 1
                    self.answer(peer, event.stream_id)

    def ping(self, peer):
        if self.trick == "ping":
            self.pings += 1
            peer.h2.ping(self.pings.to_bytes(8, "big"))

    def answer(self, peer, stream):
        self.ping(peer)
        peer.h2.send_headers(stream, [(":status", "200"), ("content-type", "application/grpc")])
        self.ping(peer)
        if self.trick == "goaway" and self.calls == 1:
            peer.flush()
            peer.socket.sendall(b"\0\0\x08\x07\0\0\0\0\0" + stream.to_bytes(4, "big") + bytes(4))
        size = {"rst_after_header": 0, "rst_during_data": 150000}.get(self.trick, len(self.body))
        piece = 5 if "padding" in self.trick else 16384
        padding = 255 if self.trick == "data_frame_padding" else None
        for start in range(0, size, piece):
            while peer.h2.local_flow_control_window(stream) < piece + 256:
                peer.flush()
                peer.unread += peer.h2.receive_data(peer.socket.recv(65536))
            peer.h2.send_data(stream, self.body[start : min(start + piece, size)], False, padding)
        self.ping(peer)
        if self.trick.startswith("rst"):
            peer.h2.reset_stream(stream)
        else:
            peer.h2.send_headers(stream, [("grpc-status", "0")], end_stream=True)


@pytest.mark.parametrize(
    ("trick", "case", "connections", "calls"),
    [
        ("goaway", "twice", 2, 2),
        ("rst_after_header", "reset", 1, 1),
        ("rst_during_data", "reset", 1, 1),
        ("rst_after_data", "reset", 1, 1),
        ("ping", "twice", 1, 2),
        ("max_streams", "ten_at_once", 1, 11),
        ("data_frame_padding", "large_unary", 1, 1),
        ("no_df_padding_sanity_test", "large_unary", 1, 1),
    ],
)
def test_our_client_against_tricks_of_http2(trick, case, connections, calls):
    server = Trickster(trick)
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as pool:
        listener.settimeout(WAIT_LIMIT_S)
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        client = pool.submit(run, BUILD / "bin/interop_client", address, "", case)
        served = [pool.submit(server.serve, listener.accept()[0]) for _ in range(connections)]
        for task in (client, *served):
            task.result()
    assert (server.calls, server.most_open) == (calls, 1)
    # The client may leave before it has answered those of the last call.
    assert server.pongs >= server.pings // 2
