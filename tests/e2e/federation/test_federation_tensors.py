"""Narrow types and buffers, in every mode of a federation."""

import numpy as np
import pytest
from harness import NEVER, run
from harness.members import Member, data_of, describe, failing
from harness.pythons import built_python, script, without_thread_sanitizer
from harness.secure_reference import distance_from_normal
from harness.secure_setup import NAMES
from harness.servers import Server, client_directory, write_plan

OPTIMIZERS = [
    {"name": "average", "learning_rate": 0.5},
    {"name": "momentum", "momentum": 0.5},
    {"name": "adam", "learning_rate": 0.0003, "beta1": 0, "beta2": 0, "epsilon": 1e-9},
]
MASKED = {"secure_aggregation": {"window": NEVER}}
FAINT = {"epsilon": 1e6, "delta": 0.1, "l2_clip": 0.01}
NORM = {
    "w": np.zeros(2, "f4"),
    "bn.running_mean": np.zeros(2, "f4"),
    "bn.running_var": np.ones(2, "f4"),
    "bn.num_batches_tracked": np.array(2**62 + 1),
    "ema[0].scale": np.ones(1),
}


def private(noise, masked, **privacy):
    return {"differential_privacy": FAINT | {"noise": noise} | privacy} | (MASKED if masked else {})


@pytest.fixture
def alone(spawn, certs, tmp_path):
    """A server, and its only client."""

    def start(tensors, **fields):
        plan = write_plan(tmp_path, tensors, **{"clients": 1, "iterations": 99} | fields)
        server = Server(spawn, certs, "--plan", plan, "--state", tmp_path / "state")
        return server, Member(server, "ann")

    return start


@pytest.mark.parametrize("optimizer", OPTIMIZERS, ids=lambda optimizer: optimizer["name"])
def test_small_changes_to_a_narrow_type_add_up(alone, optimizer):
    server, ann = alone({"w": np.ones(3, "f2")}, optimizer=optimizer)
    change = np.float32([2**-13, -(2**-13), 0])
    exact, velocity = np.ones(3), 0
    for step in range(12):
        if step == 4:
            server.restart()
        if step == 8:
            server.fl("new", "--keep-model")
            velocity = 0
        ann.admitted().deliver({"w": ann.weights["w"] + change})
        velocity = 0.5 * velocity + change
        moves = {"average": 0.5 * change, "momentum": velocity, "adam": 0.0003 * np.sign(change)}
        exact += moves[optimizer["name"]]
        assert ann.model()["w"].tolist() == exact.astype("f2").tolist(), step
    assert ann.weights["w"].dtype == "f2"
    assert ann.weights["w"][0] > 1 > ann.weights["w"][1]


def test_values_as_numbers_and_a_reviewers_changes_keep_their_precision(alone):
    server, ann = alone({"w": np.ones(2, "f2"), "cut": np.full(1, 1000, "f2")}, hybrid={})
    worker = Member(server, "admin")
    with failing("INVALID_ARGUMENT", 'element 1 of tensor "w" is too large for F16'):
        ann.admitted().update({"w": np.float32([65519, 65520])})
    for step in range(4):
        sent = ann.admitted().weights["w"] + np.array([2**-12, 0])
        tensors = [{"name": "w", "values": sent}]
        tensors += [{"name": "cut", "values": [1000.2]}] * (step == 0)
        ann.call("Update", {"attempt": ann.head.attempt, "samples": 1, "tensors": tensors})
        worker.receive(worker.call("PullAggregate", {"wait_ms": 30000}))
        pushed = {"w": worker.weights["w"] + np.float32([0, 2**-12]), "cut": np.zeros(1, "f2")}
        attempt = {"attempt": worker.head.attempt}
        worker.upload({"weights": attempt | {"tensors": describe(pushed)}}, data_of(pushed))
        worker.call("PushMetrics", attempt)
    assert ann.model()["w"].tolist() == [1 + 2**-10] * 2
    assert ann.weights["cut"] == 0


@without_thread_sanitizer
@pytest.mark.parametrize(
    "fields",
    [
        pytest.param({}, id="plain"),
        pytest.param(MASKED, id="masked", marks=pytest.mark.slow),
        pytest.param(private("client", False), id="client", marks=pytest.mark.lengthy),
        pytest.param(private("aggregate", False), id="aggregate", marks=pytest.mark.slow),
        pytest.param(private("client", True), id="client-masked", marks=pytest.mark.slow),
    ],
)
def test_python_clients_move_narrow_weights_by_less_than_their_last_bit(
    spawn, certs, tmp_path, fields
):
    saving = """
        import numpy as np, muster.federated
        tensors = {"brain": np.ones(1, "f4"), "half": np.ones(1, "f2")}
        muster.federated.save_model("narrow", tensors, bfloat16=["brain"])
    """
    run(*built_python(), *script(saving), cwd=tmp_path)
    plan = write_plan(tmp_path, {}, model="narrow", clients=3, iterations=8, **fields)
    program = """
        import sys, concurrent.futures, muster.federated

        def train(weights, _):
            weights["brain"] += 2**-10
            weights["half"] += 2**-13
            return weights, 1

        def take_part(directory):
            with muster.federated.Client(sys.argv[1], tls_dir=directory) as client:
                client.run(train)
                return client.model()

        model, *_ = concurrent.futures.ThreadPoolExecutor().map(take_part, sys.argv[2:])
        print(float(model["brain"][0]), float(model["half"][0]), model["half"].dtype)
    """
    server = Server(spawn, certs, "--plan", plan)
    directories = [client_directory(certs, name) for name in NAMES[:3]]
    output = run(*built_python(), *script(program), server.address, *directories).stdout
    assert output == f"{1 + 2**-7} {1 + 2**-10} float16\n"


@pytest.mark.parametrize("optimizer", OPTIMIZERS, ids=lambda optimizer: optimizer["name"])
def test_buffers_get_the_mean_whatever_the_optimizer(alone, optimizer):
    tensors = NORM | {"half.running_var": np.ones(1, "f2")}
    _, ann = alone(tensors, optimizer=optimizer, buffers=["*[0].*e"])
    for value in (1000.2, 0.1, 0.1):
        sent = {name: np.full_like(array, value) for name, array in NORM.items()}
        sent["bn.num_batches_tracked"] = ann.admitted().weights["bn.num_batches_tracked"] + 3
        ann.deliver(sent | {"half.running_var": np.float32([value])})
        model = ann.model()
        assert [name for name in NORM if not np.array_equal(model[name], sent[name])] in (["w"], [])
        assert float(model["half.running_var"][0]) == pytest.approx(value, rel=2**-10)
    assert model["bn.num_batches_tracked"] == 2**62 + 10
    assert [tensor.name for tensor in ann.head.tensors if not tensor.is_buffer] == ["w"]
    assert model["w"][0] != sent["w"][0]


def send_moves(setup, moves, samples=(1, 1, 1)):
    for name, own, count in zip(NAMES, moves, samples, strict=False):
        typed = {key: np.asarray(move, setup.pool.base[key].dtype) for key, move in own.items()}
        setup.pool.send(name, setup.proxy.address, typed, samples=count)
    return setup.pool.collect(len(moves))


@without_thread_sanitizer
@pytest.mark.parametrize("words", [{"bits": 32, "levels": 100}, {}], ids=["32", "64"])
def test_masked_buffers_get_the_plain_mean(protected, words):
    masking = {"secure_aggregation": {"window": NEVER, "clip": 1} | words}
    setup = protected(base=NORM, clients=3, max_samples=1000, buffers=["ema*"], **masking)
    own = {"w": [0.5, 5], "bn.running_mean": [-1e9, 1e-9], "bn.running_var": [50, -1]}
    moves = [own | {"bn.num_batches_tracked": count} for count in (40, 100, 120)]
    moves[0]["ema[0].scale"] = [-6e15]
    assert not any(send_moves(setup, moves, (100, 200, 300)).values())
    assert {name: array.tolist() for name, array in setup.model(iteration=1).items()} == {
        "w": [0.5, 1],
        "bn.running_mean": np.float32([-1e9, 1e-9]).tolist(),
        "bn.running_var": [51, 0],
        "bn.num_batches_tracked": 2**62 + 101,
        "ema[0].scale": [pytest.approx(1 - 1e15, rel=1e-14)],
    }
    upload = setup.proxy.made("post update")["ann"]
    assert [tensor.name for tensor in upload.requests[0].update.tensors][-1] == "buffers"
    assert np.abs(np.frombuffer(upload.data[-6 * 24 :], "i8")).min() > 2**24, "all are masked"
    assert setup.pool.results["ann"]["terms"]["protocol"] == 2


@without_thread_sanitizer
def test_a_plan_that_states_no_clip_never_clips(protected):
    setup = protected(base={"w": np.zeros(2), "n.running_mean": np.zeros(1)}, clients=3, **MASKED)
    for moves, words in [
        ({"w": [0, 1e13]}, 'element 1 of tensor "w" has changed by 1e+13'),
        ({"n.running_mean": [2e19]}, "carries up to 1.84467e+19"),
    ]:
        assert words in send_moves(setup, [moves])["ann"]
    assert not any(send_moves(setup, [{"w": [1e6, -50.5]}] * 3).values())
    assert setup.model(iteration=1)["w"].tolist() == [1e6, -50.5]


@without_thread_sanitizer
@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("noise", ["client", pytest.param("aggregate", marks=pytest.mark.slow)])
@pytest.mark.lengthy
def test_private_buffers_share_the_norm_and_counters_stay_on_the_client(protected, noise, masked):
    setup = protected(base=NORM, clients=3, **private(noise, masked, l2_clip=1e-6))
    moves = {"w": [3, 4], "bn.running_mean": [0, -500], "bn.num_batches_tracked": 100}
    assert not any(send_moves(setup, [moves] * 3).values())
    model = setup.model(iteration=1)
    assert model["w"] * 1e6 == pytest.approx(np.array([0.6, 0.8]) * 0.91**0.5, abs=0.005)
    assert model["bn.running_mean"] * 1e6 == pytest.approx([0, -0.3], abs=0.005)
    assert model["bn.num_batches_tracked"] == NORM["bn.num_batches_tracked"]
    sent = setup.proxy.made("post update")["ann"].requests[0].update.tensors
    assert "bn.num_batches_tracked" not in [tensor.name for tensor in sent]


def test_the_server_shares_the_norm_of_a_stock_clients_update(alone):
    _, ann = alone(NORM, **private("aggregate", False, l2_clip=5))
    ann.admitted().deliver({"w": np.float32([3, 0]), "bn.running_mean": np.float32([0, 500])})
    assert ann.model()["w"] == pytest.approx([3, 0], abs=0.03)
    assert ann.weights["bn.running_mean"] == pytest.approx([0, 4], abs=0.03)


@without_thread_sanitizer
@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.lengthy
def test_buffers_leave_with_noise_that_makes_no_variance_negative(protected, masked):
    base = {"w": np.zeros(1), "running_mean": np.zeros(20000), "running_var": np.ones(20000)}
    setup = protected(base=base, clients=3, **private("client", masked, epsilon=0.1, l2_clip=10))
    assert not any(send_moves(setup, [{"w": [0]}] * 3).values())
    model = setup.model(iteration=1)
    deviation = setup.server.status()["privacy"]["noiseDeviation"] / 3**0.5
    assert deviation > 8
    assert distance_from_normal(model["running_mean"] / deviation) < 3.5
    assert model["running_var"].min() == 1 < model["running_var"].max()
