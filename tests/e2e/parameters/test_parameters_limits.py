"""The parameter server's limits, and requests that the library would never send."""

import itertools
import signal
import struct

import numpy as np
import pytest
from harness import WAIT_LIMIT_S, plain_build_only, schema
from harness import parameter_reference as reference
from harness.parameter_job import ASYNCHRONOUS, Job
from harness.parameter_raw_link import (
    AWAIT,
    CLAIM,
    FILL,
    HEAD_BYTES,
    HELLO,
    INVALID_ARGUMENT,
    OK,
    PUSH,
    READ,
    SET_ROWS,
    UNAVAILABLE,
    UNIMPLEMENTED,
    RawLink,
    floats,
)


def test_the_server_checks_every_request_itself(cluster, tmp_path):
    job = Job(cluster, tmp_path, 2, 2)
    rogue = job.workers.pop()
    job.open().dense("w", 4, learning_rate=1)
    job.table("e", width=1, rows=120, learning_rate=1)
    raw_link = RawLink(rogue, 0)
    dense, row = {"name": "w", "count": 4}, {"name": "e", "count": 120, "width": 1, "rows": 1}
    ours, theirs, beyond = (
        struct.pack("<Q", next(i for i in ids if (reference.shard_of(i) < 32) == is_ours))
        for ids, is_ours in ((range(120), True), (range(120), False), (range(120, 200), True))
    )
    for words, payload, items in (
        ('"w": value 1 is NaN', ours + floats(1, 1, np.nan), [row, dense]),
        ('"w": it has another shape', floats(1, 1), [dense | {"count": 5}]),
        ('"w": it has another shape', ours + floats(1, 1), [dense | {"rows": 1}]),
        ('"w": learning_rate is inf', floats(1, 1), [dense | {"learning_rate": np.inf}]),
        ("the frames do not fit", floats(1), [dense]),
        ("is another server's", theirs + floats(1), [row]),
        ("but the table has 120 rows", beyond + floats(1), [row]),
        ("too many rows", floats(1), [row | {"rows": 2**61}]),
        ("malformed", b"", [dense] * 4097),
    ):
        raw_link.check_refusal(INVALID_ARGUMENT, words, PUSH, payload, step=1, items=items)
    for index, cut in itertools.product(range(2), range(1, 20)):
        payload = ours + floats(1, *np.roll([np.inf, 1], index))
        fields = {"step": 1, "items": [row, dense], "frames": [cut, 20 - cut]}
        raw_link.check_refusal(
            INVALID_ARGUMENT, f'"w": value {index} is inf', PUSH, payload, **fields
        )
    raw_link.check_refusal(INVALID_ARGUMENT, "malformed", PUSH, step=2**62 + 1)
    raw_link.check_refusal(INVALID_ARGUMENT, "do not fit", READ, items=[dense], reply_frames=[9])
    raw_link.check_refusal(INVALID_ARGUMENT, "beyond", READ, reply_frames=[2**24 + 1])
    raw_link.check_refusal(INVALID_ARGUMENT, "one table", SET_ROWS, floats(1, 1), items=[dense])
    raw_link.check_refusal(INVALID_ARGUMENT, "hello is malformed", HELLO)
    raw_link.check_refusal(INVALID_ARGUMENT, "the name is empty", CLAIM)
    raw_link.check_refusal(UNAVAILABLE, "scaling or recovering", READ, layout=5)
    raw_link.check_refusal(UNAVAILABLE, "sent again", AWAIT)
    raw_link.check_refusal(UNIMPLEMENTED, "kind 99", 99)

    for number, (head, words) in enumerate(
        (
            (struct.pack("<II", 1, 0), "speaks protocol 1"),
            (struct.pack("<II", 2, 2**22 + 1), f"the limit is {2**22}"),
            (struct.pack("<II", 2, 3) + b"\xff" * 3, "ParameterRequest"),
        )
    ):
        # The server may have given up by the time that the send ends.
        RawLink(rogue, 0, number).begin_send(head.ljust(HEAD_BYTES, b"\0")).answer()
        rogue.give(None, f"zeros:{HEAD_BYTES}").begin("receive").fail("ABORTED", words)

    # Half a push is no push.
    RawLink(rogue, 0, "last").tell(PUSH, floats(9), step=1, items=[dense], frames=[4, 4])
    rogue.process.kill()
    assert job.train(1)[0]["contributors"] == 1
    job.check()


@pytest.mark.slow
def test_what_a_lost_initialiser_left_behind_is_overwritten(cluster, tmp_path):
    job = Job(cluster, tmp_path, 2, 3)
    claimant, filler = job.workers.pop(), job.workers.pop()
    (worker,) = job.open().workers
    definition = {"name": "w", "count": 4, "optimizer": {"kind": 1, "learning_rate": 1}}
    first, second = RawLink(claimant, 0), RawLink(filler, 1)
    fill = {"definition": definition, "has_values": True, "overwrites": True}
    first.check_refusal(UNAVAILABLE, "claim on the name has lapsed", FILL, floats(9, 9), **fill)
    fill["ticket"] = first.ask(CLAIM, definition=definition).ticket
    second.check_refusal(INVALID_ARGUMENT, "is NaN", FILL, floats(9, np.nan), **fill)
    second.check_refusal(INVALID_ARGUMENT, "do not fit", FILL, floats(9), **fill)
    assert second.ask(FILL, floats(9, 9), **fill).status == OK

    worker.do("free")
    worker.do("open", **job.options, timeout_ms=2000)
    worker.give("w", [1, 2, 3, 4]).begin("dense", learning_rate=1)
    worker.fail("UNAVAILABLE", "another worker is still initialising it")
    worker.do("free")
    worker.do("open", **job.options)
    worker.give("w", [1, 2, 3, 4]).begin("dense", learning_rate=1)
    claimant.process.kill()
    worker.succeed()
    second.check_refusal(UNAVAILABLE, "another worker has claimed", FILL, floats(9, 9), **fill)
    assert worker.pull(w=4)["w"].tolist() == [1, 2, 3, 4]


@pytest.mark.slow
def test_memory_beyond_the_budget_is_refused(cluster, tmp_path):
    job = Job(cluster, tmp_path, 1, 1, flags=("--parameter-memory", "1M")).open().small_model()
    (worker,) = job.workers
    for count in (5000000, 100000):
        worker.give("big", np.zeros(count)).begin("dense", kind=reference.ADAM, learning_rate=1)
        worker.fail("RESOURCE_EXHAUSTED", "of its 1048576 are taken; raise --parameter-memory")
    job.train(1)
    before = job.servers[0].metrics()["muster_parameter_memory_bytes"]
    worker.begin_push({"e": (range(15000), np.ones((15000, 3)))})
    worker.fail("RESOURCE_EXHAUSTED", 'make a row of "e"')
    assert job.servers[0].metrics()["muster_parameter_memory_bytes"] <= before + 1024
    job.train(1)
    job.check()


@pytest.mark.slow
def test_a_push_that_one_server_has_no_memory_for_changes_no_other(cluster, tmp_path):
    job = Job(cluster, tmp_path, 2, 1).open()
    job.servers[1].stop()
    job.servers[1].flags += ("--parameter-memory", "256K")
    job.servers[1].start()
    (worker,) = job.workers
    worker.give("w", np.zeros(4)).do("dense", learning_rate=1)
    worker.give("e").do("table", width=64, learning_rate=1)
    worker.begin_push({"w": [-1] * 4, "e": (range(4000), np.ones((4000, 64)))})
    worker.fail("RESOURCE_EXHAUSTED", "push: server 1")
    answer = worker.push({"w": [-100] * 4})
    assert (answer["step"], answer["lost"]) == (1, [0, 0])
    assert worker.pull(w=4)["w"].tolist() == [100] * 4


@pytest.mark.slow
def test_a_server_that_a_scale_in_overfills_says_so_and_loses_nothing(cluster, tmp_path):
    job = Job(cluster, tmp_path, 2, 1, flags=("--parameter-memory", "2M")).open()
    job.dense("w", 200000, kind=reference.ADAM, learning_rate=1)
    cluster.admin("ScaleJob", job="job", servers=1)
    assert job.servers.pop().process.wait(WAIT_LIMIT_S) == 0
    assert "it is over --parameter-memory" in job.servers[0].process.logged()
    job.workers[0].do("free")
    job.introduce(job.workers[0])
    job.workers[0].do("checkpoint")
    job.servers[0].stop()
    job.servers[0].flags += ("--parameter-memory", "8M")
    job.servers[0].start()
    job.check()


@pytest.mark.slow
def test_there_may_be_4096_tensors_and_one_call_may_have_all(cluster, tmp_path):
    job = Job(cluster, tmp_path, 2, 1).open()
    (worker,) = job.workers
    names = [f"{number:0200}" for number in range(4097)]
    ones = str(worker.save([1, 1], "<f4"))
    for name in names[:-1]:
        worker.give(name, ones).do("dense", learning_rate=3)
    worker.give(names[-1], ones).begin("dense", learning_rate=3)
    worker.fail("RESOURCE_EXHAUSTED", "the limit of 4096 tensors")
    worker.begin_push(dict.fromkeys(names, ones)).fail("INVALID_ARGUMENT", "the limit is 4096")
    worker.push(dict.fromkeys(names[:-1], ones))
    job.servers[1].stop(signal.SIGTERM)
    job.servers[1].start()
    assert (np.array([*worker.pull(**dict.fromkeys(names[:-1], 2)).values()]) == -2).all()


@pytest.mark.slow
@plain_build_only
def test_a_tensor_may_be_larger_than_two_gibibytes(cluster, tmp_path):
    job = Job(cluster, tmp_path, 1, 1, node_timeout="10s").open()
    (worker,) = job.workers
    count = 2**29 + 1000
    worker.give("w", f"zeros:{4 * count}").do("dense", learning_rate=1)
    gradient = np.memmap(path := worker.path(), "<f4", "w+", shape=count)
    marks = [0, 2**22, count // 2, 2**29, count - 1]
    gradient[marks] = range(-1, -6, -1)
    gradient.flush()
    worker.push({"w": str(path)})
    out = worker.expect("w", count)
    worker.do("pull")
    weights = np.memmap(out, "<f4", "r")
    assert (np.count_nonzero(weights), weights[marks].tolist()) == (5, [1, 2, 3, 4, 5])
    job.servers[0].stop()
    for large in (path, out, *job.checkpoints(0)):
        large.unlink()


@pytest.mark.slow
@plain_build_only
def test_a_server_takes_512_workers(cluster, tmp_path):
    job = Job(cluster, tmp_path, 1, 513, transport="tls")
    surplus = job.workers.pop(99)  # The last by its id.
    job.open().dense("w", 100, learning_rate=1)
    surplus.begin("open", **job.options).fail("RESOURCE_EXHAUSTED", "the limit of 512 workers")
    assert job.train(2)[0]["contributors"] == 512
    job.check()


@pytest.mark.slow
@plain_build_only
def test_there_may_be_as_many_servers_as_shards(cluster, tmp_path):
    job = Job(cluster, tmp_path, 64, 2, transport="tls").open().small_model()
    assert job.train(2)[0]["servers"] == 64
    job.check()


@pytest.mark.slow
def test_a_shard_keeps_the_latest_1024_receipts(cluster, tmp_path):
    job = Job(cluster, tmp_path, 1, 1).open(mode=ASYNCHRONOUS)
    (worker,) = job.workers
    for step in range(1, 1031):
        answer = worker.push({})
        assert (answer["step"], answer["counted"]) == (step, 1)
        worker.do("free")
        worker.do("open", **job.options)
    worker.do("checkpoint")
    contents = job.checkpoints(0)[-1].read_bytes()
    header = schema.message("muster.v1.StoredShard")
    header.ParseFromString(contents[40:][: struct.unpack_from("<Q", contents, 32)[0]])
    assert sorted(header.receipt_steps) == list(range(7, 1031))


@pytest.mark.slow
def test_a_shard_remembers_64_restarts_and_an_idle_worker_is_told_beyond_them(cluster, tmp_path):
    job = Job(cluster, tmp_path, 1, 3).open(mode=ASYNCHRONOUS, staleness=1000)
    job.dense("w", 10, learning_rate=1)
    busy, *idle = job.workers
    for restart in range(1, 65):
        job.servers[0].stop(signal.SIGTERM)
        job.servers[0].start()
        job.train(1, [busy])
        if restart == 63:
            job.check(idle[0])
    idle[1].begin("pull").fail("DATA_LOSS", "the weights went back")
    job.check(idle[1])
