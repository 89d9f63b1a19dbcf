import shutil
import signal
import socket
import ssl
import threading

import pytest
from harness import (
    EVICTED,
    FULL,
    INTERRUPTED,
    MISMATCH,
    MUSTER,
    MUSTERD,
    SCHEDULER_LOST,
    SCRIPTED_RANK,
    TIMEOUT,
    Cluster,
    answers,
    check_failure,
    environment,
    run,
    succeed,
    until,
)


def registered(cluster, count):
    until(lambda: len(cluster.job().get("nodes", [])) == count)


def test_without_a_scheduler_a_node_is_rank_0_of_1(spawn):
    alone = spawn(SCRIPTED_RANK)
    assert [succeed([alone], command)[0]["value"] for command in ("join", "form")] == [0, 1]
    succeed([alone], "sweep", "form key=k size=1", "barrier", "finish")
    check_failure(alone.ask("form"), "FAILED_PRECONDITION", 0, "has finished")


@pytest.mark.parametrize("variable", ["MUSTER_WORKERS", "WORLD_SIZE", "OMPI_COMM_WORLD_SIZE"])
def test_without_a_scheduler_a_larger_size_is_an_error(variable):
    output = run(SCRIPTED_RANK, "join", status=1, env=environment() | {variable: "4"}).stdout
    assert variable in output
    assert "MUSTER_SCHEDULER" in output


def test_a_process_joins_again_and_again(cluster):
    ranks = [cluster.scripted_rank() for _ in range(3)]
    runs = set()
    for size in (3, 3, 2):
        succeed(ranks[:size], f"join workers={size}", "form", "allreduce count=9", "finish")
        runs.add(cluster.job()["runId"])
        succeed(ranks[:size], "free node", "free comm")
    assert len(runs) == 3


def test_jobs_run_side_by_side_and_fail_alone(cluster):
    good, bad = cluster.world(2, job="good"), cluster.world(2, job="bad")
    bad[0].kill()
    assert bad[1].ask("barrier")["status"] == "ABORTED"
    succeed(good, "allreduce count=100")
    table = run(MUSTER, "status", *cluster.flags("admin")).stdout.splitlines()
    assert [row.split()[0:3:2] for row in table] == [
        ["JOB", "STATE"],
        ["good", "ready"],
        ["bad", "failed"],
    ]


def test_workers_and_servers_have_their_own_worlds(cluster, certs):
    sizes = {"workers": 2, "servers": 3}
    nodes = [cluster.scripted_rank(node_id=f"w{i}", **sizes) for i in range(2)]
    nodes += [
        cluster.scripted_rank(node_id=f"s{i}", role="server", tls_dir=certs / "server", **sizes)
        for i in range(3)
    ]
    results = succeed(nodes, "join", "form")
    assert [(result["rank"], result["value"]) for result in results] == [
        (0, 2),
        (1, 2),
        (0, 3),
        (1, 3),
        (2, 3),
    ]
    succeed(nodes, "allreduce count=10", "form key=all size=5", "allgather count=2", "finish")


def test_a_stray_node_is_refused_and_hurts_nobody(cluster):
    ranks = cluster.world(2)
    before = cluster.job()
    check_failure(
        cluster.scripted_rank(workers=2).ask("join"), "RESOURCE_EXHAUSTED", FULL, "is full"
    )
    result = cluster.scripted_rank(workers=3).ask("join")
    check_failure(result, "FAILED_PRECONDITION", MISMATCH, "workers 2", "states 3")
    check_failure(
        cluster.scripted_rank(workers="two").ask("join"), "INVALID_ARGUMENT", 0, "MUSTER_WORKERS"
    )
    check_failure(cluster.scripted_rank(job=None).ask("join"), "INVALID_ARGUMENT", 0, "MUSTER_JOB")
    check_failure(
        cluster.scripted_rank(tls_dir=None).ask("join"), "INVALID_ARGUMENT", 0, "MUSTER_TLS_DIR"
    )
    after = cluster.job()
    assert [after[key] for key in ("state", "epoch", "nodeCount")] == [before["state"], "1", 2]
    succeed(ranks, "barrier", "finish")


@pytest.mark.lengthy
def test_a_job_that_does_not_form_says_who_was_missing(cluster):
    patient = cluster.scripted_rank(node_id="a", rank=0, workers=3)
    patient.tell("join")
    registered(cluster, 1)
    impatient = cluster.scripted_rank(node_id="c", rank=2, join_timeout="3s")
    for result in (impatient.ask("join"), patient.answer()):
        check_failure(result, "DEADLINE_EXCEEDED", TIMEOUT, "2 of 3 workers", "missing: rank 1")


def test_a_restarted_node_replaces_one_that_is_still_waiting(cluster):
    old = cluster.scripted_rank(node_id="a", workers=2)
    old.tell("join")
    registered(cluster, 1)
    new = cluster.scripted_rank(node_id="a")
    new.tell("join")
    check_failure(old.answer(), "ABORTED", EVICTED, "replaced")
    succeed([cluster.scripted_rank(node_id="b")], "join")
    assert new.answer()["value"] == 0


@pytest.mark.lengthy
def test_a_node_of_another_run_waits_for_the_live_one(cluster):
    first = cluster.world(1, run_id="first")
    second = cluster.scripted_rank(run_id="second", workers=1)
    second.tell("join")
    result = cluster.scripted_rank(run_id="third", workers=1, join_timeout="3s").ask("join")
    check_failure(result, "DEADLINE_EXCEEDED", TIMEOUT, 'run "first"', "still live")
    succeed(first, "finish")
    assert second.answer()["status"] == "OK"
    assert "superseded" in cluster.scripted_rank(run_id="first", workers=1).ask("join")["message"]


def test_joining_can_be_interrupted(cluster):
    node = cluster.scripted_rank(workers=2)
    node.tell("join")
    registered(cluster, 1)
    node.send_signal(signal.SIGUSR1)
    check_failure(node.answer(), "CANCELLED", INTERRUPTED)


def test_one_join_outlasts_a_scheduler_that_starts_late(cluster, spawn, certs):
    cluster.process.kill()
    cluster.process.wait()
    by_name = cluster.address.replace("127.0.0.1", "localhost")
    patient = cluster.scripted_rank(workers=1, scheduler=by_name)
    patient.tell("join")
    result = cluster.scripted_rank(workers=1, scheduler_timeout="1s").ask("join")
    check_failure(result, "DEADLINE_EXCEEDED", SCHEDULER_LOST, cluster.address)
    Cluster(spawn, certs, listen=cluster.address)
    assert patient.answer()["status"] == "OK"


def test_peer_ports_come_from_the_range(cluster):
    with socket.create_server(("127.0.0.3", 0)) as taken:
        port = taken.getsockname()[1]
        nodes = [
            cluster.scripted_rank(workers=2, listen=f"127.0.0.3:{port - 2}-{port}")
            for _ in range(3)
        ]
        succeed(nodes[:2], "join")
        check_failure(nodes[2].ask("join"), "RESOURCE_EXHAUSTED", 0, "range of ports is used up")
    addresses = {node["address"] for node in cluster.job()["nodes"]}
    assert addresses == {f"127.0.0.3:{port - 2}", f"127.0.0.3:{port - 1}"}


def test_insecure_must_be_asked_for_on_both_sides(cluster, spawn, certs):
    open_cluster = Cluster(spawn, certs, listen=":0", insecure=True)
    assert open_cluster.address.startswith("127.0.0.1:")
    succeed(open_cluster.world(2, tls_dir=None, insecure=1), "allreduce count=5", "finish")
    result = open_cluster.scripted_rank(workers=1).ask("join")
    check_failure(result, "FAILED_PRECONDITION", 0, "does not speak TLS", "--insecure")
    result = cluster.scripted_rank(workers=1, tls_dir=None, insecure=1).ask("join")
    check_failure(result, "FAILED_PRECONDITION", 0, "speaks TLS", "--insecure")


def test_a_port_in_use_is_named(cluster, certs):
    flags = ["--listen", cluster.address, "--tls-dir", certs / "scheduler"]
    errors = run(MUSTERD, "scheduler", *flags, status=1).stderr
    assert f"listen on {cluster.address}: Address already in use" in errors


@pytest.fixture
def copy(certs, tmp_path):
    return shutil.copytree(certs / "node", tmp_path / "copy")


def join_with(cluster, directory, **settings):
    return cluster.scripted_rank(tls_dir=directory, workers=1, **settings).ask("join")


@pytest.mark.parametrize("name", ["tls.key", "tls.crt", "ca.crt"])
def test_a_missing_or_damaged_file_is_named(cluster, copy, name):
    text = (copy / name).read_text()
    (copy / name).write_text(text[:100] + text[180:])
    check_failure(join_with(cluster, copy), "INVALID_ARGUMENT", 0, str(copy / name))
    (copy / name).unlink()
    check_failure(join_with(cluster, copy), "NOT_FOUND", 0, str(copy / name))


def test_a_mismatched_key_is_named(cluster, certs, copy):
    shutil.copy(certs / "admin/tls.key", copy)
    check_failure(join_with(cluster, copy), "INVALID_ARGUMENT", 0, "tls.key does not match")
    assert "does not match" in run(MUSTERD, "scheduler", "--tls-dir", copy, status=1).stderr


def test_files_as_windows_saves_them_work(cluster, copy, tmp_path):
    for path in copy.iterdir():
        lines = ["\ufeffBag Attributes", *(f"  {line} " for line in path.read_text().splitlines())]
        path.write_bytes("\r\n".join(lines[path.name == "tls.key" :]).encode())
    (copy / "ca.crt").rename(tmp_path / "elsewhere.pem")
    assert join_with(cluster, copy, tls_ca=tmp_path / "elsewhere.pem")["status"] == "OK"


def test_a_wrong_ca_is_named_whichever_side_has_it(cluster, certs, tmp_path):
    run(MUSTER, "certs", "init", tmp_path / "other")
    other = tmp_path / "other/node"
    check_failure(join_with(cluster, other), "UNAUTHENTICATED", 0, "a CA that is not in our ca.crt")
    shutil.copy(certs / "node/ca.crt", other)
    check_failure(join_with(cluster, other), "UNAUTHENTICATED", 0, "it refused our certificate")
    until(lambda: "a CA that is not in our ca.crt" in cluster.process.logged())
    assert cluster.job()["code"] == "not_found"


def test_a_wrong_name_is_named_with_the_fix(spawn, certs):
    cluster = Cluster(spawn, certs, listen="127.0.0.9:0")
    words = ['"localhost"', 'not "127.0.0.9"', "--host 127.0.0.9"]
    check_failure(join_with(cluster, certs / "node"), "UNAUTHENTICATED", 0, *words)
    result = join_with(cluster, certs / "node", tls_server_name="sched")
    check_failure(result, "UNAUTHENTICATED", 0, 'not "sched"')
    assert join_with(cluster, certs / "node", tls_server_name="localhost")["status"] == "OK"


def test_a_server_cannot_pose_as_the_scheduler(cluster, certs):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certs / "server/tls.crt", certs / "server/tls.key")
    context.set_alpn_protocols(["h2"])
    with context.wrap_socket(socket.create_server(("127.0.0.1", 0)), server_side=True) as listener:
        accepted = []
        thread = threading.Thread(target=lambda: accepted.append(listener.accept()[0]))
        thread.start()
        result = join_with(
            cluster, certs / "node", scheduler=f"127.0.0.1:{listener.getsockname()[1]}"
        )
        thread.join()
    check_failure(result, "UNAUTHENTICATED", 0, "muster://server/server, not of a scheduler")


def test_a_confined_certificate_names_the_job_and_opens_no_other(cluster, certs):
    run(MUSTER, "certs", "issue", certs, "confined", "--kind", "node", "--job", "my job&é")
    directory = certs / "confined"
    check_failure(
        join_with(cluster, directory), "PERMISSION_DENIED", 0, 'confined to job "my job&é"'
    )
    nodes = [cluster.scripted_rank(tls_dir=directory, job=None, workers=1)]
    assert answers(nodes, "join")[0]["status"] == "OK"
    assert cluster.job("my job&é")["state"] == "JOB_STATE_READY"
