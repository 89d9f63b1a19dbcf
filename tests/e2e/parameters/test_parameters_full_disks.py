"""What the parameter server has acknowledged as stored stays stored, though a disk is full."""

import signal

import numpy as np
import pytest
from harness import WAIT_LIMIT_S, until
from harness.disk_faults import Disk
from harness.parameter_job import Job
from harness.parameter_reference import shard_of
from harness.servers import Server


@pytest.fixture
def disks(tmp_path):
    return {name: Disk(tmp_path / name) for name in ("s0", "s1")}


def await_postponement(server):
    until(lambda: "cannot store its new shards" in server.process.logged())


def test_rows_that_were_set_outlive_a_power_cut(cluster, tmp_path, disks):
    job = Job(cluster, tmp_path, 2, 1, disks=disks).open().small_model()
    (worker,) = job.workers
    job.train(1)
    worker.do("checkpoint")
    for ids in (range(110), [3, 110, 3]):
        rows = job.noise(len(ids), 3)
        worker.give("e", rows, ids).do("set_rows")
        for number, row in zip(ids, rows, strict=True):
            job.model["e"].row(number).weights = row.astype(np.float64)
    for disk in disks.values():
        disk.fill()
    worker.give("e", np.zeros((99, 3)), range(99)).begin("set_rows")
    worker.fail("RESOURCE_EXHAUSTED", "No space left")
    job.check()
    for server, disk in zip(job.servers, disks.values(), strict=True):
        server.stop()
        disk.cut_power()
        disk.heal()
        server.start()
    job.train(1)
    job.check()


@pytest.mark.parametrize("end", ["finish", pytest.param("sigterm", marks=pytest.mark.slow)])
def test_a_last_checkpoint_that_fails_is_a_failure(cluster, tmp_path, disks, end):
    job = Job(cluster, tmp_path, 1, 1, disks=disks, finish_timeout="1h").open().small_model()
    (worker,), (server,) = job.workers, job.servers
    job.train(1)
    disks["s0"].fill()
    if end == "finish":
        worker.do("free")
        worker.begin("finish").fail("ABORTED", "last steps are not stored", "No space left")
        cluster.await_state("FAILED")
    else:
        server.process.send_signal(signal.SIGTERM)
    assert server.process.wait(WAIT_LIMIT_S) == 1
    assert "the parameters' last steps are lost" in server.process.logged()


def leave_with_a_full_disk(cluster, tmp_path, disks):
    job = Job(cluster, tmp_path, 1, 1, disks=disks).open().small_model()
    job.train(1)
    disks["s0"].fill()
    job.workers[0].do("free")
    return job


@pytest.mark.parametrize("is_back", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_server_that_dies_after_its_last_checkpoint_failed(cluster, tmp_path, disks, is_back):
    job = leave_with_a_full_disk(cluster, tmp_path, disks)
    (worker,), (server,) = job.workers, job.servers
    server.stop()
    disks["s0"].heal()
    if is_back:
        server.start()
        job.await_metric("shards", 64)
    worker.begin("finish").fail("ABORTED", "last steps are not stored", "No space left")
    cluster.await_state("FAILED")


def test_a_later_checkpoint_makes_up_for_one_that_failed(cluster, tmp_path, disks):
    job = leave_with_a_full_disk(cluster, tmp_path, disks)
    disks["s0"].heal()
    job.open().workers[0].do("finish")
    cluster.await_state("FINISHED")


def scale_out_to_a_full_disk(cluster, tmp_path, disks):
    job = Job(cluster, tmp_path, 1, 1, disks=disks).open().small_model()
    job.train(1)
    job.workers[0].do("checkpoint")
    job.train(1)
    # It waits as a spare, so that its disk fills before any shard comes.
    job.servers.append(job.start_server("s1"))
    disks["s1"].fill()
    cluster.admin("ScaleJob", job="job", servers=2)
    await_postponement(job.servers[0])
    assert job.train(1)[0]["servers"] == 1
    assert cluster.job()["state"] == "JOB_STATE_SCALING_OUT"
    return job


def test_a_scale_out_to_a_full_disk_moves_nothing(cluster, tmp_path, disks):
    job = scale_out_to_a_full_disk(cluster, tmp_path, disks)
    cluster.admin("CancelScaling", job="job")
    job.servers[1].stop()
    cluster.await_state("READY")
    job.train(1)
    job.check()


@pytest.mark.slow
def test_a_scale_out_goes_on_when_there_is_room(cluster, tmp_path, disks):
    job = scale_out_to_a_full_disk(cluster, tmp_path, disks)
    disks["s1"].heal()
    cluster.await_state("READY")
    job.servers[1].stop()
    disks["s1"].cut_power()
    job.servers[1].start()
    assert job.train(1)[0]["servers"] == 2
    job.check()


@pytest.mark.slow
@pytest.mark.parametrize("end", ["deadline", "room"])
def test_a_scale_in_to_a_full_disk_lets_no_server_go(cluster, tmp_path, disks, end):
    job = Job(cluster, tmp_path, 2, 1, disks=disks).open().small_model()
    job.train(2)
    disks["s0"].fill()
    cluster.admin("ScaleJob", job="job", servers=1, timeoutMs=3000 if end == "deadline" else 0)
    await_postponement(job.servers[1])
    assert job.train(1)[0]["servers"] == 2
    if end == "room":
        disks["s0"].heal()
        assert job.servers[1].process.wait(WAIT_LIMIT_S) == 0
    cluster.await_state("READY")
    assert job.train(1)[0]["servers"] == (1 if end == "room" else 2)
    job.check()


@pytest.mark.parametrize("addition", ["rows", pytest.param("tensor", marks=pytest.mark.slow)])
def test_a_copy_from_a_postponed_move_replaces_nothing_stored(cluster, tmp_path, disks, addition):
    """The copy has more steps than the owner's checkpoint, but not what was added after it."""
    job = scale_out_to_a_full_disk(cluster, tmp_path, disks)
    (worker,) = job.workers
    if addition == "rows":
        worker.give("e", np.full((120, 3), 7), range(120)).do("set_rows")
    else:
        worker.give("late", np.full(64, 7)).do("dense", learning_rate=1)
    disks["s1"].heal()
    job.servers[0].restart()
    if addition == "rows":
        assert (worker.look_up("e", range(120), 3) == 7).all()
    else:
        assert (worker.pull(late=64)["late"] == 7).all()


@pytest.mark.slow
def test_shards_that_move_to_a_server_without_state_stay_on_a_disk(cluster, tmp_path):
    job = Job(cluster, tmp_path, 1, 1).open().small_model()
    job.train(2)
    cluster.admin("ScaleJob", job="job", servers=2)
    newcomer = Server.in_job(cluster, "s1", on_failure="wait")
    job.await_metric("shards", 32)
    cluster.await_state("READY")
    until(lambda: "keeps its copies" in job.servers[0].process.logged())
    job.workers[0].do("free")
    newcomer.restart()
    job.introduce(job.workers[0])
    job.check()


@pytest.mark.slow
def test_a_worker_is_told_if_a_copy_lacks_rows_that_were_set(cluster, tmp_path, disks):
    """The departing server dies while its move is postponed, and the other serves its old copy."""
    job = Job(cluster, tmp_path, 2, 1, disks=disks).open().small_model()
    (worker,) = job.workers
    job.train(2)
    disks["s0"].fill()
    cluster.admin("ScaleJob", job="job", servers=1)
    await_postponement(job.servers[1])
    row = next(row for row in range(120) if shard_of(row) >= 32)
    worker.give("e", [7, 7, 7], [row]).do("set_rows")
    job.servers[1].stop()
    disks["s0"].heal()
    worker.begin("checkpoint").hear_of_loss(0, 0)
