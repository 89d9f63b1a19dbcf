"""The parameter server's files: their format, and what damage to them costs."""

import resource
import shutil
import signal
import struct

import numpy as np
import pytest
from harness import MUSTERD, run, until
from harness import parameter_reference as reference
from harness.parameter_files import STORED, copy_stored, shards_in, write_checkpoint
from harness.parameter_job import Job
from harness.servers import Server


def stored_model():
    """What the stored checkpoints hold: two steps of one worker, and then one more tensor."""
    model = {
        "w": reference.Dense(np.arange(100), kind=reference.ADAM, learning_rate=0.5),
        "e": reference.Table(2, seed=7, init_scale=0.5, learning_rate=0.5, momentum=0.5),
    }
    for number in (1, 2):
        reference.step(model, [stored_push(number)])
    return model | {"late": reference.Dense([1, 2, 3], kind=reference.FTRL, learning_rate=1)}


def stored_push(number):
    rows = np.arange(20.0).reshape(10, 2)
    return {"w": np.cos(np.arange(100) * number), "e": (range(number, 100, 10), rows)}


@pytest.mark.parametrize("version", [1, 2])
def test_checkpoints_of_every_format_can_be_gone_on_from(cluster, tmp_path, version):
    shutil.copytree(STORED.with_name(f"parameters-v{version}"), tmp_path / "s0/parameters")
    job = Job(cluster, tmp_path, 2, 1).open()
    (worker,) = job.workers
    worker.give("late", [0, 0, 0]).do("dense", kind=reference.FTRL, learning_rate=1)
    worker.give("w", np.zeros(100)).do("dense", kind=reference.ADAM, learning_rate=0.5)
    worker.give("e").do("table", width=2, seed=7, init_scale=0.5, learning_rate=0.5, momentum=0.5)
    job.model = stored_model()
    if version == 2:  # Two rows were set last.
        for row, weights in (1, [7, 8]), (110, [9, 10]):
            job.model["e"].row(row).weights = np.array(weights, np.float64)
    job.check()
    assert job.train(1)[0]["step"] == 3
    job.check()


@pytest.mark.slow
def test_checkpoints_are_periodic_few_and_as_the_manual_says(cluster, tmp_path):
    job = Job(cluster, tmp_path, 1, 1, flags=("--checkpoint-interval", "20ms")).open()
    job.dense("w", 640, learning_rate=0.1, momentum=0.5)
    for _ in range(4):
        before = job.servers[0].metrics()["muster_parameter_checkpoints_total"]
        job.train(1)
        until(lambda n=before: job.servers[0].metrics()["muster_parameter_checkpoints_total"] > n)
    job.workers[0].do("checkpoint")
    assert [path.suffix for path in job.checkpoints(0)] == [".whole"] * 2

    shards = shards_in(job.checkpoints(0)[-1])
    assert [(header.index, header.step) for header, _ in shards] == [(i, 4) for i in range(64)]
    rows = np.array([np.frombuffer(arrays[8:], "<f4").reshape(2, 10) for _, arrays in shards])
    np.testing.assert_allclose(rows[:, 0].ravel(), job.model["w"].row.weights, atol=1e-5)
    np.testing.assert_allclose(rows[:, 1].ravel(), job.model["w"].row.first, atol=1e-5)


@pytest.mark.slow
def test_a_damaged_checkpoint_costs_the_steps_since_the_one_before(cluster, tmp_path):
    job = Job(cluster, tmp_path, 1, 1).open().small_model()
    job.train(2)
    job.workers[0].do("checkpoint")
    job.dense("between", 10, learning_rate=1)
    kept = job.read()
    job.train(2)
    job.servers[0].stop(signal.SIGTERM)
    latest = job.checkpoints(0)[-1]
    contents = bytearray(latest.read_bytes())
    contents[-1] ^= 1
    latest.write_bytes(contents)
    (latest.parent / "draft").write_bytes(b"cut short by a kill")
    job.servers[0].start()
    job.workers[0].begin("checkpoint").hear_of_loss(3, 4)
    assert all((values == kept[name]).all() for name, values in job.read().items())
    assert job.workers[0].do("checkpoint")["lost"] == [3, 4]
    assert f"{latest.name}: its checksum is wrong" in job.servers[0].process.logged()
    assert [path.suffix for path in job.checkpoints(0)] == [".whole", ".added", ".whole"]
    assert not latest.exists()


@pytest.mark.parametrize("suffix", [pytest.param(".whole", marks=pytest.mark.slow), ".added"])
def test_every_worker_of_a_new_run_is_told_of_damage(cluster, tmp_path, suffix):
    job = Job(cluster, tmp_path, 1, 1).open().small_model()
    for _ in range(2):
        job.train(1)
        job.workers[0].do("checkpoint")
    job.workers[0].give("e", [7, 7, 7], [110]).do("set_rows")
    job.servers[0].stop()
    latest = [path for path in job.checkpoints(0) if path.suffix == suffix][-1]
    contents = bytearray(latest.read_bytes())
    contents[-45] ^= 1
    latest.write_bytes(contents)

    again = Job(cluster, tmp_path, 1, 2, job="again").open()
    for worker in again.workers:
        worker.begin("checkpoint").hear_of_loss(0, 0)
        job.model["e"].declare(worker)
        expected = [7, 7, 7] if suffix == ".whole" else job.expected()["e"][110]
        np.testing.assert_allclose(worker.look_up("e", [110], 3)[0], expected, atol=1e-6)


def start_alone(tmp_path):
    flags = ("--insecure", "--listen", "127.0.0.1:0", "--state", tmp_path / "s0")
    return run(MUSTERD, "server", *flags, status=1).stderr


@pytest.mark.slow
def test_a_server_does_not_start_from_nothing_but_damage(tmp_path):
    whole, _ = copy_stored(tmp_path)
    sound = whole.read_bytes()
    random = np.random.default_rng(1)
    cuts = [sound[:size] for size in (0, 8, 24, 31, 40, len(sound) - 33, len(sound) - 1)]
    places = [0, *range(16, 64), *random.integers(64, len(sound), 100)]
    flips = [sound[:at] + bytes([sound[at] ^ 0x80]) + sound[at + 1 :] for at in places]
    for contents in (*cuts, *flips, sound + b"\0"):
        whole.write_bytes(contents)
        assert "is damaged; to start without these shards, move" in start_alone(tmp_path)
        assert whole.read_bytes() == contents

    whole.write_bytes(sound[:8] + struct.pack("<Q", 3) + sound[16:])
    assert "its format is 3, and release" in start_alone(tmp_path)


@pytest.mark.slow
def test_a_sound_checksum_does_not_excuse_an_impossible_shard(tmp_path):
    whole, added = copy_stored(tmp_path)
    added.unlink()
    for change, words in (
        (lambda header: setattr(header, "index", 64), "header is impossible"),
        (lambda header: header.receipt_steps.append(1), "header is impossible"),
        (lambda header: header.receipt_changes.extend([1, 2]), "header is impossible"),
        (lambda header: setattr(header, "revisions", bytes(23)), "header is impossible"),
        (lambda header: setattr(header, "revisions", bytes(24 * 65)), "header is impossible"),
        (lambda header: setattr(header.slices[1], "has_only_weights", 1), "tensor is impossible"),
        (lambda header: setattr(header.slices[0], "rows", 0), "count of rows is impossible"),
        (lambda header: setattr(header.slices[1], "rows", 2**61), "count of rows is impossible"),
        (lambda header: header.slices[0].ClearField("definition"), "tensor is impossible"),
        (lambda header: setattr(header.slices[1], "rows", 0), "end is not where it should be"),
        (lambda header: setattr(header, "index", header.index ^ 32), "row is out of place"),
    ):
        header, arrays = shards_in(STORED / whole.name, 1)[reference.shard_of(1)]
        change(header)
        write_checkpoint(whole, [(header, arrays)])
        assert words in start_alone(tmp_path)


@pytest.mark.slow
def test_a_full_disk_refuses_what_needs_it_and_stops_no_step(cluster, tmp_path):
    job = Job(cluster, tmp_path, 1, 1).open().small_model()
    (worker,), (server,) = job.workers, job.servers
    before = job.checkpoints(0)
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (2048, -1))
    worker.begin("checkpoint").fail("RESOURCE_EXHAUSTED", "checkpoint in", "too large")
    worker.give("more", [1]).begin("dense", learning_rate=1).fail("RESOURCE_EXHAUSTED", "too large")
    assert job.checkpoints(0) == before
    assert server.metrics()["muster_parameter_failed_checkpoints_total"] == 1
    job.train(1)
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (-1, -1))
    job.dense("more", 2, learning_rate=2)
    worker.do("checkpoint")
    server.restart()
    job.check()


@pytest.mark.slow
def test_without_a_state_directory_there_is_no_checkpoint(cluster, tmp_path):
    job = Job(cluster, tmp_path, 1, 1).open()
    job.servers[0].stop()
    Server.in_job(cluster, "s0", on_failure="wait")
    job.small_model().train(1)
    job.workers[0].begin("checkpoint").fail("FAILED_PRECONDITION", "without --state")
    job.check()
