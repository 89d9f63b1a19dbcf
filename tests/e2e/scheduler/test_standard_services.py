"""Health, reflection, the ops port and the log."""

import json
import re
import signal

import grpc
import pytest
from google.protobuf import descriptor_pb2, descriptor_pool
from harness import CURL_JSON, MUSTERD, Cluster, run, schema, until, wire

SERVING, NOT_SERVING, SERVICE_UNKNOWN = 1, 2, 3
SERVED = schema.served_by("scheduler")
SERVICES = sorted({name.partition("/")[0] for name in SERVED})


@pytest.fixture
def channel(cluster, certs):
    with schema.channel(cluster.address, certs / "node") as opened:
        yield opened


def test_health_follows_the_daemon_to_its_end(spawn, certs):
    cluster = Cluster(spawn, certs)
    with schema.channel(cluster.address, certs / "node") as channel:
        check = schema.callable_of(channel, "grpc.health.v1.Health/Check")
        assert [check({"service": name}).status for name in ("", "muster.v1.Admin")] == [
            SERVING
        ] * 2
        assert check.future({"service": "nothing"}).code() == grpc.StatusCode.NOT_FOUND
        whole, unknown = (
            schema.call(channel, "grpc.health.v1.Health/Watch", {"service": name})
            for name in ("", "x")
        )
        assert (next(whole).status, next(unknown).status) == (SERVING, SERVICE_UNKNOWN)
        assert cluster.stop(signal.SIGTERM) == 0
        assert [response.status for response in whole] == [NOT_SERVING]


@pytest.mark.parametrize("version", ["v1", "v1alpha"])
def test_reflection_describes_every_method(channel, version):
    def ask(*requests):
        name = f"grpc.reflection.{version}.ServerReflection/ServerReflectionInfo"
        return list(schema.call(channel, name, iter(requests)))

    (listed,) = ask({"list_services": ""})
    assert sorted(each.name for each in listed.list_services_response.service) == SERVICES
    symbols = [name.replace("/", ".") for name in SERVED]
    symbols += ["muster.v1.Job.run_id", "muster.v1.JOB_STATE_READY", "muster.v1.JobState"]
    answers = ask(*({"file_containing_symbol": symbol} for symbol in symbols))
    for symbol, answer in zip(symbols, answers, strict=True):
        assert answer.original_request.file_containing_symbol == symbol
        pool = descriptor_pool.DescriptorPool()
        packed = answer.file_descriptor_response.file_descriptor_proto
        files = [descriptor_pb2.FileDescriptorProto.FromString(each) for each in packed]
        for file in sorted(files, key=lambda file: len(file.dependency)):
            pool.Add(file)
        assert pool.FindFileContainingSymbol(symbol).name == files[0].name

    missing, named = ask(
        {"file_containing_symbol": "muster.v1.Jo"}, {"file_by_filename": "muster/v1/job.proto"}
    )
    assert missing.error_response.error_code == 5
    assert len(named.file_descriptor_response.file_descriptor_proto) == 1


@pytest.mark.slow
def test_grpcurl_lists_describes_and_calls_everything(cluster, certs):
    def grpcurl(who, *words, body=None, status=0):
        own = certs / who
        flags = ["-cacert", own / "ca.crt", "-cert", own / "tls.crt", "-key", own / "tls.key"]
        flags += [] if body is None else ["-d", json.dumps(body), "-max-time", "20"]
        result = run("grpcurl", *flags, cluster.address, *words, status=status)
        return result.stdout + result.stderr

    assert grpcurl("node", "list").split() == SERVICES
    assert "-plaintext" in run("grpcurl", "-plaintext", cluster.address, "list", status=1).stderr
    described = grpcurl("node", "describe")
    for name in SERVED:
        assert f"rpc {name.partition('/')[2]} (" in described
        if name != "grpc.health.v1.Health/Watch":
            output = grpcurl("admin" if "Admin" in name else "node", name, body={}, status=None)
            assert output.startswith("{") or "Code: InvalidArgument" in output, (name, output)
    request = {"job": "job", "workers": 1, "nodeTimeoutMs": 600000}
    lease = json.loads(grpcurl("node", "muster.v1.Scheduler/Register", body=request))["lease"]
    assert "true" in grpcurl("node", "muster.v1.Scheduler/Finish", body={"lease": lease})
    assert "JOB_FINISHED" in grpcurl(
        "node", "muster.v1.Scheduler/WatchEvents", body={"lease": lease}
    )


def test_a_stock_client_that_pings_is_never_ejected(cluster, certs):
    caller = wire.Caller(cluster.address, certs / "node")
    for index in range(200):
        caller.h2.ping(index.to_bytes(8, "big"))
        caller.await_event(wire.h2.events.PingAckReceived)
    caller.start("grpc.health.v1.Health/Check", wire.frame(b""))
    assert caller.outcome() == (0, "")


@pytest.fixture
def watched(spawn, certs):
    return Cluster(spawn, certs, flags=["--ops-listen", "127.0.0.1:0"])


def test_the_ops_port_serves_three_paths_and_nothing_else(watched):
    def status(path, *flags):
        url = f"http://{watched.ops_address}{path}"
        return int(run("curl", "-so/dev/null", "-w%{http_code}", *flags, url).stdout)

    assert [status(path) for path in ("/livez", "/readyz?verbose", "/metrics")] == [200] * 3
    assert status("/livez", "--head") == status("/livez", "--http1.0") == 200
    assert status("/") == status("/livez/x") == status("/muster.v1.Admin/ListJobs") == 404
    assert status("/muster.v1.Admin/ListJobs", *CURL_JSON, "{}") == 405
    assert status("/livez", "-H", f"x: {'y' * 9000}") == 431
    for start, words in (
        (b"\x16\x03\x01", b"use http://"),
        (b"PRI * HTTP/2.0\r\n\r\n", b"not gRPC"),
    ):
        connection = wire.dial(watched.ops_address)
        connection.sendall(start)
        assert words in wire.read_to_end(connection)


def test_idle_connections_cannot_lock_a_probe_out(watched):
    idle = [wire.dial(watched.ops_address) for _ in range(200)]
    assert watched.metrics()["muster_reload_failed"] == 0
    assert wire.read_to_end(idle[200 - 64]) == b""
    for connection in idle:
        connection.close()


def test_metrics_count_but_name_nothing_of_the_users(watched):
    watched.admin("ListJobs")
    before = watched.metrics()
    names = [f"secret-node-{index}" for index in range(3)]
    leases = watched.control_nodes("secret-job", names, onFailure="FAILURE_POLICY_WAIT")
    watched.admin("EvictNode", job="secret-job", nodeId=names[0])
    watched.call("Admin/Secret", {}, http_status=404)
    watched.call("Admin/ListJobs", {}, http_status=403)
    after = watched.metrics()
    fleeting = {"muster_caller_expiry_timestamp_seconds"}
    assert set(after) - fleeting == set(before) - fleeting
    assert not re.search("|".join(["secret", *leases]), json.dumps(after), re.IGNORECASE)
    expected = {
        'muster_jobs{state="degraded"}': 1,
        'muster_nodes{state="present"}': 2,
        'muster_nodes{state="missing"}': 1,
        'muster_events_total{type="node_lost"}': 1,
        'muster_calls_total{method="muster.v1.Scheduler/Register"}': 3,
        'muster_call_failures_total{code="PERMISSION_DENIED"}': 1,
    }
    assert {name: after[name] - before[name] for name in expected} == expected


@pytest.mark.slow
def test_promtool_accepts_the_metrics(watched):
    watched.world(1)
    page = run("curl", "-sS", f"http://{watched.ops_address}/metrics").stdout
    assert "muster_caller_expiry_timestamp_seconds" in page
    assert run("promtool", "check", "metrics", input=page).stderr == ""


def test_logs_are_json_at_the_chosen_level(spawn, certs):
    cluster = Cluster(spawn, certs, flags=["--log-format", "json", "--log-level", "warning"])
    cluster.control_nodes('a"b\\', "n")
    cluster.admin("AbortJob", job='a"b\\', reason='"}\n{"level":"\x1b[31m')
    until(lambda: "failed" in cluster.process.logged())
    lines = [json.loads(line) for line in cluster.process.logged().splitlines()]
    assert {(*line, line["level"]) for line in lines} == {("time", "level", "message", "warning")}
    assert lines[-1]["message"].startswith('job "a"b\\": failed')
    assert lines[-1]["message"].endswith('"}\\x0a{"level":"\\x1b[31m')


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--log-format xml", "text or json"),
        ("--ops-listen localhost", "needs a port"),
        ("--policy p.json", "--policy needs --tls-dir"),
    ],
)
def test_bad_flags(flags, words):
    assert words in run(MUSTERD, "scheduler", "--insecure", *flags.split(), status=2).stderr
