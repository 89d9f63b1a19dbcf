"""One federated server: its arithmetic, its answers, and what it refuses."""

import json

import numpy as np
import pytest
from harness import MUSTER, MUSTERD, Cluster, environment, run, until
from harness.members import (
    EXAMPLE,
    Member,
    Upload,
    data_of,
    describe,
    example,
    failing,
    iterate,
    listed,
    mean_of,
    verdict,
)
from harness.servers import Server, client_directory, load_model, write_plan

ZEROS = {"w": np.zeros((2, 3), "f4"), "b": np.zeros(3, "f8")}
ONES = {name: array + 1 for name, array in ZEROS.items()}
BUDGET = {"epsilon": 1, "delta": 0.1, "l2_clip": 1, "max_epsilon": 2}


@pytest.fixture
def federation(spawn, certs, tmp_path):
    def start(tensors=ZEROS, flags=(), **fields):
        plan = write_plan(tmp_path, tensors, **fields)
        server = Server(spawn, certs, "--plan", plan, "--state", tmp_path / "state", *flags)
        return server.await_serving(), *(Member(server, name) for name in ("ann", "bob", "cy"))

    return start


def test_the_mean_is_weighted_and_accumulated_in_f64(federation):
    tensors = {
        "large": np.zeros(70001, "f4"),
        "half": np.zeros(5, "f2"),
        "empty": np.zeros((0, 4), "f4"),
        "steps": np.zeros((), "i8"),
        "cancels": np.zeros(1, "f4"),
        "optional": np.zeros(2, "f8"),
        "unsent": np.full(2, 7, "f4"),
        "norm.mean": np.full(2, 5, "f4"),
    }
    _, *members = federation(tensors, clients=3, exclude=["norm.*"])
    random = np.random.default_rng(1)
    updates = []
    for index, member in enumerate(members):
        sent = {name: random.normal(0, 9, a.shape).astype(a.dtype) for name, a in tensors.items()}
        sent["cancels"] = np.array([(1e9, 1, -1e9)[index]], "f4")
        sent["norm.mean"][0] = np.nan
        del sent["unsent"]
        if index == 0:
            del sent["optional"]
        updates.append((dict(reversed(sent.items())), (4, 3, 4)[index]))
        assert verdict(member.admitted().update(*updates[-1], chunk=4099)) == "ACCEPTED"

    model = members[0].model(iteration=1)
    for name in ("large", "half", "empty", "cancels", "optional"):
        assert np.array_equal(model[name], mean_of(updates, name).astype(tensors[name].dtype)), name
    assert model["cancels"] == np.float32(3 / 11)
    assert model["steps"] == np.rint(mean_of(updates, "steps"))
    assert (model["unsent"].tolist(), model["norm.mean"].tolist()) == ([7, 7], [5, 5])
    assert [t.name for t in members[0].head.tensors if t.is_excluded] == ["norm.mean"]


@pytest.mark.parametrize(
    "optimizer",
    [
        {"name": "average", "learning_rate": 0.5},
        {"name": "momentum", "learning_rate": 0.7, "momentum": 0.6},
        {"name": "adam", "learning_rate": 0.1, "beta1": 0.8, "beta2": 0.95, "epsilon": 0.01},
    ],
    ids=lambda optimizer: optimizer["name"],
)
def test_optimizers_match_numpy_across_a_kill(federation, optimizer):
    expected = np.linspace(-1, 1, 5000)
    server, *members = federation({"w": expected}, clients=3, iterations=4, optimizer=optimizer)
    first = second = 0
    for step in range(1, 5):
        change = mean_of(iterate(members, step), "w") - expected
        if optimizer["name"] == "momentum":
            change = first = 0.6 * first + change
        elif optimizer["name"] == "adam":
            first, second = 0.8 * first + 0.2 * change, 0.95 * second + 0.05 * change**2
            change = first / (1 - 0.8**step) / (np.sqrt(second / (1 - 0.95**step)) + 0.01)
        expected = expected + optimizer["learning_rate"] * change
        if step == 2:
            server.restart()
            server.await_serving()
        assert np.allclose(members[0].model(iteration=step)["w"], expected, rtol=0, atol=1e-12)
    assert verdict(members[0].start()) == "FINISHED"


def test_clients_are_told_what_they_are_and_when_to_come_back(federation):
    server, ann, bob, cy = federation(hyperparameters={"rate": 0.1})
    early = cy.receive(cy.call("GetModel", {"iteration": 1}))
    assert (verdict(early), early.retry_after_ms > 0) == ("EARLY", True)
    assert json.loads(ann.admitted().head.hyperparameters) == {"rate": 0.1}
    assert ann.start().is_repeat
    bob.admitted()
    surplus = cy.start()
    assert (verdict(surplus), surplus.retry_after_ms > 0) == ("SURPLUS", True)
    cy.head = ann.head
    assert verdict(cy.update(ONES)) == "EARLY"

    held = cy.call("Start", {"wait_ms": 30000})
    ann.deliver(ONES)
    assert verdict(ann.start()) == "EARLY"
    bob.deliver(ONES)
    assert (verdict(cy.receive(held)), cy.head.iteration) == ("ACCEPTED", 2)
    assert cy.weights["b"].tolist() == [1, 1, 1]
    cy.head = ann.head
    assert verdict(cy.update(ONES)) == "LATE"
    with failing("NOT_FOUND", "instance 1, iteration 0"):
        cy.model(iteration=4)
    assert server.status()["current"]["admitted"] == 1


def test_a_missed_threshold_keeps_the_model_and_is_tried_again(federation, tmp_path):
    server, ann, bob, _ = federation(start_window="50ms", flags=["--ops-listen", "127.0.0.1:0"])
    ann.admitted()
    until(lambda: server.status()["history"])
    assert verdict(ann.update(ONES)) == "LATE"
    assert (ann.model()["w"].any(), ann.head.iteration) == (False, 0)

    server.fl("new", "--set", "start_window=1h")
    ann.admitted().deliver(ONES, 1, loss=4, accuracy=1, f1=0.5)
    bob.admitted().deliver(ONES, 3, loss=2, accuracy=0)
    lines = (tmp_path / "state/metrics.jsonl").read_text().splitlines()
    failed, succeeded = map(json.loads, lines)
    assert (failed["outcome"], failed["admitted"], failed["iteration"]) == ("failed", 1, 1)
    assert "1 of the 2 clients needed" in failed["reason"]
    assert [succeeded[key] for key in ("accepted", "samples", "loss", "accuracy", "metrics")] == [
        *(2, 4, 2.5, 0.25),
        [{"name": "f1", "value": 0.5}],
    ]
    metrics = server.metrics()
    assert metrics['muster_federation_attempts_total{outcome="failed"}'] == 1
    assert metrics['muster_federation_last_clients{state="accepted"}'] == 2
    assert metrics["muster_federation_last_loss"] == 2.5


def test_wrong_updates_are_refused_by_name_and_leave_no_trace(federation):
    server, ann, bob, _ = federation(max_samples=100)
    ann.admitted()
    flawed = ONES["w"].copy()
    flawed[1, 1] = np.nan
    cases = [
        (ONES | {"v": ONES["b"]}, {}, 'no tensor "v"'),
        (ONES | {"w": ONES["w"].T}, {}, '"w"', "[3, 2]"),
        (ONES | {"b": np.ones(3, "f4")}, {}, '"b"', "F32"),
        (ONES | {"w": flawed}, {"chunk": 3}, 'element 4 of tensor "w" is NaN'),
        (ONES | {"b": ONES["b"] * -np.inf}, {}, 'element 0 of tensor "b" is infinite'),
        ({}, {}, "no tensors"),
        (ONES, {"samples": 0}, "samples is 0"),
        (ONES, {"samples": 101}, "samples is 101: expected 1 to 100"),
        (ONES, {"loss": np.nan}, 'metric "loss"'),
        (ONES, {f"m{i}": i for i in range(17)}, "limit of 16"),
    ]
    for tensors, options, *parts in cases:
        with failing("INVALID_ARGUMENT", *parts):
            ann.update(tensors, **options)
    for data, part in ((data_of(ONES)[:-1], "ends after 47"), (data_of(ONES) + b"x", "more data")):
        with failing("INVALID_ARGUMENT", part):
            ann.upload(ann.head_of(ONES), data)
    with failing("INVALID_ARGUMENT", "begins with its head"):
        ann.upload({"data": b"x"}, b"")

    ann.deliver(ZEROS)
    bob.admitted().deliver(ONES)
    assert all((array == 0.5).all() for array in ann.model().values())
    assert server.status()["history"][0]["rejected"] == len(cases) + 2


def test_a_retried_upload_counts_once_and_a_broken_one_not_at_all(federation):
    _, ann, bob, _ = federation()
    hundreds = {name: array * 100 for name, array in ONES.items()}
    broken, twin = (Upload(ann, ann.admitted().head_of(hundreds)) for _ in range(2))
    assert verdict(broken.answer()) == verdict(twin.answer()) == "PROCEED"
    broken.send(data_of(hundreds))
    broken.cancel()
    ann.deliver(ONES)
    assert twin.finish(data_of(hundreds)).is_repeat
    bob.admitted().deliver(ZEROS)
    assert ann.update(hundreds).is_repeat
    assert all((array == 0.5).all() for array in ann.model().values())


def test_a_result_that_overflows_fails_the_attempt(federation):
    server, ann, *_ = federation(clients=1, optimizer={"name": "average", "learning_rate": 2})
    ann.admitted().deliver({"w": np.full((2, 3), 3e38, "f4")})
    assert 'tensor "w" is infinite' in server.status()["history"][0]["reason"]
    assert not ann.model()["w"].any()


def test_so_does_a_moment_that_overflows_and_other_types_have_none(federation):
    tensors = {"w": np.zeros(2), "mask": np.zeros(1, "?"), "count": np.zeros(1, "i4")}
    server, ann, *_ = federation(tensors, clients=1, optimizer={"name": "adam"})
    ann.admitted().deliver({"w": np.array([1, 1e200])})
    assert "optimiser's state: element 1" in server.status()["history"][0]["reason"]
    ann.admitted().deliver({"mask": np.array([True]), "count": np.array([7], "i4")})
    assert [array.tolist() for array in ann.model().values()] == [[0, 0], [False], [7]]


def test_other_files_in_the_state_directory_stay(federation, tmp_path):
    names = ["draft-paper.tex", "model-0.safetensors", "model-2026-12-01.safetensors", "model-1-9"]
    (tmp_path / "state").mkdir()
    for name in [*names, "model-0-9.safetensors"]:
        (tmp_path / "state" / name).touch()
    federation()
    found = {path.name for path in (tmp_path / "state").iterdir()}
    assert found == {*names, "lock", "state.json", "model-1-0.safetensors"}


def test_in_hybrid_mode_a_trusted_worker_has_the_last_word(federation):
    server, ann, bob, _ = federation(hybrid={"window": "1h"}, iterations=1)
    worker = Member(server, "admin")
    pull = worker.call("PullAggregate", {"wait_ms": 30000})
    updates = iterate([ann, bob], 1)
    assert verdict(worker.receive(pull)) == "ACCEPTED"
    assert np.allclose(worker.weights["w"], mean_of(updates, "w"))
    assert verdict(ann.receive(ann.call("GetModel", {"iteration": 1}))) == "EARLY"

    changed = {"b": np.array([7.0, 8, 9])}
    head = {"weights": {"attempt": worker.head.attempt, "tensors": describe(changed)}}
    with failing("PERMISSION_DENIED", "admin or node"):
        ann.upload(head, data_of(changed))
    assert verdict(worker.upload(head, data_of(changed))) == "ACCEPTED"
    metrics = {"attempt": worker.head.attempt, "metrics": listed({"accuracy": 0.9})}
    assert [worker.call("PushMetrics", metrics).is_repeat for _ in range(2)] == [False, True]
    assert ann.model()["b"].tolist() == [7, 8, 9]
    assert np.array_equal(ann.weights["w"], worker.weights["w"])
    assert server.status()["history"][0]["accuracy"] == 0.9
    assert verdict(worker.receive(worker.call("PullAggregate", {}))) == "FINISHED"


def test_a_small_model_works_with_curl(federation, certs):
    server, *_ = federation({"w": np.zeros(2, "f4"), "n": np.zeros(1, "u1")}, clients=1)
    server.prefix, server.curl_command = (), lambda *words: Cluster.curl_command(server, *words)

    def call(method, body):
        return Cluster.call(server, f"Federation/{method}", body, "ann", None)

    head = call("Start", {"asNumbers": True})["head"]
    assert [tensor["values"] for tensor in head["tensors"]] == [[0, 0], [0]]
    update = {"attempt": head["attempt"], "samples": 5}
    for tensor, part in (
        ({"name": "w", "values": [1]}, "has 1 values: expected 2"),
        ({"name": "w", "values": [1, 1e39]}, "is infinite"),
        ({"name": "w", "values": ["NaN", 1]}, "is NaN"),
        ({"name": "n", "values": [256]}, "256, which is no U8"),
    ):
        assert part in call("Update", update | {"tensors": [tensor]})["message"]
    update["tensors"] = [{"name": "w", "values": [1.5, -2]}]
    assert "certificate is for" in call("Update", update | {"client": "bob"})["message"]
    assert call("Update", update)["verdict"] == "VERDICT_ACCEPTED"
    assert call("GetModel", {"asNumbers": True})["head"]["tensors"][0]["values"] == [1.5, -2]


def test_each_kind_of_certificate_has_its_own_rights(federation, certs):
    server, ann, *_ = federation(flags=["--job", "ours"])
    for method in ("GetStatus", "Enable", "Disable", "NewInstance", "PushMetrics", "PushWeights"):
        with failing("PERMISSION_DENIED", "needs a certificate of kind"):
            ann.call(method, {})
    for who in (ann, Member(server, "node")):
        with failing("PERMISSION_DENIED", "kind admin"):
            who.upload({"instance": {}}, b"")
    with failing("PERMISSION_DENIED", "kind client"):
        Member(server, "admin").upload({"update": {}}, b"")
    for job in ("ours", "theirs"):
        run(MUSTER, "certs", "issue", certs, f"of-{job}", "--kind", "client", "--job", job)
    Member(server, "of-ours").admitted()
    with failing("PERMISSION_DENIED", 'confined to job "theirs"'):
        Member(server, "of-theirs").model()


def test_transfers_take_turns_within_the_budget(federation):
    flags = ["--memory-budget", "32M", "--ops-listen", "127.0.0.1:0"]
    server, *members = federation(clients=3, flags=flags)
    heads = [member.admitted().head_of(ONES) for member in members]
    moving = [Upload(members[i], heads[i]) for i in (0, 1) for _ in range(4)]
    assert {verdict(upload.answer()) for upload in moving} == {"PROCEED"}
    with failing("UNAVAILABLE", "limit of 4 calls"):
        members[0].model()
    waiting = Upload(members[2], heads[2])
    until(lambda: server.metrics()['muster_federation_calls{state="queued"}'] == 1)
    moving.pop().cancel()
    assert verdict(waiting.answer()) == "PROCEED"
    server.fl("disable")
    for upload in [*moving, waiting]:
        assert verdict(upload.answer()) == "DISABLED"
        upload.cancel()


def test_muster_fl_steers_an_instance(spawn, certs, tmp_path):
    server = Server(spawn, certs).await_serving()
    ann = Member(server, "ann")
    assert "There is no instance" in server.fl("status").stdout
    assert "a plan and a model are needed" in server.fl("new", status=1).stderr
    held = ann.call("Start", {"wait_ms": 30000})
    plan = write_plan(tmp_path, ZEROS, clients=1, keep_models=2)
    assert server.fl("new", "--plan", plan).stdout == "instance 1 has begun\n"
    assert verdict(ann.receive(held)) == "ACCEPTED"

    assert server.fl("disable").stdout == "instance 1 is disabled\n"
    assert verdict(ann.update(ONES)) == verdict(ann.start()) == "DISABLED"
    held = ann.call("Start", {"wait_ms": 30000})
    server.fl("enable")
    assert verdict(ann.receive(held)) == "ACCEPTED"
    for step in (1, 2, 3):
        ann.admitted().deliver({"b": ONES["b"] * step}, loss=1 / step)
    shown = server.fl("status").stdout
    assert "test: instance 1, finished, on 1 server\n[" + "#" * 30 + "] 3 of 3" in shown
    assert "failed: the instance was disabled" in shown
    watched = server.fl("status", "--watch").stdout
    assert all(part in watched for part in ("iteration 2 of 3 succeeded", "1 |*\n", "0.3333 |"))
    assert "has finished" in server.fl("enable", status=1).stderr

    exported = tmp_path / "out.safetensors"
    server.fl("export", exported, "--iteration", 2)
    assert load_model(exported)["b"].tolist() == [2, 2, 2]
    assert "no such model" in server.fl("export", exported, "--iteration", 1, status=1).stderr
    assert 'no field "client"' in server.fl("new", "--set", "client=2", status=1).stderr
    assert '"v*"' in server.fl("new", "--set", 'exclude=["v*"]', status=1).stderr
    server.fl("new", "--set", "optimizer.name=adam", "--set", "update_window=90s")
    assert ann.admitted().weights["b"].tolist() == [3, 3, 3]
    assert (ann.head.instance, ann.head.iteration) == (2, 1)
    assert "has not ended" in server.fl("export", exported, "--iteration", 1, status=1).stderr
    plan = json.loads(server.fl("query").stdout)
    assert (plan["optimizer"], plan["update_window"]) == ({"name": "adam"}, "90s")
    assert "muster://admin/admin, at 127.0.0." in server.process.logged()
    assert not list((tmp_path / "tmp").iterdir())
    server.stop()
    assert "refused" in server.fl("status", status=1).stderr


@pytest.mark.parametrize(
    ("fields", "flags", "status", "part"),
    [
        ({"iteration": 3}, [], 1, 'there is no field "iteration"'),
        ({"update_ratio": 1.5}, [], 1, "update_ratio is 1.5"),
        ({"model": "absent"}, [], 1, "absent: No such file"),
        ({"model": "plan.json"}, [], 1, "model: "),
        ({"hyperparameters": {"a": json.loads("[" * 99 + "]" * 99)}}, [], 1, "101 levels deep"),
        ({"differential_privacy": BUDGET}, [], 1, "max_epsilon needs a server with --state"),
        ({}, ["--recover", "0"], 2, '--recover is "0"'),
        ({}, ["--memory-budget", "1M"], 2, "at least 32M"),
        ({}, ["--servers", "2"], 2, "--scheduler"),
        ({}, ["--servers", "65"], 2, "the limit is 64"),
        ({}, ["--state", "/dev/null"], 1, "open state /dev/null"),
    ],
)
def test_a_server_does_not_start_on_a_mistake(tmp_path, fields, flags, status, part):
    plan = write_plan(tmp_path, ZEROS, **fields)
    command = [MUSTERD, "server", "--insecure", "--listen", ":0", "--plan", plan, *flags]
    assert part in run(*command, status=status).stderr


def test_c_clients_train_until_the_instance_has_finished(spawn, certs, tmp_path):
    plan = write_plan(tmp_path, ZEROS, iterations=15, hyperparameters={"learning_rate": 0.6})
    run(EXAMPLE, "init", tmp_path / "initial.safetensors")
    server = Server(spawn, certs, "--plan", plan)
    clients = [
        example(spawn, certs, server.address, name, len(name)) for name in ("ann", "bob", "cy")
    ]
    assert [client.line() for client in clients] == ["y = 3.00x -1.00"] * 3

    server.fl("new", "--plan", write_plan(tmp_path, ZEROS))
    variables = environment(tls_dir=client_directory(certs, "ann"))
    assert "not this example's" in run(EXAMPLE, server.address, 1, env=variables, status=1).stderr


def test_without_tls_clients_name_themselves(spawn, certs, tmp_path):
    plan = write_plan(tmp_path, {"line": np.zeros(2)}, iterations=15)
    server = Server(spawn, certs, "--plan", plan, tls_dir=None, insecure=1)
    clients = [spawn(EXAMPLE, server.address, 1, env=environment(insecure=1)) for _ in range(2)]
    assert clients[0].line() == clients[1].line()
    assert "can read, train and replace the model" in server.process.logged()
