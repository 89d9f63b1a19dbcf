"""What a curious server finds under secure aggregation, and what clients do when one lies."""

import json
import struct

import numpy as np
import pytest
from cryptography.hazmat.primitives.serialization import Encoding
from harness import NEVER, pki
from harness.fl_proxy import STEPS
from harness.pythons import without_thread_sanitizer
from harness.secure_reference import combine, digest, own_mask, quantise, roster_digest
from harness.secure_setup import BASE, NAMES
from harness.servers import client_directory

pytestmark = without_thread_sanitizer

SECURE = {"window": NEVER, "threshold": 3}
TALLY_BYTES = 8 * 8


@pytest.fixture
def setup(protected):
    return protected(secure_aggregation=SECURE)


def traces_of_updates(setup):
    """How many of the clients' own numbers are anywhere in what the server was sent."""
    sent = b"".join(r.SerializeToString() for call in setup.proxy.calls for r in call.requests)
    # A client's shares for itself are blank, and the edge of that can look like a small number.
    sent = sent.replace(bytes(80), b"")
    words = {sent[i : i + 8] for i in range(len(sent))}
    needles = [struct.pack("<d", 0.123456)]
    for name in NAMES:
        trained = (BASE["w"] + setup.pool.moves[name]["w"]).ravel()
        change = trained - BASE["w"].ravel()
        forms = trained, change, quantise(change, setup.pool.samples[name])
        needles += [number.tobytes() for form in forms for number in form]
    return sum(needle in words for needle in needles)


@pytest.mark.lengthy
def test_nothing_that_the_server_receives_shows_an_update(setup):
    assert not any(setup.attempt(metrics={"loss": 0.123456}).values())
    assert traces_of_updates(setup) == 0
    uploads, keys = setup.proxy.made("post update"), setup.proxy.notes("keys")
    heads = [call.requests[0].update for call in uploads.values()]
    assert [(head.samples, len(head.metrics)) for head in heads] == [(0, 0)] * 5

    # It does all that it can: it rebuilds every seed, and takes that mask off.
    revealed = [setup.proxy.notes("reconstruct")[name].shares for name in NAMES]
    bared, total = [], 0
    for place, name in enumerate(NAMES):
        shares = {holder: revealed[holder][32 * place :][:32] for holder in (4, 0, 2)}
        assert digest(b"muster seed 1", combine(shares)) == keys[name].seed_hash
        del shares[4]
        assert digest(b"muster seed 1", combine(shares)) != keys[name].seed_hash
        seed = combine(shares | {1: revealed[1][32 * place :][:32]})
        mask = own_mask(roster_digest(keys), place, seed, len(uploads[name].data))
        bared.append(np.frombuffer(uploads[name].data, "i8") - np.frombuffer(mask, "i8"))
        change = (BASE["w"] + setup.pool.moves[name]["w"] - BASE["w"]).ravel()
        total += quantise(change, setup.pool.samples[name])
    for part in [*bared, sum(bared[1:])]:
        assert np.abs(part).min() > 2**24
        assert np.abs(np.unpackbits(part.view("u1")).reshape(-1, 64).mean(0) - 0.5).max() < 0.06
    assert sum(bared)[:2].tolist() == [5, sum(setup.pool.samples.values())]
    assert np.array_equal(sum(bared)[TALLY_BYTES // 8 :], total)

    setup.server.fl("new", "--plan", setup.plan, "--set", "secure_aggregation=null")
    allowed = {"allow_weaker_terms": True}
    assert not any(setup.attempt(metrics={"loss": 0.123456}, options=allowed).values())
    assert traces_of_updates(setup) > 5 * BASE["w"].size - 50, "the search finds plain ones"


def check_refusals(setup, errors, step, *reasons):
    """Each gave one of the reasons, and each reason was given. Nobody went beyond that step."""
    assert all(error.startswith("UntrustedError") for error in errors.values()), errors
    assert {next(r for r in reasons if r in error) for error in errors.values()} == set(reasons)
    order = ["start", *STEPS]
    assert max(order.index(call.step) for call in setup.proxy.calls) == order.index(step)


def swap_a_key(notes, _):
    notes[1].mask_key = b"\x09" + bytes(31)


def invent_a_client(notes, _):
    notes[4].certificates = (
        pki.Holder().issue("muster://client/eve").certificate.public_bytes(Encoding.DER)
    )


def rename_a_client(notes, _):
    notes[4].client = "zed"


def pad_the_roster(notes, _):
    notes.add().CopyFrom(notes[4])


def repeat_a_client(notes, _):
    notes[4].CopyFrom(notes[3])


def leave_two(notes, caller):
    kept = {caller, "ann" if caller != "ann" else "bob"}
    for note in [note for note in notes if note.client not in kept]:
        notes.remove(note)


def leave_out_the_caller(notes, caller):
    del notes[NAMES.index(caller)]


def corrupt_the_shares(notes, _):
    for note in notes:
        note.shares = bytes([note.shares[0] ^ 1]) + note.shares[1:]


def lower_the_minimums(notes, caller):
    for note in notes:
        note.min_clients -= note.client != caller


def swap_the_shares(notes, _):
    notes[0].shares, notes[1].shares = notes[1].shares, notes[0].shares


def copy_a_signature(notes, _):
    for note in notes:
        note.signature = notes[0].signature


LIES = [
    ("get keys", swap_a_key, '"bob" did not sign these keys', "lists other keys for this client"),
    ("get keys", lower_the_minimums, "did not sign these keys"),
    ("get keys", pad_the_roster, "lists 6 clients, and its threshold is for 5"),
    ("get keys", repeat_a_client, '"dee" twice'),
    ("get keys", leave_two, "only 2 clients have keys"),
    ("get shares", corrupt_the_shares, "are corrupt"),
    ("get shares", swap_the_shares, "are corrupt"),
    ("get shares", leave_two, "only 2 clients have shared their secrets"),
    ("get update", leave_two, "only 2 clients are counted"),
    ("get update", leave_out_the_caller, "leaves this client out"),
    ("get update", repeat_a_client, '"dee" twice'),
    ("get update", rename_a_client, '"zed", which missed a round'),
    ("get signatures", copy_a_signature, 'shown, and client "bob" did not'),
    ("get signatures", pad_the_roster, '"eve" twice'),
]


def tell_at(setup, step, lie):
    setup.proxy.tell = lambda call, parts: call.step == step and lie(parts[-1].notes, call.client)


@pytest.mark.lengthy
def test_clients_refuse_each_lie_and_send_nothing_more(setup):
    for step, lie, *reasons in LIES:
        tell_at(setup, step, lie)
        check_refusals(setup, setup.attempt(), step, *reasons)
        setup.server.fl("new")


def refusals_of_the_honest(setup, **orders):
    """Eve is the server's own, and would go on."""
    setup.pool.send("eve", setup.proxy.address)
    errors = setup.attempt(NAMES[:4], **orders)
    setup.server.fl("new")
    assert setup.pool.collect(1)["eve"].startswith("LateError")
    assert set(setup.proxy.notes("shares")) <= {"eve"}
    return set(errors.values())


def test_an_invented_client_is_refused_even_with_the_authoritys_key(setup, certs, tmp_path):
    for lie, words in [
        (invent_a_client, 'client "eve": its certificate is not trusted'),
        (rename_a_client, 'client "zed": its certificate is that of muster://client/eve'),
    ]:
        tell_at(setup, "get keys", lie)
        (error,) = refusals_of_the_honest(setup)
        assert words in error
    tell_at(setup, None, None)
    listed = [(client_directory(certs, name) / "tls.crt").read_text() for name in NAMES[:4]]
    (tmp_path / "peers").write_text("".join(listed) + (certs / "ca/ca.crt").read_text())
    (error,) = refusals_of_the_honest(setup, options={"peers": tmp_path / "peers"})
    assert 'client "eve": its certificate is not among the peers' in error


@pytest.mark.parametrize(("threshold", "misled"), [(4, 3), (3, 3), (3, 2)])
@pytest.mark.lengthy
def test_different_lists_never_get_both_secrets_of_a_client(protected, threshold, misled):
    """Some hear that ann dropped out, which asks for her mask key, and the rest for her seed."""
    setup = protected(secure_aggregation=SECURE | {"threshold": threshold})
    groups = [set(NAMES[-misled:]), set(NAMES[:-misled])]
    tell_at(setup, "get update", lambda notes, caller: caller in groups[0] and notes.pop(0))
    errors = setup.attempt()
    helpers = next((group for group in groups if len(group) >= threshold), set())
    revealed = setup.proxy.notes("reconstruct")
    assert set(revealed) == helpers
    assert all(len(note.shares) == 5 * 32 for note in revealed.values())
    for name in set(NAMES) - helpers:
        assert "signed the list that this one was shown" in errors[name]


@pytest.mark.lengthy
def test_a_replayed_attempt_gets_no_second_answer(setup):
    assert not any(setup.attempt().values())
    old = [setup.proxy.notes("keys")[name] for name in NAMES]

    def replay(notes, _):
        for note, before, name in zip(notes, old, NAMES, strict=True):
            note.CopyFrom(before)
            note.client = name

    tell_at(setup, "get keys", replay)
    check_refusals(setup, setup.attempt(), "get keys", "lists other keys for this client")


@pytest.mark.lengthy
def test_a_client_that_is_given_another_model_is_not_masked_with(setup):
    def tell(call, parts):
        if (call.step, call.client) == ("start", "cy"):
            parts[1].data = bytes(8) + parts[1].data[8:]

    setup.proxy.tell = tell
    check_refusals(setup, setup.attempt(), "get keys", "for this attempt, model and plan")


def test_a_client_holds_to_its_own_demands(setup, certs):
    def weaken(**changes):
        def tell(_, parts):
            terms = json.loads(parts[0].head.terms) | changes
            parts[0].head.terms = json.dumps(terms) if changes else ""

        return tell

    peers = client_directory(certs, "ann") / "tls.crt"
    pair = weaken(clients=2, secure_aggregation={"threshold": 2})
    for tell, options, words in [
        (weaken(), {"require_secure_aggregation": True}, "which this client insists on"),
        (weaken(), {"peers": peers}, "which this client insists on"),
        (pair, {}, "it has 2 clients, and this client's min_clients is 3"),
        (weaken(protocol=1), {"min_clients": 6}, "min_clients is 6"),
        (weaken(protocol=1), {"min_threshold": 4}, "min_threshold is 4"),
        (weaken(clients=6), {}, "threshold is 3: expected 4 to 6"),
        (weaken(protocol=3), {}, "needs a later client"),
    ]:
        setup.proxy.tell = tell
        check_refusals(setup, setup.attempt(["ann"], options=options), "start", words)


@pytest.mark.parametrize("threshold", [3, 5])
def test_a_corrupt_revealed_share_is_never_summed(protected, threshold):
    setup = protected(secure_aggregation=SECURE | {"threshold": threshold})

    def hear(call, request):
        if (call.client, call.step) == ("bob", "post reconstruct"):
            request.note.shares = request.note.shares[:70] + bytes(20) + request.note.shares[90:]

    setup.proxy.hear = hear
    setup.attempt()
    if threshold == 5:
        assert '"cy"\'s secret do not rebuild it' in setup.report(1)["reason"]
        assert np.array_equal(setup.model()["w"], BASE["w"])
    else:
        assert np.array_equal(setup.model(iteration=1)["w"], setup.pool.expected(NAMES, BASE["w"]))
        assert 'client "bob" gave a corrupt share of client "cy"' in setup.server.process.logged()


@pytest.mark.lengthy
def test_masks_that_do_not_cancel_fail_the_iteration(setup):
    def hear(call, request):
        if (call.client, call.step) == ("bob", "post update") and request.data:
            request.data = bytes(len(request.data))

    setup.proxy.hear = hear
    setup.attempt()
    assert "the masks do not cancel" in setup.report(1)["reason"]
    assert np.array_equal(setup.model()["w"], BASE["w"])
