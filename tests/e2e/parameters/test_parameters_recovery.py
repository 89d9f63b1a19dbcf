"""The parameter server through losses, restarts and changes of size."""

import base64
import copy
import shutil
import signal
import threading
import time

import numpy as np
import pytest
from harness import MUSTER, PEER_LOST, REMOVED, WAIT_LIMIT_S, Cluster, run, until
from harness import parameter_reference as reference
from harness.parameter_job import ASYNCHRONOUS, Job


def test_a_push_that_outlives_its_server_counts_once(cluster, tmp_path):
    job = Job(cluster, tmp_path, 2, 2).open().small_model()
    early, late = job.workers
    job.train(2)
    early.do("checkpoint")
    pushes = job.begin_step([early])
    job.await_metric("waiting_pushes", 1)

    # The second server has one push, and the other on its way.
    job.servers[1].process.send_signal(signal.SIGSTOP)
    pushes += job.begin_step([late])
    job.servers[1].restart()
    for answer in job.end_step(pushes):
        assert (answer["step"], answer["contributors"], answer["counted"]) == (3, 2, 1)
        assert answer["losses"] == 0
    assert "recovered 32 shards at step 2" in job.servers[1].process.logged()
    job.train(1)
    job.check()


def test_an_asynchronous_push_counts_once_when_it_is_made_again(cluster, tmp_path):
    job = Job(cluster, tmp_path, 1, 2).open(mode=ASYNCHRONOUS).small_model()
    fast, slow = job.workers
    pushes = job.begin_step([fast])
    job.await_metric("waiting_pushes", 1)
    slow.do("checkpoint")
    job.servers[0].restart()
    job.await_metric("waiting_pushes", 1)
    fast.process.send_signal(signal.SIGUSR1)
    fast.fail("CANCELLED")
    fast.begin_push(pushes[0])
    reference.step(job.model, pushes)
    job.train(1, [slow])
    assert fast.succeed()["step"] == 1
    job.check()


@pytest.mark.parametrize("mode", [1, pytest.param(ASYNCHRONOUS, marks=pytest.mark.slow)])
def test_a_restarted_server_says_which_steps_were_lost(cluster, tmp_path, mode):
    job = Job(cluster, tmp_path, 2, 1).open(mode=mode).small_model()
    job.train(2)
    job.workers[0].do("checkpoint")
    kept = job.read()
    job.train(3)
    latest = job.read()
    job.servers[1].restart()

    job.workers[0].begin("pull").hear_of_loss(3, 5)
    found = job.read()
    assert (found["w"] == np.concatenate([latest["w"][:500], kept["w"][500:]])).all()
    for row in range(120):
        assert (
            found["e"][row] == (kept if reference.shard_of(row) >= 32 else latest)["e"][row]
        ).all()
    answer = job.train(1)[0]
    assert (answer["step"], answer["losses"], answer["lost"]) == (6, 1, [3, 5])
    assert "steps 3 to 5 were lost from shards 32 to 63" in job.servers[1].process.logged()
    assert [s.metrics()["muster_parameter_lost_steps_total"] for s in job.servers] == [0, 3]


def test_steps_go_on_without_workers_that_are_lost_or_done(cluster, tmp_path):
    job = Job(cluster, tmp_path, 2, 4).open().small_model()
    job.train(1)
    steady, doomed, finishing, _ = job.workers

    # Its push goes with it.
    job.begin_step([doomed])
    job.await_metric("waiting_pushes", 1)
    job.workers.remove(doomed)
    doomed.process.kill()
    job.await_metric("workers", 3)
    assert job.train(1)[0]["contributors"] == 3

    job.workers.remove(finishing)
    pushes = job.begin_step()
    finishing.do("finish")
    assert job.end_step(pushes)[0]["contributors"] == 2

    # A replacement is waited for from its first push on, and its values do not replace any.
    replacement = job.start_worker("w1")
    replacement.succeed()
    assert job.introduce(replacement)["step"] == 3
    job.train(1)
    job.check(replacement)
    assert replacement.push(job.gradients())["counted"] == 0
    job.workers.append(replacement)
    answer = job.train(1)[0]
    assert (answer["step"], answer["contributors"]) == (5, 3)
    job.check(steady)


def test_a_job_recovers_while_the_schedulers_disk_is_low(spawn, certs, small_disk, tmp_path):
    cluster = Cluster(spawn, certs, state=small_disk / "state.db")
    job = Job(cluster, tmp_path, 2, 1).open(timeout_ms=20000).small_model()
    (small_disk / "ballast").write_bytes(bytes(shutil.disk_usage(small_disk).free - 400000))
    for key, size, is_taken in (
        ("mine", 1, False),
        ("muster/parameters/x", 128, True),
        ("muster/parameters/x", 129, False),
    ):
        request = {"job": "job", "key": key, "value": base64.b64encode(bytes(size)).decode()}
        reply = cluster.call("KeyValue/SetValue", request, "admin", None)
        assert ("disk is full" in str(reply)) != is_taken

    job.train(1)
    job.servers[1].stop(signal.SIGTERM)
    job.servers[1].start()
    job.train(1)
    job.workers[0].process.kill()
    job.workers[0] = job.start_worker("w0")
    job.workers[0].succeed()
    job.introduce(job.workers[0])
    job.train(1)
    job.check()


def test_shards_move_when_servers_scale_out_and_in(cluster, tmp_path):
    job = Job(cluster, tmp_path, 1, 2).open().small_model()
    job.train(1)
    for size, gone in ((3, []), (2, ["s0"])):
        pushes = job.begin_step(job.workers[:1])
        job.await_metric("waiting_pushes", 1)
        cluster.admin("ScaleJob", job="job", servers=size, removeNodeIds=gone)
        job.servers += [job.start_server(f"s{i}") for i in range(len(job.servers), size)]
        if gone:
            assert job.servers.pop(0).process.wait(WAIT_LIMIT_S) == 0
        until(
            lambda size=size: job.servers[-1].metrics()["muster_parameter_shards"] == -(-64 // size)
        )
        cluster.await_state("READY")
        answer = job.end_step(pushes + job.begin_step(job.workers[1:]))[0]
        assert (answer["servers"], answer["contributors"], answer["losses"]) == (size, 2, 0)
        job.check()
    job.train(1)
    job.check()


@pytest.mark.slow
def test_moved_shards_are_on_their_new_disks_and_leave_the_old(cluster, tmp_path):
    job = Job(cluster, tmp_path, 1, 1).open().small_model()
    job.train(2)
    before = job.servers[0].metrics()["muster_parameter_memory_bytes"]
    cluster.admin("ScaleJob", job="job", servers=2)
    job.servers.append(job.start_server("s1"))
    job.await_metric("shards", 32)
    cluster.await_state("READY")
    until(lambda: job.servers[0].metrics()["muster_parameter_memory_bytes"] < before - 6000)
    job.workers[0].do("checkpoint")
    for server in job.servers:
        server.restart()
        assert "recovered 32 shards at step 2" in server.process.logged()
    assert job.train(1)[0]["losses"] == 0
    job.check()


@pytest.mark.slow
@pytest.mark.parametrize("mode", [1, ASYNCHRONOUS])
def test_the_step_timeout_leaves_a_laggard_behind(cluster, tmp_path, mode):
    job = Job(cluster, tmp_path, 1, 2).open(mode=mode, step_timeout_ms=1500).small_model()
    prompt, laggard = job.workers
    answer = job.train(3, [prompt])[0]
    assert (answer["step"], answer["contributors"]) == (3, 1)
    log = job.servers[0].process.logged()
    assert (
        log.count("goes on without")
        == log.count("step 1 goes on without worker w1, after 1.5")
        == 1
    )

    late = job.gradients()
    answer = laggard.push(late)
    assert (answer["step"], answer["counted"]) == (3, mode == ASYNCHRONOUS)
    if mode == ASYNCHRONOUS:
        reference.step(job.model, [late])
    job.await_metric("workers", 2)
    job.check()


@pytest.mark.slow
def test_the_step_timeout_begins_anew_when_no_push_is_waiting(cluster, tmp_path):
    timeout_s = 5
    job = Job(cluster, tmp_path, 1, 2).open(step_timeout_ms=timeout_s * 1000).small_model()
    worker = job.workers[0]
    job.begin_step([worker])
    job.await_metric("waiting_pushes", 1)
    worker.process.send_signal(signal.SIGUSR1)
    worker.fail("CANCELLED")
    job.await_metric("waiting_pushes", 0)
    time.sleep(timeout_s)
    assert [answer["contributors"] for answer in job.train(1)] == [2, 2]
    job.check()


@pytest.mark.slow
def test_one_workers_learning_rate_overrides_the_steps(cluster, tmp_path):
    job = Job(cluster, tmp_path, 1, 2).open()
    job.dense("w", 1, learning_rate=1)
    job.workers[0].begin_push({"w": [8]})
    job.workers[1].begin_push({"w": [8]}, learning_rate=0.25).succeed()
    job.workers[0].succeed()
    assert job.read()["w"] == pytest.approx(job.expected()["w"] - 2)


@pytest.mark.slow
def test_no_step_waits_for_a_worker_that_went_without_a_link(cluster, tmp_path):
    job = Job(cluster, tmp_path, 1, 3)
    absent = job.workers.pop()
    job.open().small_model()
    pushes = job.begin_step()
    job.await_metric("waiting_pushes", 2)
    absent.process.kill()
    assert job.end_step(pushes)[0]["contributors"] == 2

    job.servers[0].stop(signal.SIGTERM)
    job.workers.pop().do("free")
    job.servers[0].start()
    answer = job.train(1)[0]
    assert (answer["step"], answer["contributors"], answer["losses"]) == (2, 1, 0)
    job.check()


@pytest.mark.slow
def test_a_tensor_outlives_a_kill_from_the_moment_that_it_is_made(cluster, tmp_path):
    job = Job(cluster, tmp_path, 2, 1).open().small_model()
    job.train(1)
    job.workers[0].do("checkpoint")
    job.dense("later", 100, learning_rate=1)
    for server in job.servers:
        server.restart()
    job.train(1)
    job.check()


@pytest.mark.slow
@pytest.mark.parametrize("rank", [0, 1])
def test_workers_can_refill_a_server_that_lost_its_disk(cluster, tmp_path, rank):
    job = Job(cluster, tmp_path, 2, 1).open()
    (worker,) = job.workers
    job.dense("w", 1000, learning_rate=1)
    job.train(2)
    trained = job.read()["w"]
    job.servers[rank].stop()
    (tmp_path / f"s{rank}").rename(tmp_path / "elsewhere")
    job.servers[rank].start()
    worker.give("w", trained).begin("pull")
    assert worker.fail("DATA_LOSS", f"server {rank} came back without")["lost"] == [1, 2]
    worker.give("w", trained).begin("pull").fail("DATA_LOSS", f'server {rank}: "w"', "initialise")
    assert "no server has a copy of 32" in job.servers[rank].process.logged()

    worker.give("w", np.full(1000, 7)).do("dense", learning_rate=1)
    trained[500 * rank :][:500] = 7
    assert (job.read()["w"] == trained).all()


@pytest.mark.slow
def test_a_run_that_lacks_a_state_is_told_and_overwrites_no_training(cluster, tmp_path):
    def begin(name, servers):
        job = Job(cluster, tmp_path, servers, 1, job=name).open()
        return job, job.workers[0].give("w", np.zeros(4)).begin("dense", learning_rate=1)

    def end(job, pushes):
        job.workers[0].succeed()
        for _ in range(pushes):
            job.workers[0].push({"w": [-1] * 4})
        weights = job.workers[0].pull(w=4)["w"].tolist()
        job.workers[0].do("checkpoint")
        for server in job.servers:
            server.stop()
        return weights

    assert end(begin("first", 2)[0], 5) == [5] * 4
    job, worker = begin("short", 1)
    worker.fail("DATA_LOSS", "came back without its checkpoints", "Give every server its --state")
    worker.give("w", np.zeros(4)).begin("dense", learning_rate=1)
    assert end(job, 1) == [6, 6, 1, 1]
    job, worker = begin("whole", 2)
    worker.hear_of_loss(6, 6)
    worker.give("w", np.zeros(4)).begin("dense", learning_rate=1)
    assert end(job, 0) == [6, 6, 5, 5]


@pytest.mark.slow
def test_a_server_that_cannot_hand_over_is_not_let_go_quietly(cluster, tmp_path):
    job = Job(cluster, tmp_path, 3, 1).open().small_model()
    job.train(2)
    job.servers[0].stop(signal.SIGTERM)
    cluster.await_state("DEGRADED")
    flags = "--scheduler", cluster.address, "--tls-dir", cluster.certs / "admin"
    assert "is away" in run(MUSTER, "scale", "job", "--remove", "s2", *flags, status=1).stderr
    job.servers[0].start()
    job.check()

    cluster.admin("ScaleJob", job="job", servers=0)
    for server in job.servers:
        assert server.process.wait(WAIT_LIMIT_S) == 1
        assert "before it could hand over" in server.process.logged()
    cluster.await_state("READY")
    cluster.admin("ScaleJob", job="job", servers=3)
    for server in job.servers:
        server.start()
    job.check()


@pytest.mark.slow
def test_a_worker_that_is_scaled_in_hears_of_it_at_its_push(cluster, tmp_path):
    job = Job(cluster, tmp_path, 1, 2).open(mode=ASYNCHRONOUS, staleness=10**9)
    cluster.admin("ScaleJob", job="job", removeNodeIds=["w1"])
    until(lambda: job.workers[1].begin_push({}).answer().get("reason") == REMOVED)


@pytest.mark.slow
def test_a_new_run_goes_on_from_checkpoints_of_different_steps(cluster, tmp_path):
    job = Job(cluster, tmp_path, 2, 2).open().small_model()
    job.train(1)
    job.workers[0].do("checkpoint")
    job.train(2)
    job.servers[0].stop(signal.SIGTERM)
    job.servers[1].stop()

    again = Job(cluster, tmp_path, 3, 2, job="again").open()
    for worker in again.workers:
        worker.begin("pull").hear_of_loss(2, 3)
        job.model["w"].declare(worker)
    again.model = {"w": copy.copy(job.model["w"])}
    np.testing.assert_allclose(again.read()["w"][:500], job.expected()["w"][:500], atol=1e-5)
    for answer in again.train(1):
        assert (answer["step"], answer["contributors"], answer["lost"]) == (4, 2, [2, 3])


@pytest.mark.slow
def test_a_server_with_another_model_is_turned_away(cluster, tmp_path):
    job = Job(cluster, tmp_path, 2, 1).open().small_model()
    (elsewhere := tmp_path / "elsewhere").mkdir()
    other = Job(cluster, elsewhere, 1, 1, job="other").open().small_model()
    other.train(9)
    other.servers[0].stop(signal.SIGTERM)
    job.servers[0].stop()
    stranger = other.start_server("s0", job="job")
    assert stranger.process.wait(WAIT_LIMIT_S) == 1
    assert "holds parameters of another model" in stranger.process.logged()
    job.servers[0].start()
    job.train(1)
    job.check()


@pytest.mark.slow
def test_a_call_gives_up_on_absent_servers_and_can_be_made_again(cluster, tmp_path):
    job = Job(cluster, tmp_path, 2, 1).open().small_model()
    (worker,) = job.workers
    worker.do("free")
    job.options["timeout_ms"] = 2000
    job.introduce(worker)
    job.servers[1].stop()
    pushes = job.begin_step()
    worker.fail("UNAVAILABLE", "push: gave up after 2.0 s")
    job.servers[1].start()
    job.await_metric("shards", 32)
    worker.begin_push(pushes[0])
    assert job.end_step(pushes)[0]["step"] == 1
    job.check()


@pytest.mark.slow
def test_under_abort_a_lost_server_fails_the_calls(cluster, tmp_path):
    job = Job(cluster, tmp_path, 2, 2, on_failure="abort").open().small_model()
    job.begin_step(job.workers[:1])
    job.await_metric("waiting_pushes", 1)
    job.servers[1].stop()
    assert job.workers[0].fail("ABORTED", "s1", "was lost")["reason"] == PEER_LOST
    assert job.servers[0].process.wait(WAIT_LIMIT_S) == 1


@pytest.mark.slow
def test_steps_go_on_while_the_scheduler_is_away(durable, tmp_path):
    job = Job(durable, tmp_path, 2, 2).open().small_model()
    durable.stop()
    job.train(2)
    durable.start()
    job.servers[0].stop(signal.SIGTERM)
    job.servers[0].start()
    job.train(2)
    job.check()


@pytest.mark.slow
@pytest.mark.parametrize("mode", [1, ASYNCHRONOUS])
def test_restarts_and_scaling_at_any_moment_change_no_result(cluster, tmp_path, mode):
    """Whole numbers under plain SGD add up exactly, in any order."""
    job = Job(cluster, tmp_path, 2, 2).open(mode=mode)
    for worker in job.workers:
        worker.give("w", np.zeros(100000)).do("dense", learning_rate=1)
        worker.give("e").do("table", width=1, learning_rate=1)
    push = {"w": job.workers[0].save(np.full(100000, -1), "<f4").as_posix()}
    is_over = threading.Event()
    steps = []

    def train():
        while not is_over.is_set():
            for worker in job.workers:
                worker.begin_push(push | {"e": (range(200), np.full(200, -1))})
            steps.append([worker.succeed() for worker in job.workers])

    (thread := threading.Thread(target=train)).start()
    try:
        for turn in range(12):
            before = len(steps)
            until(lambda before=before: len(steps) > before + 1 or not thread.is_alive())
            if turn % 3 == 0:
                job.servers[turn % 2].stop(signal.SIGTERM)
                job.servers[turn % 2].start()
                continue
            size = 3 if turn % 3 == 1 else 2
            cluster.admin("ScaleJob", job="job", servers=size)
            if size == 3:
                job.servers.append(job.start_server("s2"))
            else:
                assert job.servers.pop().process.wait(WAIT_LIMIT_S) == 0
            until(lambda size=size: steps[-1][0]["servers"] == size or not thread.is_alive())
            cluster.await_state("READY")
        assert thread.is_alive()
    finally:
        is_over.set()
        thread.join()
    total = len(steps) * (2 if mode == ASYNCHRONOUS else 1)
    assert [(last["step"], last["losses"]) for last in steps[-1]] == [(len(steps), 0)] * 2
    assert set(job.workers[0].pull(w=100000)["w"]) == {total}
    assert set(job.workers[0].look_up("e", range(200), 1).flat) == {total}
