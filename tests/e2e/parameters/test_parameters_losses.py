"""Every worker whose weights went back is told at its next call, once, and no other is."""

import shutil
import signal

import numpy as np
import pytest
from harness.parameter_job import ASYNCHRONOUS, Job
from harness.parameter_raw_link import OK, PUSH, RawLink, floats

STEP = {"w": [-1] * 4}


def begin_job(cluster, tmp_path, servers, workers, **options):
    """Each step adds 1 to every weight."""
    job = Job(cluster, tmp_path, servers, workers).open(**options)
    for worker in job.workers:
        worker.give("w", np.zeros(4)).do("dense", learning_rate=1)
        worker.give("e").do("table", width=1, learning_rate=1)
    return job


def weights(worker):
    return worker.pull(w=4)["w"].tolist()


CALLS = {
    "push": lambda worker: worker.begin_push(STEP),
    "pull": lambda worker: worker.give("w", np.zeros(4)).begin("pull"),
    "look_up": lambda worker: worker.give("e", [0], [1]).begin("look_up"),
    "set_rows": lambda worker: worker.give("e", [5], [1]).begin("set_rows"),
    "dense": lambda worker: worker.give("v", [1]).begin("dense", learning_rate=1),
    "table": lambda worker: worker.give("t").begin("table", width=1, learning_rate=1),
    "checkpoint": lambda worker: worker.begin("checkpoint"),
}


@pytest.mark.parametrize("servers", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_every_kind_of_call_tells_of_a_loss(cluster, tmp_path, servers):
    job = begin_job(cluster, tmp_path, servers, len(CALLS), mode=ASYNCHRONOUS, staleness=9)
    first = job.workers[0]
    first.push(STEP)
    first.do("checkpoint")
    first.push(STEP)
    job.servers[-1].restart()
    for worker, call in zip(job.workers, CALLS.values(), strict=True):
        call(worker).hear_of_loss(2, 2)
    assert weights(first)[-1] == 1
    for worker, call in zip(job.workers, CALLS.values(), strict=True):
        assert call(worker).succeed()["losses"] == 1
    assert weights(first)[-1] == 2


@pytest.mark.parametrize("event", ["restart", pytest.param("scale", marks=pytest.mark.slow)])
def test_an_idle_worker_is_told_after_the_servers_have_changed_again(cluster, tmp_path, event):
    job = begin_job(cluster, tmp_path, 1, 2, mode=ASYNCHRONOUS, staleness=9)
    busy, idle = job.workers
    busy.push(STEP)
    assert weights(idle) == [1] * 4
    job.servers[0].restart()
    busy.begin_push(STEP).hear_of_loss(1, 1)
    for _ in range(3):
        busy.push(STEP)
    if event == "restart":
        job.servers[0].stop(signal.SIGTERM)
        job.servers[0].start()
    else:
        cluster.admin("ScaleJob", job="job", servers=2)
        job.servers.append(job.start_server("s1"))
        job.await_metric("shards", 32)
    idle.begin("pull").hear_of_loss(1, 1)
    assert weights(idle) == weights(busy) == [3] * 4


@pytest.mark.slow
@pytest.mark.parametrize("mode", [1, ASYNCHRONOUS])
def test_a_worker_that_only_reads_is_told_before_any_pusher_is_back(cluster, tmp_path, mode):
    job = begin_job(cluster, tmp_path, 1, 2, mode=mode)
    pusher, reader = job.workers
    reader.do("free")
    pusher.push(STEP)
    reader.do("open", **job.options)
    reader.give("w", np.zeros(4)).do("dense", learning_rate=1)
    job.servers[0].restart()
    reader.begin("pull").hear_of_loss(1, 1)
    assert weights(reader) == [0] * 4


@pytest.mark.slow
@pytest.mark.parametrize("end", ["free", "kill"])
def test_the_pushes_of_a_worker_that_has_gone_are_stored(cluster, tmp_path, end):
    job = begin_job(cluster, tmp_path, 1, 2, mode=ASYNCHRONOUS, staleness=9)
    leaving, staying = job.workers
    leaving.push(STEP)
    if end == "free":
        leaving.do("free")
    else:
        leaving.process.kill()
        job.await_metric("checkpoints_total", 1)
    job.servers[0].restart()
    assert weights(staying) == [1] * 4


@pytest.mark.slow
def test_a_worker_that_joins_after_a_loss_is_not_told(cluster, tmp_path):
    job = begin_job(cluster, tmp_path, 1, 1)
    job.workers[0].push(STEP)
    job.servers[0].restart()
    job.workers[0].begin("pull").hear_of_loss(1, 1)
    job.workers[0].process.kill()
    replacement = job.start_worker("w0")
    replacement.succeed()
    replacement.do("open", **job.options)
    replacement.give("w", np.zeros(4)).do("dense", learning_rate=1)
    assert replacement.push(STEP)["losses"] == 0


@pytest.mark.slow
def test_a_worker_is_told_of_a_refill_even_before_any_step(cluster, tmp_path):
    job = begin_job(cluster, tmp_path, 1, 2)
    filler, other = job.workers
    job.servers[0].stop()
    shutil.rmtree(tmp_path / "s0")
    job.servers[0].start()
    filler.begin("pull").fail("DATA_LOSS", "came back without its checkpoints")
    filler.give("w", np.full(4, 7)).do("dense", learning_rate=1)
    other.begin("pull").hear_of_loss(0, 0)
    assert weights(other) == [7] * 4


@pytest.mark.slow
def test_a_new_run_is_told_of_initial_values_that_it_lacks(cluster, tmp_path):
    for server in begin_job(cluster, tmp_path, 2, 1).servers:
        server.stop()
    (worker,) = Job(cluster, tmp_path, 1, 1, job="short").open().workers
    worker.give("w", np.ones(4)).begin("dense", learning_rate=1)
    worker.fail("DATA_LOSS", "it has been initialised, but some of its shards are missing")


@pytest.mark.slow
def test_a_step_that_only_one_server_has_applied_is_no_loss(cluster, tmp_path):
    """The second server dies while it waits for a push that the first has had."""
    job = Job(cluster, tmp_path, 2, 2)
    partial = job.workers.pop()
    (worker,) = job.open().workers
    worker.give("w", np.zeros(4)).do("dense", learning_rate=1)
    worker.begin_push(STEP)
    job.await_metric("waiting_pushes", 1)
    push = {"step": 1, "items": [{"name": "w", "count": 4}]}
    assert RawLink(partial, 0).ask(PUSH, floats(-3, -3), **push).status == OK
    job.servers[1].restart()
    job.await_metric("waiting_pushes", 1, job.servers[1:])
    assert RawLink(partial, 1).ask(PUSH, floats(-3, -3), **push).status == OK
    answer = worker.succeed()
    assert (answer["step"], answer["counted"], answer["losses"]) == (1, 1, 0)
    assert weights(worker) == [2] * 4


@pytest.mark.slow
@pytest.mark.parametrize(
    ("how", "is_back", "is_stored", "words"),
    [
        (signal.SIGKILL, False, False, "may be lost: server 1 died"),
        (signal.SIGKILL, True, False, "are lost: server 1 went back"),
        (signal.SIGKILL, True, True, None),
        (signal.SIGTERM, False, False, None),
    ],
)
def test_a_job_does_not_finish_on_lost_steps(cluster, tmp_path, how, is_back, is_stored, words):
    job = begin_job(cluster, tmp_path, 2, 2)
    for worker in job.workers:
        worker.begin_push(STEP)
    for worker in job.workers:
        worker.succeed()
    if is_stored:
        job.workers[0].do("checkpoint")
    job.servers[1].stop(how)
    if is_back:
        job.servers[1].start()
        job.await_metric("shards", 32, job.servers[::-1])
    for worker in job.workers:
        worker.do("free")
    if words:
        job.workers[1].begin("finish").fail("ABORTED", words)
    else:
        job.all("finish")
    cluster.await_state("FAILED" if words else "FINISHED")


@pytest.mark.parametrize("is_killed", [False, True])
def test_finishing_with_an_open_handle_checks_the_last_steps(cluster, tmp_path, is_killed):
    job = begin_job(cluster, tmp_path, 1, 1)
    (worker,) = job.workers
    worker.push(STEP)
    if is_killed:
        job.servers[0].stop()
        worker.begin("finish").fail("ABORTED", "died before it had stored them")
    else:
        worker.do("finish")
    worker.do("free")
    cluster.await_state("FAILED" if is_killed else "FINISHED")


@pytest.mark.parametrize("missing", [None, 0, pytest.param(1, marks=pytest.mark.slow)])
def test_a_worker_is_told_only_if_rows_that_were_set_are_gone(cluster, tmp_path, missing):
    job = begin_job(cluster, tmp_path, 1, 1)
    (worker,) = job.workers
    worker.push(STEP)
    worker.do("checkpoint")
    for row in (1, 2):
        worker.give("e", [5], [row]).do("set_rows")
    job.servers[0].stop()
    if missing is not None:
        job.checkpoints(0)[-2:][missing].unlink()
    job.servers[0].start()
    if missing is not None:
        worker.begin("pull").hear_of_loss(0, 0)
    assert worker.look_up("e", [1, 2], 1).tolist() == [[5 * (row != missing)] for row in (0, 1)]


@pytest.mark.parametrize(
    "case",
    [
        "away",
        *(
            pytest.param(case, marks=pytest.mark.slow)
            for case in ("back", "stored", "no call", "never back")
        ),
    ],
)
def test_the_steps_of_a_worker_that_leaves_after_a_crash_are_missed(cluster, tmp_path, case):
    """The worker that stays has never seen them."""
    job = begin_job(cluster, tmp_path, 1, 2, mode=ASYNCHRONOUS, staleness=9)
    (leaving, staying), (server,) = job.workers, job.servers
    leaving.push(STEP)
    if case == "stored":
        staying.do("checkpoint")
    server.stop()
    if case in ("back", "no call"):
        server.start()
        job.await_metric("shards", 64)
    if case == "no call":
        assert weights(staying) == [0] * 4
    leaving.do("free")
    if case in ("away", "stored"):
        server.start()
    if case in ("no call", "never back"):
        staying.do("free")
        staying.begin("finish").fail("ABORTED", "last steps")
        return
    if case != "stored":
        staying.begin("pull").hear_of_loss(1, 1)
    assert weights(staying) == [case == "stored"] * 4
    staying.do("free")
    job.all("finish")
    cluster.await_state("FINISHED")
