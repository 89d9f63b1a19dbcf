"""Differential privacy: its clipping, its noise, and its budget."""

import json

import numpy as np
import pytest
from harness import NEVER, WAIT_LIMIT_S
from harness.fl_proxy import LostError
from harness.members import Member, Upload, example, failing, verdict
from harness.pythons import without_thread_sanitizer
from harness.secure_reference import delta_of, distance_from_normal
from harness.secure_setup import NAMES, ClientPool
from harness.servers import Server, write_plan

ZEROS = {"w": np.zeros(40001)}
PRIVACY = {"epsilon": 2, "delta": 1e-5, "l2_clip": 0.5}
MASKED = {"secure_aggregation": {"window": NEVER, "levels": 2**40}}
PLACES = [
    pytest.param(noise, more, id=noise + "-masked" * bool(more))
    for noise in ("client", "aggregate")
    for more in ({}, MASKED)
]


@without_thread_sanitizer
@pytest.mark.parametrize(("noise", "more"), PLACES)
@pytest.mark.lengthy
def test_the_noise_is_what_epsilon_and_delta_ask_for(protected, noise, more):
    setup = protected(
        base=ZEROS, clients=3, differential_privacy=PRIVACY | {"noise": noise}, **more
    )
    deviation = setup.server.status()["privacy"]["noiseDeviation"]
    assert delta_of(2, 0.5, deviation) == pytest.approx(1e-5, rel=1e-4)
    models = [ZEROS["w"]]
    for iteration in (1, 2):
        assert not any(setup.attempt(NAMES[:3], moves=ZEROS, metrics={"loss": 1}).values())
        models.append(setup.model(iteration=iteration)["w"])
    first, second = np.diff(models, axis=0) / deviation * (3**0.5 if noise == "client" else 3)
    for draws in (first, second, (first + second) / 2**0.5, (first[1:] + first[:-1])[::2] / 2**0.5):
        assert distance_from_normal(draws) < 3.5
        assert draws.std() == pytest.approx(1, abs=0.035)
    report = setup.report(1)
    assert (report["samples"], "loss" in report) == (3, noise == "aggregate")
    if (noise, more) == ("client", {}):
        sent = np.frombuffer(setup.proxy.made("post update")["ann"].data) - models[1]
        assert distance_from_normal(sent / deviation) < 3.5


@without_thread_sanitizer
@pytest.mark.parametrize(("noise", "more"), PLACES)
def test_each_change_is_cut_to_the_norm_and_weighs_the_same(protected, noise, more):
    base = {"a": np.ones(1), "b": np.ones(1)}
    privacy = {"epsilon": 1e6, "delta": 0.1, "l2_clip": 5, "noise": noise}
    setup = protected(base=base, clients=3, differential_privacy=privacy, **more)
    for name, moves in zip(NAMES, [{"a": [30], "b": [-40]}, {"a": [3]}, {"b": [1]}], strict=False):
        setup.pool.send(name, setup.proxy.address, moves)
    assert not any(setup.pool.collect(3).values())
    assert np.concatenate([*setup.model(iteration=1).values()]) == pytest.approx([3, 0], abs=0.02)
    told = [setup.pool.results[name]["clipping"] for name in NAMES[:2]]
    assert [(one["l2_norm"], one["l2_scale"]) for one in told] == [(50, 0.1), (3, 1)]


def test_the_server_clips_what_a_stock_client_sends(spawn, certs, tmp_path):
    privacy = {"epsilon": 1e6, "delta": 0.1, "l2_clip": 5, "noise": "aggregate"}
    plan = write_plan(tmp_path, {"w": np.ones(2)}, differential_privacy=privacy)
    server = Server(spawn, certs, "--plan", plan)
    ann, bob = (Member(server, name).admitted() for name in NAMES[:2])
    ann.deliver({"w": np.array([301.0, 401])}, 1000)
    bob.deliver({"w": np.array([2.0, 1])})
    assert ann.model(iteration=1, wait_ms=30000)["w"] == pytest.approx([3, 3], abs=0.02)
    server.fl("new", "--set", "differential_privacy.noise=client")
    with failing("INVALID_ARGUMENT", "differential_privacy on the client"):
        ann.admitted().update(ann.weights)


@pytest.mark.parametrize("noise", ["client", "aggregate"])
def test_the_budget_outlives_restarts_and_instances_and_stops_them(spawn, certs, tmp_path, noise):
    privacy = PRIVACY | {"max_epsilon": 4.5, "noise": noise}
    fields = {"iterations": 2, "clients": 1, "differential_privacy": privacy}
    flags = (
        "--plan",
        write_plan(tmp_path, {"line": np.zeros(2)}, **fields),
        "--state",
        tmp_path / "s",
    )
    server = Server(spawn, certs, *flags, "--ops-listen", "127.0.0.1:0")
    assert example(spawn, certs, server.address, "ann").wait(WAIT_LIMIT_S) == 0
    server.restart()
    server.fl("new", "--set", "iterations=100")
    assert example(spawn, certs, server.address, "ann").wait(WAIT_LIMIT_S) == 0
    server.restart()

    status = server.await_serving().status()
    assert (status["state"], status["iteration"]) == ("INSTANCE_STATE_FINISHED", 2)
    deviation = status["privacy"]["noiseDeviation"]
    lines = (tmp_path / "s/metrics.jsonl").read_text().splitlines()
    spent = [json.loads(line)["epsilon"] for line in lines]
    deltas = [delta_of(epsilon, 0.5, deviation, i + 1) for i, epsilon in enumerate(spent)]
    assert deltas == pytest.approx([1e-5] * 4, rel=1e-4)
    assert spent[-1] < 4.5
    assert delta_of(4.5, 0.5, deviation, 5) > 1e-5, "one more would pass the limit"
    assert server.metrics()["muster_federation_privacy_epsilon"] == pytest.approx(spent[-1])
    assert f"privacy: epsilon {spent[-1]:.4g} of 4.5 at delta 1e-05" in server.fl("status").stdout
    assert "spent its privacy budget" in Member(server, "ann").start().message
    assert f"earlier instances have spent {spent[-1]:.4g}" in server.fl("new", status=1).stderr


def test_noise_that_may_have_left_a_client_is_paid_for_after_a_kill(spawn, certs, tmp_path):
    plan = write_plan(tmp_path, ZEROS, differential_privacy=PRIVACY)
    server = Server(spawn, certs, "--plan", plan, "--state", tmp_path / "state")
    ann = Member(server, "ann").admitted()
    assert server.status()["privacy"]["epsilon"] == 0
    upload = Upload(ann, {"update": ann.head_of(ZEROS)["update"] | {"follows_terms": True}})
    assert verdict(upload.answer()) == "PROCEED"
    server.restart()
    upload.cancel()
    (report,) = server.await_serving().status()["history"]
    assert (report["outcome"], report["epsilon"]) == ("failed", pytest.approx(2))


@without_thread_sanitizer
@pytest.mark.lengthy
def test_a_client_that_starts_again_sends_the_same_noise(protected):
    setup = protected(base={"w": np.zeros(100)}, clients=1, differential_privacy=PRIVACY)
    sent = []

    def break_the_first(call, request):
        if call.step == "post update" and request.data:
            sent.append(request.data)
            if len(sent) == 1:
                raise LostError

    setup.proxy.hear = break_the_first
    assert setup.attempt(["ann"], moves={"w": np.zeros(100)}, starts_again=True) == {"ann": None}
    assert [call.step for call in setup.proxy.calls].count("start") == 2
    assert sent == [setup.model(iteration=1)["w"].tobytes()] * 2
    assert np.frombuffer(sent[0]).all()


@without_thread_sanitizer
@pytest.mark.lengthy
def test_several_servers_add_the_noise_once(cluster, spawn, certs, tmp_path):
    plan = write_plan(tmp_path, ZEROS, differential_privacy=PRIVACY | {"noise": "aggregate"})
    servers = [Server.in_job(cluster, f"s{i}", "--plan", plan, servers=2) for i in range(2)]
    pool = ClientPool(spawn, certs, tmp_path)
    for name, server in zip(NAMES, servers, strict=False):
        pool.send(name, server.address, ZEROS)
    assert not any(pool.collect(2).values())
    first, second = (Member(s, "admin").model(iteration=1, wait_ms=30000)["w"] for s in servers)
    budgets = [server.status()["privacy"] for server in servers]
    assert np.array_equal(first, second)
    assert distance_from_normal(first * 2 / budgets[0]["noiseDeviation"]) < 3.5
    assert [budget["epsilon"] for budget in budgets] == pytest.approx([2, 2])
