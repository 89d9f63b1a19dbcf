"""A step that would make a weight or a moment infinite is refused, and changes nothing anywhere."""

import numpy as np
import pytest
from harness.parameter_files import copy_stored, shards_in, write_checkpoint
from harness.parameter_job import ASYNCHRONOUS, Job
from harness.parameter_raw_link import AWAIT, OK, PUSH, UNAVAILABLE, WITHDRAW, RawLink, floats
from harness.parameter_reference import ADAM, FTRL, LAZY_ADAM, shard_of

MODES = [1, pytest.param(ASYNCHRONOUS, marks=pytest.mark.slow)]
LAST_ROW = next(row for row in range(120) if shard_of(row) >= 32)


def stored_arrays(job):
    """Every weight and moment, and each tensor's count of updates."""
    job.workers[0].do("checkpoint")
    files = [job.checkpoints(rank)[-1] for rank in range(len(job.servers))]
    shards = [shard for path in files for shard in shards_in(path)]
    return [([each.updates for each in header.slices], arrays) for header, arrays in shards]


@pytest.mark.parametrize("mode", MODES)
def test_one_element_on_one_server_refuses_the_whole_step(cluster, tmp_path, mode):
    job = Job(cluster, tmp_path, 2, 1).open(mode=mode).small_model()
    (worker,) = job.workers
    cases = {
        "sgd": ({"learning_rate": 10}, 1e38, "the value of"),
        "momentum": ({"learning_rate": 10, "momentum": 0.5}, 1e38, "the value of"),
        "adam": ({"kind": ADAM, "learning_rate": 0.1}, 1e21, "state for"),
        "lazy": ({"kind": LAZY_ADAM, "learning_rate": 0.1}, 1e21, "state for"),
        "ftrl": ({"kind": FTRL, "learning_rate": 0.1}, 1e20, "state for"),
    }
    for name, (optimizer, *_) in cases.items():
        job.dense(name, 4, **optimizer)
        job.table(f"{name}.rows", width=1, **optimizer)
    job.train(1)
    for name, (_, huge, words) in cases.items():
        worker.begin_push(job.gradients() | {name: [1, 1, 1, huge]})
        worker.fail("INVALID_ARGUMENT", f'server 1: "{name}"', f"{words} element 3 infinite")
        # Each of the repeated rows would be harmless by itself.
        rows = [LAST_ROW] * 100, [huge / 100] * 100
        worker.begin_push(job.gradients() | {f"{name}.rows": rows})
        worker.fail("INVALID_ARGUMENT", f"{words} row {LAST_ROW} infinite")
    worker.begin_push({"sgd": [1, 1, 1, 1e9]}, learning_rate=1e30).fail("INVALID_ARGUMENT")
    assert job.train(1)[0]["step"] == 2
    job.check()


@pytest.mark.slow
@pytest.mark.parametrize("servers", [1, 2])
def test_a_step_is_judged_by_the_weights_and_moments_that_it_meets(cluster, tmp_path, servers):
    job = Job(cluster, tmp_path, servers, 1).open()
    (worker,) = job.workers
    worker.give("w", [0, 0]).do("dense", learning_rate=1)
    worker.give("m", [0, 0]).do("dense", learning_rate=1, momentum=0.9)
    worker.push({"w": [1, -2e38], "m": [1, -2e38]})
    before = stored_arrays(job)
    for _ in range(2):
        worker.begin_push({"w": [1, -2e38]}).fail("INVALID_ARGUMENT", '"w"', "infinite")
        # The velocity alone would carry it over.
        worker.begin_push({"m": [1, 0]}).fail("INVALID_ARGUMENT", '"m"', "infinite")
        for server in job.servers:
            server.restart()
    assert stored_arrays(job) == before
    worker.push({"w": [1, 2e38]})
    assert worker.pull(w=2)["w"].tolist() == [-2, 0]


@pytest.mark.slow
def test_pushes_that_overflow_only_together_are_refused(cluster, tmp_path):
    job = Job(cluster, tmp_path, 2, 2).open()
    first, second = job.workers
    for worker in job.workers:
        worker.give("w", [0, 0]).do("dense", learning_rate=1)
    first.begin_push({"w": [0, 0]}, learning_rate=1e25)
    job.await_metric("waiting_pushes", 1)
    second.begin_push({"w": [1, 1e20]}).fail("INVALID_ARGUMENT", "element 1 infinite")
    assert second.push({"w": [0, 2]})["contributors"] == first.succeed()["contributors"] == 2
    assert first.pull(w=2)["w"].tolist() == [0, np.float32(-1e25)]


@pytest.mark.slow
@pytest.mark.parametrize("end", [AWAIT, WITHDRAW])
def test_asynchronous_pushes_that_might_overflow_take_turns(cluster, tmp_path, end):
    job = Job(cluster, tmp_path, 2, 2)
    other = job.workers.pop()
    (worker,) = job.open(mode=ASYNCHRONOUS, staleness=9).workers
    worker.give("w", [0, 0]).do("dense", learning_rate=1)
    raw_link = RawLink(other, 1, is_asynchronous=True, staleness=9)
    items = [{"name": "w", "count": 2}]
    assert raw_link.ask(PUSH, floats(-2e38), step=1, items=items, prepares_only=True).is_prepared
    received = job.servers[1].metrics()["muster_parameter_received_bytes_total"]
    worker.begin_push({"w": [-1, -2e38]})
    job.await_metric("received_bytes_total", received + 8, job.servers[1:], at_least=True)
    assert raw_link.ask(end).status == OK
    assert worker.answer()["status"] == ("OK" if end == WITHDRAW else "INVALID_ARGUMENT")
    assert worker.pull(w=2)["w"].tolist() == [end == WITHDRAW, np.float32(2e38)]


@pytest.mark.slow
def test_rows_that_are_set_under_a_prepared_push_do_not_overflow(cluster, tmp_path):
    job = Job(cluster, tmp_path, 1, 2)
    other = job.workers.pop()
    (worker,) = job.open(mode=ASYNCHRONOUS, staleness=9).workers
    worker.give("e").do("table", width=1, learning_rate=1)
    raw_link = RawLink(other, 0, is_asynchronous=True, staleness=9)
    push = {"step": 1, "items": [{"name": "e", "width": 1, "rows": 1}], "prepares_only": True}
    assert raw_link.ask(PUSH, bytes(8) + floats(-2e38), **push).is_prepared
    worker.give("e", [2e38], [0]).do("set_rows")
    raw_link.check_refusal(UNAVAILABLE, "sent again", AWAIT)
    assert worker.look_up("e", [0], 1) == np.float32(2e38)


@pytest.mark.slow
def test_an_infinity_in_an_old_checkpoint_stops_no_step(cluster, tmp_path):
    whole, added = copy_stored(tmp_path)
    added.unlink()
    (header, arrays), *others = shards_in(whole, 1)
    write_checkpoint(whole, [(header, arrays[:16] + floats(np.inf) + arrays[20:]), *others])
    (worker,) = Job(cluster, tmp_path, 1, 1).open().workers
    worker.give("w", np.zeros(100)).do("dense", kind=ADAM, learning_rate=0.5)
    assert worker.push({"w": np.ones(100)})["step"] == 3
    worker.begin_push({"w": np.full(100, 1e21)}).fail("INVALID_ARGUMENT", "element 1 infinite")


@pytest.mark.slow
@pytest.mark.parametrize("mode", [1, ASYNCHRONOUS])
def test_nothing_becomes_infinite_at_any_scale(cluster, tmp_path, mode):
    """If the bounds passed a step that overflows, the checkpoint would have its infinities."""
    job = Job(cluster, tmp_path, 2, 1).open(mode=mode)
    (worker,), random = job.workers, job.random
    statuses = []

    def scaled(least, most, *shape):
        return 10 ** random.uniform(least, most, shape or None)

    for number in range(160):
        optimizer = [
            {},
            {"momentum": 0.99},
            {"kind": ADAM, "epsilon": scaled(-30, 0), "beta2": 0.01},
            {"kind": FTRL, "initial_accumulator": scaled(-30, 30)},
        ][number % 4]
        name, top = f"w{number}", random.uniform(0, 38.5)
        worker.give(name, scaled(-5, top, 2)).do(
            "dense", learning_rate=scaled(-30, 30), **optimizer
        )
        for _ in range(12):
            gradient = scaled(-30, top, 2) * random.integers(-1, 2, 2)
            rate = scaled(-30, 30) * random.integers(2)
            statuses.append(
                worker.begin_push({name: gradient}, learning_rate=rate).answer()["status"]
            )
    assert set(statuses) == {"OK", "INVALID_ARGUMENT"}
    for _, arrays in stored_arrays(job):
        assert np.isfinite(np.frombuffer(arrays, "<f4")).all()
