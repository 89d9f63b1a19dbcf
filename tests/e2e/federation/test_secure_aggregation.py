"""Secure aggregation with an honest server: exact sums, whoever drops out."""

import json
import random
import threading

import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric import ed25519, rsa
from harness import NEVER, WAIT_LIMIT_S, pki, plain_build_only, until
from harness.fl_proxy import ROUNDS, STEPS, LostError
from harness.members import Member, example, failing, verdict
from harness.pythons import without_thread_sanitizer
from harness.secure_setup import BASE, NAMES, ClientPool
from harness.servers import Server, write_plan

SECURE = {"window": NEVER}
NONE_FAILED = dict.fromkeys(NAMES)


def test_a_c_client_needs_no_change(spawn, certs, tmp_path):
    lines = []
    for fields in ({}, {"secure_aggregation": SECURE}):
        plan = write_plan(tmp_path, {"line": np.zeros(2)}, clients=3, **fields)
        server = Server(spawn, certs, "--plan", plan)
        clients = [example(spawn, certs, server.address, n, i + 1) for i, n in enumerate(NAMES[:3])]
        assert [client.wait(WAIT_LIMIT_S) for client in clients] == [0] * 3
        losses = [report["loss"] for report in server.status()["history"]]
        lines.append([*Member(server, "admin").model()["line"], *losses])
    assert lines[0] != lines[1]
    assert np.allclose(*lines, rtol=1e-5, atol=0)


@without_thread_sanitizer
@pytest.mark.parametrize(("bits", "levels"), [(32, 2**22), (64, 2**50)])
def test_every_kind_of_tensor_and_the_metrics_are_summed(protected, bits, levels):
    base = {"w": np.ones(4099), "own": np.ones(7), "f": np.ones(3, "f4"), "h": np.ones(5, "f2")}
    terms = {"clip": 2.0, "levels": levels}
    secure = SECURE | terms | {"metrics": ["loss", "rare", "never"]}
    setup = protected(base=base, secure_aggregation=secure, exclude=["own"], max_samples=100)
    pool, address = setup.pool, setup.proxy.address
    pool.send("ann", address, {"w": np.full(4099, -1e200)}, metrics={"loss": -1e12, "rare": 3})
    for i, name in enumerate(NAMES[1:]):
        pool.send(name, address, samples=100, metrics={"loss": i / 3, "other": 1}, repeats=True)
    assert pool.collect(5) == NONE_FAILED

    model, report = setup.model(iteration=1), setup.report(1)
    for name in ("w", "f", "h"):
        expected = pool.expected(NAMES, base[name], name, **terms).astype(base[name].dtype)
        assert np.array_equal(model[name], expected), name
    assert np.array_equal(model["own"], base["own"])
    assert report["samples"] == pool.samples["ann"] + 400
    assert report["loss"] == pytest.approx((200 - 1e12 * pool.samples["ann"]) / report["samples"])
    assert report["metrics"] == [{"name": "rare", "value": 3}]

    moves = np.concatenate([pool.moves["bob"][name] for name in ("w", "f", "h")])
    clipping = pool.results["bob"]["clipping"]
    assert (clipping["elements"], clipping["clipped"]) == (4107, np.sum(np.abs(moves) > 2))
    assert clipping["largest"] == pytest.approx(np.abs(moves).max())
    assert "clipped 4099 of this update's 4107 elements" in pool.process.logged()
    assert len(setup.proxy.calls) == 5 * (1 + len(STEPS)), "a second update sends nothing"
    assert len(setup.proxy.made("post update")["ann"].data) == 11 * 8 + 4107 * bits // 8


def attempt_with_losses(setup, names, losses, is_as_meant):
    """Each of `losses` drops out before its step. Only windows can close such rounds, so on a
    machine too slow for them it tries again with longer ones."""

    def hear(call, _):
        if losses.get(call.client) == call.step:
            raise LostError

    setup.proxy.hear = hear
    for window in (0.4, 1, 3, 10):
        changes = f"update_window={window}", f"secure_aggregation.window={window}"
        setup.server.fl("new", "--plan", setup.plan, *(f"--set={change}" for change in changes))
        errors = setup.attempt(names, options={"turn_timeout": WAIT_LIMIT_S / 2})
        status = until(lambda: not (now := setup.server.status()).get("current") and now)
        if is_as_meant(status["history"][-1], errors):
            return status["history"][-1]
    raise AssertionError((status["history"], errors))


@without_thread_sanitizer
@pytest.mark.lengthy
@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(i, marks=pytest.mark.slow) for i in range(1, 9))]
)
def test_the_sum_is_exact_with_dropouts_at_every_step(protected, seed):
    names = [f"c{i}" for i in range(19)]
    losses = dict(zip(random.Random(seed).sample(names, len(STEPS)), STEPS, strict=True))
    counted = [name for name in names if losses.get(name) not in STEPS[: STEPS.index("get update")]]
    setup = protected(clients=19, update_ratio=0.5, secure_aggregation={"threshold": 10})

    def is_as_meant(report, errors):
        failed = {name for name, error in errors.items() if error}
        # A client that is to drop out after its update may also have missed an earlier window.
        return (report["outcome"], failed, report["accepted"]) == ("succeeded", set(losses), 14)

    report = attempt_with_losses(setup, names, losses, is_as_meant)
    assert len(counted) == 14
    assert report["samples"] == sum(setup.pool.samples[name] for name in counted)
    assert np.array_equal(setup.model()["w"], setup.pool.expected(counted, BASE["w"]))


@without_thread_sanitizer
@pytest.mark.parametrize("name", ROUNDS.values())
@pytest.mark.lengthy
def test_below_the_threshold_nothing_is_unmasked(protected, name):
    setup = protected(update_ratio=0.5, secure_aggregation={"threshold": 4})
    reason = f"3 of the 4 .* came in the {name}".split(".*")
    losses = dict.fromkeys(NAMES[:2], f"post {name}")
    report = attempt_with_losses(
        setup, NAMES, losses, lambda report, _: all(part in report["reason"] for part in reason)
    )
    assert (report["outcome"], report["samples"]) == ("failed", 0)
    assert len(setup.proxy.notes("reconstruct")) == (3 if name == "reconstruct" else 0)
    assert np.array_equal(setup.model()["w"], BASE["w"])


@without_thread_sanitizer
@pytest.mark.lengthy
@pytest.mark.parametrize("step", ["post shares", "post update"])
def test_no_sum_is_unmasked_below_any_clients_minimum(protected, step):
    """Before her update is in, ann can sit it out. Afterwards the others must refuse for her."""
    setup = protected(update_ratio=0.6, secure_aggregation={})
    setup.pool.demands["ann"] = {"min_clients": 5}
    words = "" if step == "post shares" else "0 of the 3 signatures"
    accepted = 3 if step == "post shares" else 4

    def is_as_meant(report, _):
        return report["accepted"] == accepted and report["reason"][: len(words) or None] == words

    attempt_with_losses(setup, NAMES, {"eve": step}, is_as_meant)
    if step == "post shares":
        assert "only 4 clients have shared" in setup.pool.results["ann"]["error"]
        assert np.array_equal(setup.model()["w"], setup.pool.expected(NAMES[1:4], BASE["w"]))
    else:
        assert not setup.proxy.notes("signatures")


def test_a_server_that_has_forgotten_an_attempt_keeps_nobody_waiting(spawn, certs, tmp_path):
    server = Server(spawn, certs, "--plan", write_plan(tmp_path, BASE, secure_aggregation=SECURE))
    for attempt in (1, 7):
        ann = Member(server.await_serving(), "ann")
        parts = ann.call("GetNotes", {"attempt": attempt, "round": 1, "wait_ms": 30000})
        assert [verdict(part.answer) for part in parts] == ["LATE"]


@without_thread_sanitizer
@pytest.mark.lengthy
def test_a_restart_abandons_the_attempt_and_no_secret_comes_again(protected):
    setup = protected(secure_aggregation=SECURE)
    is_back = threading.Event()
    setup.proxy.hear = lambda call, _: call.step == "post signatures" and is_back.wait(WAIT_LIMIT_S)
    for name in NAMES:
        setup.pool.send(name, setup.proxy.address)
    until(lambda: setup.server.status()["secureRound"] == "SECURE_ROUND_SIGNATURES")
    assert "0 clients have signed the list" in setup.server.fl("status").stdout
    setup.server.restart()
    is_back.set()
    setup.pool.collect(5)
    assert setup.report(1)["outcome"] == "failed"
    assert not setup.proxy.notes("reconstruct")

    notes = [*setup.proxy.notes("keys").values()]
    assert setup.attempt() == NONE_FAILED
    assert np.array_equal(setup.model(iteration=1)["w"], setup.pool.expected(NAMES, BASE["w"]))
    notes += setup.proxy.notes("keys").values()
    assert len({key for n in notes for key in (n.share_key, n.mask_key, n.seed_hash)}) == 30


@without_thread_sanitizer
@pytest.mark.parametrize("bits", [32, 64])
@pytest.mark.lengthy
def test_several_servers_unmask_one_sum(cluster, spawn, certs, tmp_path, bits):
    secure = SECURE | {"bits": bits}
    plan = write_plan(tmp_path, BASE, clients=5, max_samples=100, secure_aggregation=secure)
    servers = [Server.in_job(cluster, f"s{i}", "--plan", plan, servers=3) for i in range(3)]
    pool, model = ClientPool(spawn, certs, tmp_path), BASE["w"]
    for iteration in (1, 2):
        for i, name in enumerate(NAMES):
            pool.send(name, servers[i % (iteration + 1)].address)
        assert pool.collect(5) == NONE_FAILED
        model = pool.expected(NAMES, model)
        for server in servers:
            found = Member(server, "admin").model(iteration=iteration, wait_ms=30000)
            assert np.array_equal(found["w"], model)


@without_thread_sanitizer
def test_other_authorities_and_kinds_of_key_sign_too(spawn, tmp_path):
    root = pki.Holder()
    issuer = root.issue(is_authority=True)
    keys = [rsa.generate_private_key(65537, 2048), ed25519.Ed25519PrivateKey.generate(), None]
    holders = {n: issuer.issue(f"{n}.example", key=k) for n, k in zip(NAMES, keys, strict=False)}
    pki.publish(tmp_path / "server", root.issue("127.0.0.3").files())
    (tmp_path / "policy").write_text(
        json.dumps({"rules": [{"dns": "*.example", "kind": "client"}]})
    )
    listing = b"".join(holder.files()["tls.crt"] for holder in holders.values())
    (tmp_path / "peers").write_bytes(b"\xef\xbb\xbf" + listing.replace(b"\n", b" \r\n"))
    plan = write_plan(tmp_path, BASE, clients=3, secure_aggregation=SECURE)
    server = Server(spawn, tmp_path, "--plan", plan, "--policy", tmp_path / "policy")
    pool = ClientPool(spawn, tmp_path, tmp_path)
    for name, holder in holders.items():
        pki.publish(tmp_path / name, holder.files())
    assert not any(
        pool.attempt(holders, server.address, options={"peers": tmp_path / "peers"}).values()
    )
    for error in pool.attempt(holders, server.address).values():
        assert "has no Muster name, so it must be among the peers" in error


@without_thread_sanitizer
def test_it_works_without_tls(spawn, certs, tmp_path):
    plan = write_plan(tmp_path, BASE, clients=3, secure_aggregation=SECURE)
    server = Server(spawn, certs, "--plan", plan, "--insecure", tls_dir=None)
    pool = ClientPool(spawn, certs, tmp_path)
    for name in NAMES[:3]:
        pool.send(name, server.address, options={"insecure": True, "name": name})
    assert pool.collect(3) == dict.fromkeys(NAMES[:3])
    until(lambda: "iteration 1 succeeded" in server.process.logged())
    pool.send("ann", server.address, options={"insecure": True, "name": "a", "peers": plan})
    assert "peers needs TLS" in pool.collect(1)["ann"]


@without_thread_sanitizer
def test_a_wrong_update_is_named_by_the_client_and_never_sent(protected):
    setup = protected(secure_aggregation=SECURE, max_samples=100)
    for words, order in [
        ('element 0 of tensor "w" is NaN', {"moves": {"w": BASE["w"] * np.nan}}),
        ("samples is 101: expected 1 to 100", {"samples": 101}),
        ('metric "loss" is 1e+13', {"metrics": {"loss": 1e13}}),
    ]:
        assert words in setup.attempt(["ann"], **order)["ann"]
        assert [call.step for call in setup.proxy.calls] == ["start"]


def test_the_server_refuses_wrong_notes_and_plain_updates(spawn, certs, tmp_path):
    server = Server(spawn, certs, "--plan", write_plan(tmp_path, BASE, secure_aggregation=SECURE))
    ann, bob = (Member(server, name).admitted() for name in NAMES[:2])
    assert json.loads(ann.head.terms)["secure_aggregation"]["threshold"] == 2
    keys = dict.fromkeys(["share_key", "mask_key", "seed_hash"], b"k" * 32)

    def post(member, number, **note):
        return member.call("PostNote", {"attempt": 1, "round": number, "note": note})

    for words, number, note in [
        ("round is 3", 3, {}),
        ("round is 9", 9, {}),
        ("maskKey has 31 bytes: expected 32", 1, keys | {"mask_key": b"k" * 31}),
        ("a key of low order", 1, keys | {"share_key": bytes(32)}),
        ("certificates has 8193 bytes", 1, keys | {"certificates": bytes(8193)}),
        ("signature has 1025 bytes", 1, keys | {"signature": bytes(1025)}),
    ]:
        with failing("INVALID_ARGUMENT", words):
            post(ann, number, **note)
    with failing("INVALID_ARGUMENT", "the plan has secure_aggregation"):
        ann.update(BASE)
    assert verdict(post(ann, 2, shares=bytes(160))) == "EARLY"
    assert [post(one, 1, **keys).is_repeat for one in (ann, ann, bob)] == [False, True, False]
    with failing("INVALID_ARGUMENT", "shares has 80 bytes: expected 160"):
        post(ann, 2, shares=bytes(80))
    with failing("INVALID_ARGUMENT", "round is 5"):
        next(ann.call("GetNotes", {"attempt": 1, "round": 5}))
    stranger = Member(server, "cy").call("GetNotes", {"attempt": 1, "round": 1})
    assert [verdict(part.answer) for part in stranger] == ["LATE"]


@pytest.mark.slow
@plain_build_only
def test_the_most_clients_take_part(spawn, certs, tmp_path):
    names = [f"c{i}" for i in range(255)]
    plan = write_plan(tmp_path, BASE, clients=255, secure_aggregation=SECURE)
    server, pool = Server(spawn, certs, "--plan", plan), ClientPool(spawn, certs, tmp_path)
    assert pool.attempt(names, server.address) == dict.fromkeys(names)
    model = Member(server, "admin").model(iteration=1, wait_ms=30000)
    assert np.array_equal(model["w"], pool.expected(names, BASE["w"]))
