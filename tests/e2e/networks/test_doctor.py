"""muster doctor."""

import json
import re
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest
from harness import (
    BUILD,
    MUSTER,
    NEVER,
    WAIT_LIMIT_S,
    Cluster,
    environment,
    plain_build_only,
    run,
    schema,
    succeed,
)
from network import NO_DIALS, ipv4


def examine(*flags, status=0, **settings):
    command = [MUSTER, "doctor", "--json", *flags]
    return json.loads(run(*command, status=status, env=environment(**settings)).stdout)


def findings(report, outcome):
    return {c["subject"]: c["message"] for c in report["checks"] if c["outcome"] == outcome}


def problems(report):
    """Leaves out the advice on the cipher, which depends on the machine."""
    return (findings(report, "warning").keys() - {"cipher"}) | findings(report, "failure").keys()


def paths_of(report):
    dials = (dial for link in report["links"] for dial in link["dials"])
    return {(dial["from"], dial["to"]): dial["path"] for dial in dials}


def test_a_healthy_host(spawn, certs):
    cluster = Cluster(spawn, certs, flags=["--relay-listen", "127.0.0.1:0"])
    report = examine(*cluster.flags("node"))
    subjects = ["settings", "certificate", "scheduler", "clock", "peer port", "relay"]
    assert [check["subject"] for check in report["checks"]] == [*subjects, "cipher"]
    assert not problems(report)
    assert "without --state; we are muster://node/node" in findings(report, "ok")["scheduler"]
    assert cluster.admin("ListJobs")["jobs"] == []


def test_the_cipher_is_timed_even_without_a_scheduler():
    report = examine(status=1)
    cipher = report["checks"][-1]
    pattern = r"TLS_AES_128_GCM_SHA256 encrypts \d+\.\d GB/s on one core, with OpenSSL (\d+\.\d+)\."
    release = re.match(pattern, cipher["message"])[1]
    has_vaes = {"vaes", "avx512f"} <= set(Path("/proc/cpuinfo").read_text().split())
    assert cipher["outcome"] == ("warning" if has_vaes and release == "3.0" else "ok")
    assert ("install Muster's wheel" in cipher["message"]) == (cipher["outcome"] == "warning")
    assert "cipher" in findings(examine("--insecure", status=1), "ok")


@plain_build_only
def test_the_cipher_is_the_one_that_this_host_would_negotiate():
    missing = "TEST_MISSING_ALGORITHMS=AES-128-GCM id-aes128-GCM"
    preload = f"LD_PRELOAD={BUILD}/lib/libother_system.so"
    output = run("env", preload, missing, MUSTER, "doctor", status=1).stdout
    assert "TLS_AES_256_GCM_SHA384 encrypts" in output


def test_each_fault_of_a_host_is_named(cluster, certs, tmp_path):
    run(MUSTER, "certs", "init", tmp_path / "other")
    good = {"scheduler": cluster.address, "tls_dir": certs / "node"}
    with socket.create_server(("127.0.0.1", 0)) as taken, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        busy, nobody = (f"127.0.0.1:{port.getsockname()[1]}" for port in (taken, closed))
        for change, subject, words in [
            ({"scheduler": None}, "settings", "set MUSTER_SCHEDULER"),
            ({"tls_dir": None}, "settings", "certificates are needed"),
            ({"tls_dir": tmp_path}, "certificate", "tls."),
            ({"tls_dir": tmp_path / "other/node"}, "scheduler", "not in our ca.crt"),
            ({"scheduler": nobody}, "scheduler", f"{nobody}: Connection refused; check"),
            ({"listen": busy}, "peer port", f"{busy}: Address already in use"),
        ]:
            assert words in findings(examine(status=1, **good | change), "failure")[subject]
    warnings = findings(examine(**good, dial_only=1, **{"worker\x1bs": 2}), "warning")
    assert warnings["settings"].startswith("MUSTER_WORKER\\x1")
    assert "--relay-listen" in warnings["relay"]
    assert "MUSTER_WORKERS" in run(MUSTER, "doctor", status=2, env=environment(workers="x")).stderr


@pytest.mark.parametrize(("skew_s", "words"), [(-9090, "2.5 h ahead of"), (630, "10 min behind")])
def test_a_clock_that_differs_is_named(skew_s, words):
    def describe(*_):
        name = "muster.v1.DescribeSchedulerResponse"
        return schema.message(name, time_ms=int((time.time() + skew_s) * 1000)).SerializeToString()

    methods = {"DescribeScheduler": grpc.unary_unary_rpc_method_handler(describe)}
    handler = grpc.method_handlers_generic_handler("muster.v1.Scheduler", methods)
    mock = grpc.server(ThreadPoolExecutor(1), [handler])
    address = f"127.0.0.1:{mock.add_insecure_port('127.0.0.1:0')}"
    mock.start()
    try:
        assert words in findings(examine("--scheduler", address, "--insecure"), "warning")["clock"]
    finally:
        mock.stop(0)


@pytest.mark.parametrize("size", [3, 4, pytest.param(9, marks=pytest.mark.slow)])
@pytest.mark.lengthy
def test_every_pair_is_in_the_table(size):
    launcher = [MUSTER, "run", "-n", size, "--node-timeout", NEVER, "--transport", "tls"]
    output = run(*launcher, MUSTER, "doctor").stdout
    rows = re.findall(r"^(\d) +(\d) +direct +direct +tls +\S+ [um]s +\S+ MB/s$", output, re.M)
    assert rows == [(str(a), str(b)) for a in range(size) for b in range(a + 1, size)]
    assert output.count("pairs can talk") == output.count(" encrypts ") == 1


def test_it_leaves_the_job_and_its_run_id_alone(cluster):
    settings = {"workers": 2, "run_id": "seven", "order": "id"}
    for _ in range(2):
        doctors = [cluster.node(MUSTER, "doctor", "--json", node_id=i, **settings) for i in "01"]
        assert paths_of(doctors[0].answer()) == {(0, 1): "direct", (1, 0): "direct"}
        assert [doctor.wait(WAIT_LIMIT_S) for doctor in doctors] == [0, 0]
    ranks = cluster.world(2, run_id="seven")
    report = cluster.node(MUSTER, "doctor", "--json", node_id="n0", **settings).answer()
    assert "is running" in findings(report, "warning")["peers"]
    taken = cluster.job()["nodes"][0]["address"]
    report = cluster.node(MUSTER, "doctor", "--json", listen=taken).answer()
    assert "may have it" in findings(report, "warning")["peer port"]
    succeed(ranks, "barrier", "finish")


def test_a_worker_does_not_join_the_doctors(cluster):
    cluster.node(MUSTER, "doctor", workers=2)
    cluster.await_state("FORMING")
    result = cluster.scripted_rank(workers=2, join_timeout="1s").ask("join")
    assert "`muster doctor` is at work" in result["message"]


def test_a_missing_rank_is_named(cluster):
    flags = [*cluster.flags("node"), "--job", "job", "--workers", "2", "--rank", "0"]
    message = findings(examine(*flags, "--join-timeout", "1s", status=1), "failure")["peers"]
    assert "missing: rank 1" in message
    assert not problems(examine(*flags, "--alone"))


@plain_build_only
def test_a_broken_network_is_mapped(lan):
    site = lan(4).serve()
    for host in (2, 3):
        site.filter(host, f"{NO_DIALS} reject with tcp reset")
    doctors = [site.doctor(host, workers=4) for host in (1, 2, 3)]
    doctors.append(site.doctor(4, workers=4, advertise=f"{ipv4(4)}:9"))
    report = doctors[0].answer()
    failed = {(1, 2), (2, 1), (0, 3), (1, 3), (2, 3), (3, 1), (3, 2)}
    working = {(0, 1): "reversed", (0, 2): "reversed", (1, 0): "direct", (2, 0): "direct"}
    assert paths_of(report) == dict.fromkeys(failed, "failed") | working | {(3, 0): "direct"}
    addresses = [rank["address"] for rank in report["ranks"]]
    failures = findings(report, "failure")
    assert all(words in failures["1 to 2"] for words in (*addresses[1:3], "give the scheduler a"))
    assert f"{ipv4(4)}:9: Connection refused; that is its MUSTER_ADVERTISE" in failures["0 to 3"]
    assert failures["peers"] == "2 of 6 pairs can talk"
    assert f"connect to {addresses[1]}" in findings(report, "warning")["0 to 1"]
    assert doctors[0].wait(WAIT_LIMIT_S) == 1
