"""Federated servers that are killed, lost, added and taken away."""

import filecmp
import json
import random
import re
import shutil
import signal
import struct
import time

import numpy as np
import pytest
from harness import MUSTER, MUSTERD, ROOT, WAIT_LIMIT_S, plain_build_only, run, succeed, until
from harness.members import (
    Member,
    Upload,
    data_of,
    describe,
    example,
    failing,
    iterate,
    mean_of,
    verdict,
)
from harness.proxy import Proxy
from harness.servers import Server, load_model, write_plan

ZEROS = {"w": np.zeros(3000)}
ONES = {"w": np.ones(3000)}
NAMES = ("ann", "bob", "cy")


def outcomes(server):
    return [report["outcome"] for report in server.status()["history"]]


@pytest.fixture
def servers(cluster, tmp_path):
    """Only the last has the plan."""

    def start(count, tensors=ZEROS, settings=(), **fields):
        plan = ["--plan", write_plan(tmp_path, tensors, **{"iterations": 9} | fields)]
        started = [
            Server.in_job(
                cluster,
                f"s{i}",
                *("--state", tmp_path / f"s{i}", *(plan if i == count - 1 else [])),
                servers=count,
                **dict(settings),
            )
            for i in range(count)
        ]
        return [server.await_serving(count) for server in started]

    return start


def members_of(*servers):
    return [Member(server, name) for server, name in zip(servers, NAMES, strict=False)]


def check_iteration(members, seed, *servers):
    expected = mean_of(iterate(members, seed), "w")
    iteration = members[0].head.iteration
    models = [Member(s, "admin").model(iteration=iteration, wait_ms=30000)["w"] for s in servers]
    assert np.allclose(models[0], expected, rtol=0, atol=1e-13)
    assert all(np.array_equal(model, models[0]) for model in models)


def test_a_push_that_a_kill_cut_counts_once(spawn, certs, tmp_path):
    flags = ["--plan", write_plan(tmp_path, ZEROS, keep_models=2), "--state", tmp_path / "state"]
    server = Server(spawn, certs, *flags).await_serving()
    ann, bob = members_of(server, server)
    ann.admitted().deliver(ONES)
    cut = Upload(bob, bob.admitted().head_of(ONES))
    assert verdict(cut.answer()) == "PROCEED"
    cut.send(data_of(ONES)[:1000])
    server.restart()
    cut.cancel()
    server.await_serving()
    assert verdict(bob.update(ONES)) == "LATE"
    for seed in range(2):
        check_iteration([ann, bob], seed, server)
    assert outcomes(server) == ["failed", "succeeded", "succeeded"]
    kept = sorted(path.name for path in (tmp_path / "state").glob("*.safetensors"))
    assert kept == ["model-1-1.safetensors", "model-1-2.safetensors"]

    command = [MUSTERD, "server", "--insecure", "--listen", ":0", *flags]
    assert "another server is using it" in run(*command, status=1).stderr
    server.fl("disable")
    assert server.stop(signal.SIGTERM) == 0
    server.start()
    assert server.await_serving().status()["state"] == "INSTANCE_STATE_DISABLED"
    server.stop()
    state = tmp_path / "state/state.json"
    state.write_text(json.dumps(json.loads(state.read_text()) | {"format": 3, "new": 1}))
    assert "format 3" in run(*command, status=1).stderr


@pytest.mark.parametrize("version", [1, 2])
def test_every_format_of_a_state_opens(spawn, certs, tmp_path, version):
    shutil.copytree(ROOT / f"tests/compat/federation-v{version}", tmp_path / "state")
    server = Server(spawn, certs, "--state", tmp_path / "state").await_serving()
    server.restart()
    server.await_serving()
    assert outcomes(server) == ["succeeded", "failed"]
    ann = Member(server, "ann").admitted()
    assert (ann.head.iteration, ann.weights["w"].tolist()) == (2, [1, 2])
    ann.deliver(ann.weights)
    assert ann.model()["w"].tolist() == [1.5, 3], "momentum goes on"


@pytest.mark.lengthy
@pytest.mark.parametrize("kills", [8, pytest.param(80, marks=pytest.mark.slow)])
def test_kills_at_any_moment_change_no_result(spawn, certs, tmp_path, kills):
    fields = {"iterations": 10**6, "optimizer": {"name": "adam", "learning_rate": 0.001}}
    plan = write_plan(tmp_path, {"line": np.zeros(2)}, **fields)
    server = Server(spawn, certs, "--plan", plan, "--state", tmp_path / "state")
    clients = [example(spawn, certs, server.address, name, len(name)) for name in NAMES[1:]]
    moments = random.Random(1)
    for _ in range(kills):
        done = server.await_serving().status()["iteration"]
        until(lambda done=done: server.status()["iteration"] > done)
        time.sleep(moments.random() * 0.03)
        server.restart()
    server.fl("disable")
    done = server.status()["iteration"]
    lines = map(json.loads, (tmp_path / "state/metrics.jsonl").read_text().splitlines())
    assert [line["iteration"] for line in lines if line["outcome"] == "succeeded"] == [
        *range(1, done + 1)
    ]
    shaken = load_model(tmp_path / f"state/model-1-{done}.safetensors")["line"]

    server.fl("new", "--plan", plan, "--set", f"iterations={done}")
    assert [client.wait(WAIT_LIMIT_S) for client in clients] == [0, 0]
    assert np.array_equal(Member(server, "admin").model()["line"], shaken)


def test_an_upload_succeeds_after_a_proxy_dropped_its_connections(spawn, certs, tmp_path):
    plan = write_plan(tmp_path, {"line": np.zeros(2)}, iterations=2)
    server = Server(spawn, certs, "--plan", plan, "--ops-listen", "127.0.0.1:0")
    with Proxy(server.address) as proxy:
        client = example(spawn, certs, proxy.address, "ann")
        until(lambda: server.metrics()['muster_federation_calls{state="held"}'] == 1)
        proxy.cut()
        example(spawn, certs, server.address, "bob")
        assert client.wait(WAIT_LIMIT_S) == 0
    assert outcomes(server) == ["succeeded"] * 2


def test_safe_mode_gives_its_reason_and_clients_wait_it_out(cluster, spawn, certs, tmp_path):
    plan = write_plan(tmp_path, {"line": np.zeros(2)}, clients=1)
    first = Server.in_job(cluster, "s0", "--plan", plan, servers=2)
    until(lambda: "waiting for its job to form" in first.status()["safeMode"])
    answer = Member(first, "bob").start()
    assert (verdict(answer), answer.retry_after_ms) == ("SAFE_MODE", 500)
    assert (
        "safe mode: the server is waiting" in first.fl("disable", "--timeout=1ms", status=1).stderr
    )
    client = example(spawn, certs, f"127.0.0.1:1, {first.address}", "ann")
    Server.in_job(cluster, "s1")
    assert client.wait(WAIT_LIMIT_S) == 0


def test_several_servers_count_and_sum_as_one(servers):
    a, b, c = servers(3, clients=2, hybrid={"window": "1h"})
    a.fl("new", "--set", "hybrid=null")
    ann, bob, cy = members_of(a, b, c)
    ann.admitted()
    bob.admitted()
    assert verdict(cy.start()) == "SURPLUS"
    ann.server = c
    ann.deliver(ONES, 3)
    ann.server = b
    assert ann.update(ZEROS).is_repeat
    bob.deliver(ZEROS, 1)
    assert (Member(a, "cy").model(iteration=1, wait_ms=30000)["w"] == 0.75).all()
    check_iteration([cy, bob], 1, a, b, c)
    b.fl("disable")
    assert verdict(cy.start()) == "DISABLED"


def test_several_servers_share_a_review_and_a_new_model(servers, tmp_path):
    a, b = servers(2, clients=1)
    plan = write_plan(tmp_path, {"v": np.zeros(2, "f4")}, clients=1, hybrid={"window": "1h"})
    b.fl("new", "--plan", plan)
    iterate(members_of(a), 1)
    worker = Member(b, "admin")
    worker.receive(worker.call("PullAggregate", {"wait_ms": 30000}))
    attempt = {"attempt": worker.head.attempt}
    worker.call("PushWeights", attempt | {"tensors": [{"name": "v", "values": [4, 5]}]})
    worker.call("PushMetrics", attempt)
    assert load_model(tmp_path / "s0/model-2-1.safetensors")["v"].tolist() == [4, 5]


@pytest.mark.lengthy
@pytest.mark.parametrize(("victim", "how"), [(0, signal.SIGKILL), (2, signal.SIGSTOP)])
def test_losing_a_server_costs_the_iteration_under_way(servers, victim, how):
    settings = {"node_timeout": "3s"} if how == signal.SIGSTOP else {}
    every = servers(3, settings=settings)
    lost, (a, b) = every[victim], every[:victim] + every[victim + 1 :]
    check_iteration(members_of(lost, a), 1, *every)
    Member(lost, "ann").admitted().deliver(ONES)
    lost.process.send_signal(how)
    a.await_serving(2)
    b.await_serving(2)
    check_iteration(members_of(a, b), 2, a, b)
    assert outcomes(b) == ["succeeded", "failed", "succeeded"]

    lost.process.send_signal(signal.SIGCONT) if how == signal.SIGSTOP else lost.start()
    for server in every:
        server.await_serving(3)
    check_iteration(members_of(lost, b), 3, *every)
    assert lost.status()["history"] == a.status()["history"]


@pytest.mark.lengthy
def test_servers_scale_between_iterations(servers, cluster):
    optimizer = {"name": "momentum", "momentum": 0.5}
    (first,) = servers(1, optimizer=optimizer)
    ann, bob = members_of(first, first)
    ann.admitted().deliver(ONES)
    assert "code" not in cluster.admin("ScaleJob", job="job", servers=2)
    second = Server.in_job(cluster, "s1")
    until(lambda: "SERVER" in json.dumps(cluster.job()["nodes"][1:]))
    bob.admitted().deliver(ONES)
    second.await_serving(2)
    first.await_serving(2)
    ann.server = second
    ann.admitted().deliver(ONES)
    cluster.await_state("READY")
    assert "code" not in cluster.admin("ScaleJob", job="job", servers=1)
    bob.admitted().deliver(ONES)
    assert second.process.wait(WAIT_LIMIT_S) == 0
    assert outcomes(first.await_serving(1)) == ["succeeded"] * 2
    assert (bob.model()["w"] == 1.5).all()


@pytest.mark.lengthy
def test_all_servers_restart_and_a_stranger_is_turned_away(
    servers, cluster, spawn, certs, tmp_path
):
    a, b = servers(2)
    check_iteration(members_of(a, b), 1, a, b)
    for server in (a, b):
        server.process.send_signal(signal.SIGSTOP)
    a.stop()
    b.stop()
    shutil.rmtree(tmp_path / "s0")
    a.start()
    b.start()
    assert a.await_serving(2).status()["iteration"] == 1
    check_iteration(members_of(a, b.await_serving(2)), 2, a, b)

    b.stop()
    a.await_serving(1)
    flags = ["--plan", tmp_path / "plan.json", "--state", tmp_path / "other"]
    Server(spawn, certs, *flags).await_serving().stop()
    stranger = Server.in_job(cluster, "s1", *flags)
    assert stranger.process.wait(WAIT_LIMIT_S) == 1
    assert "holds another federation" in stranger.process.logged()
    check_iteration(members_of(a.await_serving(1), a), 3, a)


@pytest.mark.lengthy
def test_a_server_whose_disk_has_failed_makes_way(servers, tmp_path):
    sound, sick = servers(2)
    (tmp_path / "s1").rename(tmp_path / "elsewhere")
    assert verdict(Member(sound, "ann").start()) == "SAFE_MODE"
    assert sick.process.wait(WAIT_LIMIT_S) == 1
    assert "left the other servers to go on" in sick.process.logged()
    check_iteration(members_of(sound.await_serving(1), sound), 1, sound)


def leave_one_behind(servers):
    """Server s1 stops at once, and s0 after it has published iteration 1 alone."""
    ahead, stale = servers(2, clients=1)
    stale.stop()
    Member(ahead.await_serving(1), "ann").admitted().deliver(ONES)
    ahead.fl("disable")
    ahead.stop()
    return ahead, stale


def await_waiting(server):
    """Gives the term that it names."""
    pattern = r'server "s0" may have a later state.*--recover (\d+)'
    return until(lambda: re.search(pattern, server.status()["safeMode"]))[1]


@pytest.mark.lengthy
def test_a_stale_server_that_comes_back_first_waits_for_the_others(servers, cluster, tmp_path):
    ahead, stale = leave_one_behind(servers)
    alone = MUSTERD, "server", "--insecure", "--listen", ":0", "--state", tmp_path / "s1"
    assert '"s0" may have a later state' in run(*alone, status=1).stderr
    stale.start()
    await_waiting(stale)
    ann = Member(stale, "ann")
    assert verdict(ann.start()) == "SAFE_MODE"
    assert verdict(ann.receive(ann.call("GetModel", {}))) == "SAFE_MODE"

    # An empty server of another name cannot speak for it, and it may itself have a new name.
    empty = Server.in_job(cluster, "s2", "--plan", tmp_path / "plan.json")
    await_waiting(empty)
    empty.stop()
    ahead.settings["node_id"] = "renamed"
    ahead.start()
    assert stale.await_serving(2).status()["state"] == "INSTANCE_STATE_DISABLED"
    assert (ann.model()["w"] == 1).all()


@pytest.mark.lengthy
def test_a_state_of_the_first_format_that_is_ahead_is_taken_when_it_joins(cluster, tmp_path):
    for name in ("ahead", "stale"):
        shutil.copytree(ROOT / "tests/compat/federation-v1", tmp_path / name)
    older = json.loads((tmp_path / "stale/state.json").read_text())
    older |= {"iteration": 0, "attempt": "1", "optimizerSteps": 0, "history": []}
    (tmp_path / "stale/state.json").write_text(json.dumps(older | {"models": older["models"][:1]}))
    for name in ("metrics.jsonl", "model-1-1.safetensors", "optimizer-1-1.safetensors"):
        (tmp_path / "stale" / name).unlink()

    stale = Server.in_job(cluster, "s0", "--state", tmp_path / "stale", servers=1).await_serving()
    assert "code" not in cluster.admin("ScaleJob", job="job", servers=2)
    Server.in_job(cluster, "s1", "--state", tmp_path / "ahead")
    assert stale.await_serving(2).status()["iteration"] == 1
    assert Member(stale, "ann").model()["w"].tolist() == [1, 2]


@pytest.mark.slow
def test_the_server_that_served_last_needs_no_other(servers):
    ahead, _ = leave_one_behind(servers)
    ahead.start()
    assert ahead.await_serving(1).status()["iteration"] == 1


@pytest.mark.slow
def test_a_server_that_was_frozen_while_the_others_went_on_waits_for_them(servers):
    ahead, stale = servers(2, clients=1, settings={"node_timeout": "3s"})
    stale.process.send_signal(signal.SIGSTOP)
    Member(ahead.await_serving(1), "ann").admitted().deliver(ONES)
    assert ahead.stop(signal.SIGTERM) == 0
    stale.process.send_signal(signal.SIGCONT)
    until(lambda: "joining again" in stale.process.logged())
    await_waiting(stale)
    ahead.start()
    assert stale.await_serving(2).status()["iteration"] == 1


@pytest.mark.slow
def test_a_model_that_the_others_went_on_without_is_kept(servers, tmp_path):
    a, b = leave_one_behind(servers)
    b.start()
    b.flags = *b.flags, "--recover", await_waiting(b)
    b.restart()
    for seed in range(2):
        check_iteration(members_of(b.await_serving(1)), seed, b)
    a.start()
    check_iteration(members_of(a.await_serving(2)), 2, a, b)
    assert (load_model(tmp_path / "s0/superseded.safetensors")["w"] == 1).all()
    assert "without this one's model of instance 1, iteration 1" in a.process.logged()

    # One that is merely behind has nothing to keep, and a flag that was left on has no more effect.
    b.stop()
    check_iteration(members_of(a.await_serving(1)), 3, a)
    a.stop()
    b.start()
    await_waiting(b)
    a.start()
    assert b.await_serving(2).status()["iteration"] == 4
    assert not (tmp_path / "s1/superseded.safetensors").exists()


@pytest.mark.lengthy
def test_only_the_jobs_own_nodes_review(cluster, spawn, certs, tmp_path):
    plan = write_plan(tmp_path, ZEROS, clients=1, hybrid={"window": "1h"})
    server = Server.in_job(cluster, "s0", "--plan", plan, servers=1, workers=1)
    run(MUSTER, "certs", "issue", certs, "outsider", "--kind", "node")
    own = cluster.scripted_rank(servers=1, workers=1)
    succeed(
        [own, cluster.scripted_rank(job="other", workers=1, tls_dir=certs / "outsider")], "join"
    )
    Member(server.await_serving(), "ann").admitted().deliver(ONES)
    worker, outsider = Member(server, "node"), Member(server, "outsider")
    assert verdict(worker.receive(worker.call("PullAggregate", {"wait_ms": 30000}))) == "ACCEPTED"
    attempt = {"attempt": worker.head.attempt}
    head = {"weights": attempt | {"tensors": describe(ZEROS)}}
    for call in [
        lambda: list(outsider.call("PullAggregate", {})),
        lambda: outsider.call("PushWeights", attempt),
        lambda: outsider.upload(head, data_of(ZEROS)),
        lambda: outsider.call("PushMetrics", attempt),
    ]:
        with failing("PERMISSION_DENIED", "outsider is no node of this server's job"):
            call()
    alone = Server(spawn, certs, "--plan", plan)
    with failing("PERMISSION_DENIED", "no node of this server's job"):
        Member(alone, "node").call("PushMetrics", attempt)

    cluster.stop()
    with failing("UNAVAILABLE", "cannot ask the scheduler"):
        outsider.call("PushMetrics", attempt)
    assert verdict(worker.upload(head, data_of(ZEROS))) == "ACCEPTED"
    assert verdict(worker.call("PushMetrics", attempt)) == "ACCEPTED"
    assert not worker.model(iteration=1)["w"].any()


@pytest.mark.slow
def test_most_servers_outvote_a_stranger_that_has_come_further(
    servers, cluster, spawn, certs, tmp_path
):
    for server in servers(2):
        server.stop()
    other = Server(spawn, certs, "--plan", tmp_path / "plan.json", "--state", tmp_path / "s2")
    other.fl("new")
    other.stop()
    stranger, *others = (
        Server.in_job(cluster, name, "--state", tmp_path / name, job="again", servers=3)
        for name in ("s2", "s1", "s0")
    )
    assert stranger.process.wait(WAIT_LIMIT_S) == 1
    assert [server.await_serving(2).status()["instance"] for server in others] == ["1", "1"]


def test_servers_end_with_their_workers(cluster):
    servers = [Server.in_job(cluster, name, servers=2, workers=1) for name in ("s0", "s1")]
    worker = cluster.scripted_rank("join", "finish")
    assert [server.process.wait(WAIT_LIMIT_S) for server in servers] == [0, 0]
    assert worker.answer()["status"] == "OK"
    cluster.await_state("FINISHED")


@pytest.mark.slow
@plain_build_only
@pytest.mark.parametrize("mebibytes", [600, 2100])
def test_a_large_model_needs_no_setting(cluster, spawn, certs, tmp_path, mebibytes):
    plan = write_plan(tmp_path, ZEROS, clients=1, iterations=1)
    size = mebibytes << 20
    header = {
        "line": {"dtype": "F64", "shape": [2], "data_offsets": [0, 16]},
        "bulk": {"dtype": "F32", "shape": [size // 4], "data_offsets": [16, 16 + size]},
    }
    text = json.dumps(header).encode()
    with (tmp_path / "initial.safetensors").open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text + bytes(16))
        for block in range(mebibytes):
            file.write(np.full(1 << 18, block, "f4").tobytes())
    settings = {"servers": 2, "node_timeout": None}
    a, b = (Server.in_job(cluster, n, "--state", tmp_path / n, **settings) for n in "ab")
    a.fl("new", "--plan", plan)
    assert example(spawn, certs, b.address, "ann").line().startswith("y = ")
    a.fl("export", tmp_path / "out.safetensors")
    assert filecmp.cmp(tmp_path / "out.safetensors", tmp_path / "b/model-1-1.safetensors", False)
    assert np.memmap(tmp_path / "out.safetensors", "f4", "r")[-1] == mebibytes - 1
    assert (outcomes(a), cluster.job()["epoch"]) == (["succeeded"], "1")
    for path in tmp_path.glob("**/*.safetensors"):
        path.unlink()
