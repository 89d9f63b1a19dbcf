"""The parameter server when nothing fails: arithmetic, steps, and what it refuses."""

import re

import numpy as np
import pytest
from harness import BUILD, MISMATCH, MUSTERD, ROOT, WAIT_LIMIT_S, environment, plain_build_only, run
from harness import parameter_reference as reference
from harness.parameter_driver import Worker
from harness.parameter_job import ASYNCHRONOUS, FOREVER_MS, Job
from harness.parameter_reference import ADAM, FTRL, LAZY_ADAM

OPTIMIZERS = {
    "sgd": {"learning_rate": 0.1},
    "momentum": {"learning_rate": 0.1, "momentum": 0.9},
    "adam": {"kind": ADAM, "learning_rate": 0.01},
    "rmsprop": {"kind": ADAM, "learning_rate": 0.01, "beta1": 0, "beta2": 0.9, "epsilon": 0.01},
    "lazy": {"kind": LAZY_ADAM, "learning_rate": 0.01},
    "ftrl": {"kind": FTRL, "learning_rate": 0.5, "l1": 0.3, "l2": 0.2},
    "plain_ftrl": {"kind": FTRL, "learning_rate": 0.5, "initial_accumulator": 2},
}


@pytest.mark.parametrize(
    ("servers", "transport"), [(3, "tls"), pytest.param(1, "auto", marks=pytest.mark.slow)]
)
def test_every_optimiser_equals_the_reference(cluster, tmp_path, servers, transport):
    job = Job(cluster, tmp_path, servers, 3, transport=transport).open()
    for count, (name, optimizer) in zip(
        (1, 63, 65, 999, 64, 7, 130), OPTIMIZERS.items(), strict=True
    ):
        job.dense(name, count, **optimizer)
        job.table(f"{name}.rows", width=5, seed=count, init_scale=0.25, rows=120, **optimizer)
    job.dense("large", 300001, **OPTIMIZERS["momentum"])
    job.check()
    job.train(4)

    # Some workers leave names out, all leave one out, and the rate is this step's own.
    pushes = [dict(list(job.gradients().items())[1 + 4 * i :]) for i in range(2)] + [{}]
    for worker, push in zip(job.workers, pushes, strict=True):
        worker.begin_push(push, learning_rate=0.03)
    reference.step(job.model, pushes, 0.03)
    for worker in job.workers:
        answer = worker.succeed()
        assert (answer["step"], answer["contributors"], answer["counted"]) == (5, 3, 1)
        job.check(worker)
    assert 0 < np.count_nonzero(job.read()["ftrl.rows"] == 0) < 500

    job.all("free")
    job.all("finish")
    assert [server.process.wait(WAIT_LIMIT_S) for server in job.servers] == [0] * servers
    assert "GROUP_FAILED" not in str(cluster.admin("ListEvents", job="job"))


def test_the_first_to_initialise_wins_in_every_shard(cluster, tmp_path):
    job = Job(cluster, tmp_path, 2, 3).open()
    for name in "abcde":
        for number, worker in enumerate(job.workers):
            worker.give(name, np.full(5000, number))
        job.all("dense", learning_rate=1)
    for values in job.workers[0].pull(**dict.fromkeys("abcde", 5000)).values():
        assert set(values) in ({0}, {1}, {2})

    first, second, _ = job.workers
    first.give("t").do("table", width=2, seed=1, learning_rate=1)
    for verb, name, count, fields, words in (
        ("dense", "a", 5001, {}, "count is 5001, but it was made with 5000"),
        ("dense", "a", 5000, {"momentum": 0.5}, "momentum is 0.5, but it was made with 0"),
        ("dense", "a", 5000, {"kind": FTRL}, "the optimiser is FTRL, but it was made with SGD"),
        ("dense", "t", 2, {}, "it was made as a table"),
        ("table", "t", 0, {"width": 3, "seed": 1}, "width is 3, but it was made with 2"),
        ("table", "t", 0, {"width": 2, "seed": 2}, "seed is 2, but it was made with 1"),
    ):
        second.give(name, np.zeros(count)).begin(verb, learning_rate=1, **fields)
        second.fail("ALREADY_EXISTS", f'initialise "{name}"', words)


def test_wrong_calls_are_refused_by_name_and_change_nothing(cluster, tmp_path):
    job = Job(cluster, tmp_path, 2, 1).open().small_model()
    job.table("few", width=2, rows=120, learning_rate=1)
    (worker,) = job.workers
    flawed = np.zeros(1000)
    for bad, status, words in (
        ({"x": flawed}, "NOT_FOUND", '"x": this worker has not initialised'),
        ({"w": flawed[1:]}, "INVALID_ARGUMENT", '"w": count is 999, but the tensor has 1000'),
        ({"w": np.append(flawed[1:], np.nan)}, "INVALID_ARGUMENT", '"w": value 999 is NaN'),
        ({"w": ([1], flawed)}, "INVALID_ARGUMENT", '"w": it is a dense tensor'),
        ({"few": ([1], [0, -np.inf])}, "INVALID_ARGUMENT", '"few": value 1 is infinite'),
        ({"few": ([120], [0, 0])}, "INVALID_ARGUMENT", "an id is 120, but the table has 120 rows"),
        ({"few": ([1, 2], [0, 0])}, "INVALID_ARGUMENT", "2 rows of width 2 have 4 elements"),
        ({"e": ([1], [1, 1, 1])}, "INVALID_ARGUMENT", '"e": it is in the list twice'),
    ):
        worker.give("e", np.ones(3), [5]).begin_push(bad).fail(status, words)
    worker.begin_push({"w": flawed}, learning_rate=-1).fail("INVALID_ARGUMENT", "rate is -1")
    worker.give("w", count=1000).begin("push").fail("INVALID_ARGUMENT", "values is NULL")
    worker.give(None, flawed).begin("pull").fail("INVALID_ARGUMENT", "the name is empty")
    worker.give("e", flawed).begin("pull").fail("INVALID_ARGUMENT", "look up its rows")
    worker.give("w", flawed, []).begin("look_up").fail("INVALID_ARGUMENT", "has no rows")
    worker.give("few", [1, np.nan], [3]).begin("set_rows").fail("INVALID_ARGUMENT", "1 is NaN")

    for name, values, fields, words in (
        ("n", [np.nan], {}, "value 0 is NaN"),
        ("n", [], {}, "count is 0: expected 1 to"),
        ("n" * 201, [1], {}, "the limit is 200"),
        ("n", [1], {"learning_rate": 0}, "learning_rate is 0"),
        ("n", [1], {"learning_rate": "nan"}, "learning_rate is nan"),
        ("n", [1], {"momentum": 1}, "momentum is 1: expected 0 to"),
        ("n", [1], {"kind": ADAM, "l1": 1}, "Adam has no l1"),
        ("n", [1], {"kind": 5}, "kind is 5"),
        ("n", None, {"width": 65537}, "width is 65537: expected 1 to 65536"),
        ("n", None, {"width": 0}, "width is 0"),
        ("n", None, {"width": 1, "init_scale": -1}, "init_scale is -1"),
    ):
        verb = "table" if values is None else "dense"
        worker.give(name, values).begin(verb, **{"learning_rate": 1} | fields)
        worker.fail("INVALID_ARGUMENT", words)
    worker.give("n", [1], count=2**38 + 1).begin("dense", learning_rate=1)
    worker.fail("INVALID_ARGUMENT", f"expected 1 to {2**38}")
    worker.give("few", [0], f"zeros:{2**29 + 8}").begin("look_up")
    worker.fail("INVALID_ARGUMENT", f"may take {2**30} bytes")
    job.check()
    assert job.train(1)[0]["step"] == 1
    job.check()


def test_rows_can_be_set_and_ids_may_be_any_number(cluster, tmp_path):
    job = Job(cluster, tmp_path, 2, 1).open().small_model()
    (worker,) = job.workers
    job.train(1)
    ids = [2**64 - 1, 0, 2**63, 0, *range(1, 60)]
    rows = job.noise(len(ids), 3)
    worker.give("e", rows, ids).do("set_rows")
    for number, row in zip(ids, rows, strict=True):
        job.model["e"].row(number).weights = row.astype(np.float64)
    assert (worker.look_up("e", ids[:3], 3) == rows[[0, 3, 2]]).all()
    assert worker.look_up("e", [], 3).size == 0
    job.train(2)
    job.check()

    job.table("n" * 200, width=65536, seed=3, init_scale=1, learning_rate=1)
    wide = job.noise(2, 65536)
    worker.push({"n" * 200: ([9, 9], wide)})
    job.model["n" * 200].step([([9, 9], wide)], 1)
    found = worker.look_up("n" * 200, [9], 65536)
    np.testing.assert_allclose(found, job.model["n" * 200].look_up([9]), atol=1e-5)


def test_a_worker_leads_by_no_more_than_the_staleness(cluster, tmp_path):
    job = Job(cluster, tmp_path, 2, 2).open(mode=ASYNCHRONOUS, staleness=2).small_model()
    fast, slow = job.workers
    job.train(2, [fast])
    pushes = job.begin_step([fast])
    job.await_metric("waiting_pushes", 1)
    reference.step(job.model, pushes)
    job.check(slow)
    assert job.train(1, [slow])[0]["step"] == 1
    assert fast.succeed()["step"] == 3
    job.train(4, [slow])
    job.check(fast)

    pushes = job.begin_step([slow])
    job.await_metric("waiting_pushes", 1)
    fast.do("free")
    job.end_step(pushes, [slow])
    job.train(3, [slow])
    assert job.introduce(fast)["step"] == 9
    job.check(fast)


def test_a_handle_needs_servers_and_the_terms_of_the_first(cluster, tmp_path):
    job = Job(cluster, tmp_path, 1, 2)
    first, second = job.workers
    first.begin("push").fail("INVALID_ARGUMENT", "the handle is NULL")
    first.begin("open", mode=3).fail("INVALID_ARGUMENT", "options.mode is 3")
    first.begin("open", timeout_ms=-1).fail("INVALID_ARGUMENT", "options.timeout_ms is -1")
    first.begin("open", staleness=1).fail("INVALID_ARGUMENT", "the mode is synchronous")
    first.do("open", step_timeout_ms=FOREVER_MS)
    first.begin("open").fail("FAILED_PRECONDITION", "has a handle already")
    second.begin("open", mode=ASYNCHRONOUS)
    refusal = second.fail("INVALID_ARGUMENT", "is asynchronous", "the job is synchronous")
    assert refusal["reason"] == MISMATCH
    first.do("finish")
    first.begin("push").fail("FAILED_PRECONDITION", "its node has finished")

    alone = Worker(cluster.node(BUILD / "bin/parameter_worker", job="other", workers=1), tmp_path)
    alone.do("join")
    alone.begin("open").fail("FAILED_PRECONDITION", 'job "other" has none: set MUSTER_SERVERS')
    for flag in ("--checkpoint-interval", "--parameter-memory"):
        assert f'{flag} is "x"' in run(MUSTERD, "server", "--insecure", flag, "x", status=2).stderr


@pytest.mark.slow
def test_sums_do_not_depend_on_arrival_or_on_the_number_of_servers(cluster, tmp_path):
    results = []
    for servers in (1, 3):
        (directory := tmp_path / str(servers)).mkdir()
        job = Job(cluster, directory, servers, 3, job=f"of{servers}").open().small_model()
        for _ in range(3):
            pushes = list(zip(job.workers, [job.gradients() for _ in job.workers], strict=True))
            for count, (worker, push) in enumerate(pushes[:: 1 if servers == 1 else -1]):
                job.await_metric("waiting_pushes", count)
                worker.begin_push(push)
            for worker in job.workers:
                worker.succeed()
        results.append({name: values.tobytes() for name, values in job.read().items()})
    assert results[0] == results[1]


@plain_build_only
def test_the_manual_works_from_an_installed_build(namespaces, tmp_path):
    run("cmake", "--install", BUILD, "--prefix", tmp_path / "prefix")
    page = (ROOT / "docs/parameters.md").read_text()
    _, program, commands = re.findall(r"^```\w+\n(.*?)^```", page, re.M | re.S)
    (tmp_path / "worker.c").write_text(program)
    variables = environment()
    variables["PATH"] = f"{tmp_path}/prefix/bin:{variables['PATH']}"
    variables["LD_LIBRARY_PATH"] = f"{tmp_path}/prefix/lib"
    variables["PKG_CONFIG_PATH"] = f"{tmp_path}/prefix/lib/pkgconfig"
    script = f"ip link set lo up; trap 'kill %1; wait' EXIT\n{commands}"
    script += "for other in $(jobs -p | tail -n +2); do wait $other; done"
    output = run("unshare", "--net", "bash", "-ec", script, cwd=tmp_path, env=variables).stdout
    assert output.count("w is 1.000") == 2
    assert list((tmp_path / "s1/parameters").glob("*.whole"))
