"""Callers that are slow, idle, deaf or too many. The limits of time and number are tried on the RPC
layer's own server, which can be given small ones."""

import base64
import contextlib
import ssl
from pathlib import Path

import h2.events
import h2.settings
import pytest
from harness import BUILD, MUSTERD, Cluster, plain_build_only, schema, succeed, until, wire

EMPTY = "grpc.testing.TestService/EmptyCall"
WATCH = "grpc.health.v1.Health/Watch"
REFLECT = "grpc.reflection.v1.ServerReflection/ServerReflectionInfo"
REFUSED_STREAM = 7
DEAF = {h2.settings.SettingCodes.INITIAL_WINDOW_SIZE: 0}
DEADLINE_EXCEEDED, RESOURCE_EXHAUSTED, UNAVAILABLE = 4, 8, 14


@pytest.fixture
def serve(spawn, certs):
    def start(limits):
        server = spawn(BUILD / "bin/interop_server", certs / "scheduler", f"limits {limits}")
        server.address = server.line()
        server.caller = lambda settings=None: wire.Caller(server.address, certs / "node", settings)
        return server

    return start


def request(name, **fields):
    return wire.frame(schema.message(name, **fields).SerializeToString())


def check_served(caller):
    caller.start(EMPTY, wire.frame(b""))
    assert caller.outcome() == (0, "")


def begin_handshake(address, certs):
    """Says hello, hears the answer, and says no more."""
    outgoing = ssl.MemoryBIO()
    tls = wire.client_context(certs / "node").wrap_bio(
        ssl.MemoryBIO(), outgoing, False, "localhost"
    )
    with contextlib.suppress(ssl.SSLWantReadError):
        tls.do_handshake()
    connection = wire.dial(address)
    connection.sendall(outgoing.read())
    assert connection.recv(1)
    return connection


def test_a_caller_beyond_the_connections_is_told_the_limit(serve):
    server = serve("connections=2")
    first, second, third = (server.caller() for _ in range(3))
    third.start(EMPTY, wire.frame(b""))
    assert third.outcome() == (UNAVAILABLE, "the daemon has its limit of 2 connections")
    third.await_event(h2.events.ConnectionTerminated)
    first.socket.close()
    for _ in range(2):
        check_served(second)
    check_served(server.caller())


def test_strangers_make_way_for_members(serve):
    server = serve("strangers=4 handshake_ms=3600000")
    member = server.caller()
    idle = [wire.dial(server.address) for _ in range(10)]
    assert [wire.read_to_end(connection) for connection in idle[:6]] == [b""] * 6
    check_served(server.caller())
    check_served(member)
    assert "4 have not shown who they are and 1 have; the limits are 4 and" in server.logged()


@pytest.mark.lengthy
def test_the_slowest_of_the_unfinished_handshakes_makes_way(serve, certs):
    server = serve("handshakes=2 handshake_ms=3600000")
    stalled = [begin_handshake(server.address, certs) for _ in range(2)]
    check_served(server.caller())
    wire.read_to_end(stalled[0])
    assert server.logged().count("the slowest of the 2 that may be unfinished") == 1


def test_a_handshake_has_its_time(serve, certs):
    server = serve("handshake_ms=1500")
    context = wire.client_context(certs / "node")
    mute = context.wrap_socket(wire.dial(server.address), server_hostname="localhost")
    for connection in (mute, begin_handshake(server.address, certs), wire.dial(server.address)):
        wire.read_to_end(connection)
    assert "did not finish its handshake within the limit of 1.5 s" in server.logged()


def test_a_request_has_its_time(serve):
    caller = serve("request_ms=300").caller()
    caller.start(EMPTY, b"\0\0", ends=False)
    words = "the request did not arrive within the limit of 300 ms"
    assert caller.outcome() == (DEADLINE_EXCEEDED, words)


def test_headers_that_never_end_have_their_time(serve):
    server = serve("request_ms=300")
    caller = server.caller()
    caller.flush()
    caller.socket.sendall(b"\0\0\x01\x01\0\0\0\0\x01\x83")
    assert caller.outcome() is None
    assert "did not arrive within the limit of 300 ms" in server.logged()


@pytest.mark.lengthy
def test_an_idle_connection_is_closed_and_one_with_a_call_is_not(serve):
    server = serve("idle_ms=3000")
    busy = server.caller()
    turn = request("grpc.testing.StreamingOutputCallRequest")
    stream = busy.start("grpc.testing.TestService/FullDuplexCall", turn, ends=False)
    assert server.caller().await_event(h2.events.ConnectionTerminated).error_code == 0
    busy.h2.end_stream(stream)
    assert busy.outcome() == (0, "")


def test_a_caller_that_reads_nothing_is_dropped(serve):
    server = serve("stall_ms=200")
    deaf = server.caller(DEAF)
    deaf.start(EMPTY, wire.frame(b""))
    assert deaf.outcome() is None
    assert "muster://node/node, at 127.0.0.1" in server.logged()
    assert "read nothing within the limit of 200 ms" in server.logged()


def test_streams_beyond_the_limit_are_refused_and_their_refusals_are_bounded(cluster, certs):
    """It never acknowledges the limit, and never reads."""
    context = wire.client_context(certs / "node")
    with context.wrap_socket(wire.dial(cluster.address), server_hostname="localhost") as connection:
        connection.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0")
        requests = (
            b"\0\0\x06\x01\x04" + stream.to_bytes(4, "big") + b"\x83\x87\x84\x01\x01x"
            for stream in range(1, 20_000_000, 2)
        )
        with pytest.raises((ConnectionError, ssl.SSLError)):
            connection.makefile("wb").writelines(requests)
    assert cluster.admin("ListJobs")["jobs"] == []


def test_calls_that_wait_for_their_callers_are_bounded_over_all_callers(serve):
    server = serve("calls=20")
    slow = server.caller()
    streams = [slow.start(EMPTY, ends=False) for _ in range(21)]
    refused = slow.await_event(h2.events.StreamReset)
    assert (refused.stream_id, refused.error_code) == (streams[-1], REFUSED_STREAM)
    assert "the daemon has its limit of 20 calls" in server.logged()
    check_served(server.caller())


def hold_streams(address, directory, count):
    """Half of them watch the health, and half use reflection."""
    callers = [wire.Caller(address, directory) for _ in range(count // 256)]
    for caller in callers:
        for _ in range(128):
            caller.start(WATCH, wire.frame(b""))
            caller.start(REFLECT, wire.frame(b""), ends=False)
        for _ in range(256):
            caller.await_event(h2.events.DataReceived)
    return callers


def watch_once(address, directory):
    caller = wire.Caller(address, directory)
    caller.start(WATCH, wire.frame(b""))
    with caller.socket:
        return dict(caller.await_event(h2.events.ResponseReceived).headers).get("grpc-message")


def test_health_and_reflection_streams_are_bounded_for_each_identity(cluster, certs):
    callers = hold_streams(cluster.address, certs / "node", 1024)
    assert "limit of 1024 health and reflection" in watch_once(cluster.address, certs / "node")
    assert watch_once(cluster.address, certs / "admin") is None
    callers[0].socket.close()
    until(lambda: watch_once(cluster.address, certs / "node") is None)


def test_half_sent_requests_are_bounded_over_all_callers(cluster, certs):
    caller = wire.Caller(cluster.address, certs / "node")
    for _ in range(65):
        caller.start("muster.v1.Scheduler/Register", wire.frame(bytes(2**20))[:-99], ends=False)
    code, message = caller.outcome()
    assert (code, "limit of 67108864 bytes" in message) == (UNAVAILABLE, True)
    caller.socket.close()
    until(lambda: "jobs" in cluster.admin("ListJobs"))


@plain_build_only
def test_readers_that_never_read_cannot_grow_the_scheduler(spawn, certs):
    cluster = Cluster(spawn, certs, flags=["--ops-listen", "127.0.0.1:0"])
    ranks = cluster.world(1, job="bystander")
    (lease,) = cluster.control_nodes("job", "a")
    value = base64.b64encode(bytes(500_000)).decode()
    cluster.call("KeyValue/SetValue", {"lease": lease, "key": "k", "value": value})
    asked = request("muster.v1.GetValueRequest", lease=lease, key="k")
    callers, outcomes = [], []
    for _ in range(60):
        callers.append(wire.Caller(cluster.address, certs / "node", DEAF))
        for _ in range(40):
            callers[-1].start("muster.v1.KeyValue/GetValue", asked)
        outcomes.append(callers[-1].outcome())
    assert (outcomes[0][0], "limit of 8388608" in outcomes[0][1]) == (RESOURCE_EXHAUSTED, True)
    assert (outcomes[-1][0], "limit of 268435456" in outcomes[-1][1]) == (UNAVAILABLE, True)
    assert cluster.metrics()["process_resident_memory_bytes"] < 350e6
    succeed(ranks, "form")
    for caller in callers:
        caller.socket.close()
    until(lambda: cluster.metrics()["muster_unsent_bytes"] == 0)


def test_a_scheduler_that_is_short_of_descriptors_keeps_its_members(spawn, certs, tmp_path):
    def limited(program, *words):
        assert program == MUSTERD
        return spawn("sh", "-c", 'ulimit -n 64 && exec "$@"', "sh", program, *words)

    cluster = Cluster(limited, certs, state=tmp_path / "state.db")
    cluster.spawn = spawn
    ranks = cluster.world(2)
    scanners = [wire.dial(cluster.address) for _ in range(300)]
    for scanner in scanners[::2]:
        with contextlib.suppress(ConnectionError):
            scanner.sendall(b"\xffjunk")
    callers = [wire.Caller(cluster.address, certs / "node") for _ in range(38)]
    callers[-1].start("grpc.health.v1.Health/Check", wire.frame(b""))
    assert "raise its limit on open files (ulimit -n)" in callers[-1].outcome()[1]
    succeed(ranks, "form", "allreduce count=9")
    assert len(list(Path(f"/proc/{cluster.process.pid}/fd").iterdir())) < 64
    assert len(cluster.process.logged().splitlines()) < 100
    for scanner in scanners:
        scanner.close()


def test_the_peer_port_admits_no_certificate_of_the_authoritys(cluster, certs):
    """Not even with the generation's secret: it wants the key that the rank registered."""
    (lease,) = cluster.control_nodes(
        "job", "a", workers=2, address="127.0.0.1:1", fingerprint="0" * 64
    )
    member = cluster.scripted_rank(node_id="b")
    succeed([member], "join")
    member.tell("form")
    group = cluster.call("Scheduler/CompleteGroup", {"lease": lease})
    assert member.answer()["status"] == "OK"
    context = wire.client_context(certs / "node")
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    connection = context.wrap_socket(wire.dial(group["members"][1]["address"]))
    hello = {"oldest_protocol": 1, "newest_protocol": 1, "to_rank": 1}
    connection.sendall(
        request("muster.v1.PeerHello", communicator_key=group["communicatorKey"], **hello)
    )
    assert b"does not have the key of the rank that it claims" in wire.read_to_end(connection)
