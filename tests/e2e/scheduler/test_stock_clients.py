"""curl and grpcio against the scheduler."""

import json
import re
import shlex
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from harness import (
    BUILD,
    CURL_JSON,
    MUSTER,
    ROOT,
    WAIT_LIMIT_S,
    Cluster,
    environment,
    run,
    schema,
    until,
)

PATIENT = {"job": "job", "workers": 2, "nodeTimeoutMs": 600000}


def test_the_commands_in_the_curl_page_work(tmp_path):
    page = (ROOT / "docs/curl.md").read_text()
    script = "\n".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL))
    variables = environment()
    variables["PATH"] = f"{BUILD}/bin:{variables['PATH']}"
    prelude = "trap 'kill $(jobs -p) 2>/dev/null || true' EXIT\n"
    output = run(
        "bash", "-euo", "pipefail", "-c", prelude + script, cwd=tmp_path, env=variables
    ).stdout
    shown = "".join(re.findall(r"```text\n(.*?)```", page, re.DOTALL)).splitlines()
    assert len(shown) > 8
    for line in shown:
        pattern = ".*".join(re.escape(part) for part in line.split("..."))
        assert re.search(f"^{pattern}$", output, re.MULTILINE), f"{line}\nis not in\n{output}"


@pytest.mark.parametrize(
    ("body", "http_status", "code", "words"),
    [
        (PATIENT | {"nodeID": "a"}, 400, "invalid_argument", 'unknown field "nodeID"'),
        (PATIENT | {"workers": "many"}, 400, "invalid_argument", 'field "workers"'),
        (PATIENT | {"workers": 2**32 + 2}, 400, "invalid_argument", "32 bits"),
        (PATIENT | {"servers": -1}, 400, "invalid_argument", "servers is -1"),
        (PATIENT | {"role": 9}, 400, "invalid_argument", "role is 9"),
        (PATIENT | {"job": "a\nb"}, 400, "invalid_argument", "control characters"),
        ('{"job": "job", ', 400, "invalid_argument", "cannot parse the JSON at line 1"),
        ("[" * 100000, 400, "invalid_argument", "depth"),
        (PATIENT | {"nodeId": "x" * 5_000_000}, 429, "resource_exhausted", "limit of 1048576"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_json_is_refused_and_changes_nothing(cluster, body, http_status, code, words):
    reply = cluster.call("Scheduler/Register", body, http_status=http_status)
    assert reply["code"] == code
    assert words in reply["message"]
    assert cluster.call("Admin/ListJobs", {}, "admin")["jobs"] == []


def test_a_mistaken_curl_is_told_what_to_change(cluster, spawn, certs):
    def output(method, *flags):
        return run(*cluster.curl_command(method, "admin", *flags)).stdout

    for mistake in (["-d", "{}"], []):
        advice = re.search(r"with curl, add ([^\"]+)", output("Admin/ListJobs", *mistake))[1]
        assert '"jobs":[]' in output("Admin/ListJobs", *mistake, *shlex.split(advice))
    assert "there is no method" in output("Admin/Nothing", *CURL_JSON, "{}")
    assert "HTTP/2 only" in output("Admin/ListJobs", "--http1.1", *CURL_JSON, "{}")
    assert "https://" in run("curl", "-sS", f"http://{cluster.address}/").stdout
    plain = [
        "--http2-prior-knowledge",
        *CURL_JSON,
        "",
        f"http://{cluster.address}/muster.v1.Admin/ListJobs",
    ]
    for _ in range(20):
        assert "https://" in run("curl", "-sS", *plain).stdout
    url = f"http://{Cluster(spawn, certs, insecure=True).address}/muster.v1.Admin/ListJobs"
    assert "--http2-prior-knowledge" in run("curl", "-sS", url).stdout
    assert '"jobs":[]' in run("curl", "-sS", "--http2-prior-knowledge", *CURL_JSON, "", url).stdout


def test_a_refused_caller_gets_a_clean_end_of_tls(cluster, certs):
    """Without one, curl 7.81 fails if the end arrives together with the answer."""
    context = ssl.create_default_context(cafile=certs / "admin/ca.crt")
    context.load_cert_chain(certs / "admin/tls.crt", certs / "admin/tls.key")
    context.options &= ~ssl.OP_IGNORE_UNEXPECTED_EOF
    host, port = cluster.address.split(":")
    plain = socket.create_connection((host, port), WAIT_LIMIT_S)
    with context.wrap_socket(plain, server_hostname=host, suppress_ragged_eofs=False) as secure:
        assert b"HTTP/2 only" in secure.recv(4096)
        assert secure.recv(1) == b""


def test_a_caller_needs_a_certificate_of_the_right_kind(cluster, certs):
    url = f"https://{cluster.address}/muster.v1.Admin/ListJobs"
    result = run("curl", "-sS", "--cacert", certs / "ca/ca.crt", *CURL_JSON, "{}", url, status=None)
    assert (result.returncode != 0, result.stdout) == (True, "")
    assert "kind admin" in cluster.call("Admin/ListJobs", {}, "node", 403)["message"]
    assert (
        "kind server or node"
        in cluster.call("Scheduler/Register", PATIENT, "admin", 403)["message"]
    )
    lease = cluster.call("Scheduler/Register", PATIENT)["lease"]
    cluster.call("Scheduler/Heartbeat", {"lease": lease}, "server", 403)
    assert lease not in json.dumps(cluster.job()) + cluster.process.logged()


class Stub:
    def __init__(self, channel):
        self.channel = channel

    def call(self, name, **fields):
        return schema.call(self.channel, f"muster.v1.Scheduler/{name}", fields)

    def register(self, node_id, workers=2, job="job"):
        fields = {"job": job, "node_id": node_id, "workers": workers, "node_timeout_ms": 600000}
        return self.call("Register", **fields).lease


@pytest.fixture
def stub(cluster, certs):
    with schema.channel(cluster.address, certs / "node") as channel:
        yield Stub(channel)


def number(name):
    enums = schema.files()["muster/v1/job.proto"].enum_types_by_name.values()
    return next(value.number for enum in enums for value in enum.values if value.name == name)


def test_grpcio_takes_two_nodes_through_their_life(stub):
    leases = [stub.register("a")]
    events = stub.call("WatchEvents", lease=leases[0])
    assert stub.call("Heartbeat", lease=leases[0]).state == number("JOB_STATE_FORMING")
    leases.append(stub.register("b"))
    ready = next(events)
    assert (ready.sequence, ready.type, ready.epoch) == (1, number("EVENT_TYPE_JOB_READY"), 1)

    with ThreadPoolExecutor() as pool:
        groups = list(pool.map(lambda lease: stub.call("CompleteGroup", lease=lease), leases))
        assert [(group.rank, group.size, group.generation) for group in groups] == [
            (0, 2, 1),
            (1, 2, 1),
        ]
        assert groups[0].communicator_key == groups[1].communicator_key != ""
        assert [member.node_id for member in groups[1].members] == ["a", "b"]
        assert stub.call("CompleteGroup", lease=leases[0]) == groups[0]
        assert [node.rank for node in stub.call("ListNodes", lease=leases[0]).nodes] == [0, 1]
        assert all(pool.map(lambda lease: stub.call("Finish", lease=lease).all_finished, leases))
    assert [event.type for event in events] == [number("EVENT_TYPE_JOB_FINISHED")]


def test_a_cancelled_call_is_withdrawn(stub, cluster):
    leases = [stub.register(name) for name in "ab"]
    request = schema.message("muster.v1.CompleteGroupRequest", lease=leases[0]).SerializeToString()
    future = stub.channel.unary_unary("/muster.v1.Scheduler/CompleteGroup").future(request)
    until(lambda: cluster.job()["waitingFor"] == ["b"])
    future.cancel()
    until(lambda: cluster.job()["waitingFor"] == [])
    with pytest.raises(grpc.RpcError) as caught:
        stub.call("CompleteGroup", lease=leases[1], timeout_ms=100)
    assert caught.value.code() == grpc.StatusCode.DEADLINE_EXCEEDED
    assert "missing: rank 0 (node a)" in caught.value.details()


def test_the_server_ends_a_stream_at_its_deadline(stub, cluster):
    body = json.dumps({"lease": stub.register("a", workers=1)})
    flags = ["-H", "connect-timeout-ms: 1500", *CURL_JSON, body]
    output = run(*cluster.curl_command("Scheduler/WatchEvents", "node", *flags)).stdout
    lines = [json.loads(line) for line in output.splitlines()]
    assert lines[0]["type"] == "EVENT_TYPE_JOB_READY"
    assert lines[1]["error"]["code"] == "deadline_exceeded"


@pytest.mark.parametrize(
    ("method", "payload", "options", "code", "words"),
    [
        ("Register", b"\xff\xff\xff", {}, "INTERNAL", "cannot parse"),
        ("Register", b"\x0a\x03a\x00b", {}, "INVALID_ARGUMENT", '"job"'),
        ("Register", bytes(5_000_000), {}, "RESOURCE_EXHAUSTED", "5000000 bytes"),
        ("Register", bytes(9999), {"compression": grpc.Compression.Gzip}, "UNIMPLEMENTED", "gzip"),
        ("Register", b"", {"metadata": [("x", "y" * 20000)]}, "RESOURCE_EXHAUSTED", "headers"),
        ("Nothing", b"", {}, "UNIMPLEMENTED", "Scheduler/Nothing"),
        ("Heartbeat", b"\x0a\x01x", {}, "NOT_FOUND", "lease"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_bad_grpc_is_refused_and_the_connection_lives(stub, method, payload, options, code, words):
    with pytest.raises(grpc.RpcError) as caught:
        stub.channel.unary_unary(f"/muster.v1.Scheduler/{method}")(payload, WAIT_LIMIT_S, **options)
    assert caught.value.code().name == code
    assert words in caught.value.details()
    assert stub.register("a")


def test_long_lists_come_in_pages(stub, cluster):
    leases = [stub.register(f"n{i}", workers=300) for i in range(300)]
    output = run(MUSTER, "status", "job", "--json", *cluster.flags("admin")).stdout
    assert [node["rank"] for node in json.loads(output)["nodes"]] == list(range(300))
    assert len(cluster.job()["nodes"]) == 256

    for index in range(300):
        stub.register("a", job=f"other{index}")
    assert len(run(MUSTER, "status", *cluster.flags("admin")).stdout.splitlines()) == 302
    assert stub.call("Heartbeat", lease=leases[-1]).rank == 299
    assert stub.call("ListNodes", job="job").state == number("JOB_STATE_READY")
