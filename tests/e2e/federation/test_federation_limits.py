"""A federation at its limits, with a full disk or a broken server, and as its manual has it."""

import concurrent.futures
import contextlib
import re
import resource
import signal

import grpc
import numpy as np
import pytest
from harness import (
    BUILD,
    MUSTER,
    ROOT,
    WAIT_LIMIT_S,
    environment,
    plain_build_only,
    run,
    schema,
    until,
)
from harness.members import EXAMPLE, Member, Upload, data_of, example, failing, iterate, verdict
from harness.servers import Server, write_plan

LINE = {"line": np.zeros(2)}
OPS = ["--ops-listen", "127.0.0.1:0"]


def test_the_reference_says_who_may_call_what(spawn, certs):
    server = Server(spawn, certs, "--job", "listed").await_serving()
    run(MUSTER, "certs", "issue", certs, "of-listed", "--kind", "node", "--job", "listed")
    page = (ROOT / "docs/rpc.md").read_text().partition("`muster.v1.Federation`")[2]
    names = [name for name in schema.served_by("server") if name.startswith("muster")]
    assert len(names) == 13
    for method in (name.partition("/")[2] for name in names):
        admitted = set()
        for kind in ("scheduler", "server", "admin", "node", "client"):
            member = Member(server, {"client": "ann", "node": "of-listed"}.get(kind, kind))
            try:
                reply = member.call(method, iter([]) if method == "Upload" else {})
                list(reply) if hasattr(reply, "cancel") else reply
            except grpc.RpcError as error:
                if error.code() == grpc.StatusCode.PERMISSION_DENIED:
                    continue
            admitted.add(kind)
        kinds = re.search(rf"^\| `{method}` \| ([a-z, ]+) \|", page, re.MULTILINE)[1]
        assert admitted == set(kinds.split(", ")), method


def test_requests_past_a_limit_are_refused(spawn, certs, tmp_path):
    large = {"w": np.zeros(32769, "u1")}
    server = Server(spawn, certs, "--plan", write_plan(tmp_path, large)).await_serving()
    ann, admin = Member(server, "ann").admitted(), Member(server, "admin")
    with failing("INVALID_ARGUMENT", "asNumbers is for up to 32768"):
        ann.model(as_numbers=True)
    with failing("INVALID_ARGUMENT", "asNumbers is for up to 32768"):
        Member(server, "bob").start(as_numbers=True)
    tensors = [{"name": "w", "values": [0] * 32769}]
    with failing("INVALID_ARGUMENT", "use Upload"):
        ann.call("Update", {"attempt": ann.head.attempt, "samples": 1, "tensors": tensors})
    with failing("INVALID_ARGUMENT", "waitMs is 30001"):
        ann.start(wait_ms=30001)
    with failing("INVALID_ARGUMENT", "history is 513"):
        admin.call("GetStatus", {"history": 513})
    with failing("INVALID_ARGUMENT", "limit of 65536"):
        admin.call("NewInstance", {"plan": " " * 65537})
    with failing("FAILED_PRECONDITION", 'no "hybrid"'):
        admin.receive(admin.call("PullAggregate", {}))
    with failing("INVALID_ARGUMENT", 'tensor "v" is NaN'):
        admin.call("NewInstance", {"tensors": [{"name": "v", "dtype": "F32", "values": [np.nan]}]})
    assert verdict(ann.receive(ann.call("GetModel", {"iteration": 1, "wait_ms": 1}))) == "EARLY"
    assert server.status()["current"]["admitted"] == 1
    again = [admin.call("NewInstance", {"request_id": "once"}).is_repeat for _ in range(2)]
    assert (again, server.status()["instance"]) == ([False, True], "2")


def test_connections_and_held_calls_stay_within_the_budget(spawn, certs):
    server = Server(spawn, certs, "--memory-budget", "32M", *OPS).await_serving()
    admin = Member(server, "admin")
    held = [admin.call("GetModel", {"wait_ms": 30000}) for _ in range(32)]
    until(lambda: server.metrics()['muster_federation_calls{state="held"}'] == len(held))
    for _ in range(32):
        assert verdict(admin.receive(admin.call("GetModel", {"wait_ms": 30000}))) == "EARLY"
    with failing("UNAVAILABLE", "64"):
        admin.call("GetStatus", {})


def test_long_lists_of_tensors_stay_within_the_budget(spawn, certs, tmp_path):
    tensors = {f"{number:0200}": np.zeros(1) for number in range(4000)}
    flags = ["--memory-budget", "32M", "--plan", write_plan(tmp_path, tensors)]
    ann = Member(Server(spawn, certs, *flags).await_serving(), "ann").admitted()
    uploads = [Upload(ann, ann.head_of(tensors)) for _ in range(2)]
    assert {verdict(upload.answer()) for upload in uploads} == {"PROCEED"}
    with failing("UNAVAILABLE", "share of --memory-budget"):
        ann.update(tensors)
    answers = [upload.finish(data_of(tensors)) for upload in uploads]
    assert [answer.is_repeat for answer in [*answers, ann.update(tensors)]] == [False, True, True]


@pytest.mark.lengthy
def test_a_full_disk_loses_nothing_and_mends(spawn, certs, tmp_path):
    tensors = {"w": np.zeros(100000)}
    plan = write_plan(tmp_path, tensors, clients=1, optimizer={"name": "adam"})
    server = Server(spawn, certs, "--plan", plan, "--state", tmp_path / "state").await_serving()
    ann = Member(server, "ann").admitted()

    def allow(size):
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (size, -1))

    allow(500000)
    with failing("UNAVAILABLE", "File too large"):
        ann.update(tensors)
    allow(1000000)
    answer = ann.update(tensors)
    assert (verdict(answer), "File too large" in answer.message) == ("SAFE_MODE", True)
    allow(-1)
    assert server.await_serving().status()["history"][0]["outcome"] == "failed"
    iterate([ann], 1)
    assert ann.model()["w"].any()
    assert not list((tmp_path / "state").glob("*draft-*"))


@pytest.mark.slow
def test_stalls_and_silence_end(spawn, certs, tmp_path):
    plan = write_plan(tmp_path, LINE, clients=1)
    server = Server(spawn, certs, "--plan", plan).await_serving()
    ann = Member(server, "ann").admitted()
    stalled = Upload(ann, ann.head_of(LINE))

    frozen, sound = (Server(spawn, certs, "--plan", plan).await_serving() for _ in range(2))
    frozen.process.send_signal(signal.SIGSTOP)
    clients = [
        example(spawn, certs, f"{frozen.address},{sound.address}", f"c{i}") for i in range(9)
    ]
    assert [client.wait(WAIT_LIMIT_S) for client in clients] == [0] * 9
    assert "silent for 20" in frozen.fl("status", status=1).stderr

    verdicts = []
    with failing("DEADLINE_EXCEEDED", "stood still"):
        verdicts.extend(map(verdict, stalled.call))
    assert (verdicts[0], set(verdicts[1:])) == ("PROCEED", {"PENDING"})
    stalled.cancel()
    ann.deliver(LINE)


HEAD = {"tensors": [{"name": "line", "dtype": "F64", "shape": [2]}]}
ADMISSION = {"answer": {"verdict": "VERDICT_ACCEPTED"}, "head": HEAD}


@pytest.mark.parametrize(
    ("parts", "complaint"),
    [
        ([], "without an answer"),
        ([ADMISSION, {"data": bytes(15)}], "only part of its model"),
        ([ADMISSION, {"data": bytes(17)}], "more data than its model has"),
        ([{"data": bytes(1)}], "more data than its model has"),
        ([ADMISSION, ADMISSION], "two models"),
        ([{"head": {"tensors": [{"name": "w", "dtype": "F32", "shape": [2**62]}]}}], '"w"'),
    ],
)
def test_a_client_takes_no_broken_model(parts, complaint):
    def start(*_):
        return (schema.message("muster.v1.ModelPart", **part).SerializeToString() for part in parts)

    methods = {"Start": grpc.unary_stream_rpc_method_handler(start)}
    handler = grpc.method_handlers_generic_handler("muster.v1.Federation", methods)
    with concurrent.futures.ThreadPoolExecutor(1) as pool, contextlib.ExitStack() as stack:
        mock = grpc.server(pool, [handler])
        address = f"127.0.0.1:{mock.add_insecure_port('127.0.0.1:0')}"
        mock.start()
        stack.callback(lambda: mock.stop(None).wait())
        assert complaint in run(EXAMPLE, address, 1, env=environment(insecure=1), status=1).stderr


@plain_build_only
def test_the_manual_works_from_an_installed_build(namespaces, tmp_path):
    run("cmake", "--install", BUILD, "--prefix", tmp_path / "prefix")
    blocks = re.findall(r"^```sh\n(.*?)^```", (ROOT / "docs/federated.md").read_text(), re.M | re.S)
    by_hand, with_curl = (block for block in blocks if "localhost:7471" in block)
    script = f"ip link set lo up; trap 'kill %1; wait' EXIT\n{by_hand}{with_curl}"
    variables = environment()
    variables["PATH"] = f"{tmp_path}/prefix/bin:{variables['PATH']}"
    output = run("unshare", "--net", "bash", "-ec", script, cwd=tmp_path, env=variables).stdout
    assert output.count("y = 3.00x -1.00") == 2
    assert "20 of 20 iterations" in output
    assert '"values":[2.5,-1.0]' in output.splitlines()[-1]
    assert (tmp_path / "final.safetensors").exists()
