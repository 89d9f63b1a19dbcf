"""What a client remembers and enforces by itself. Every attempt here has a new client."""

import fcntl
import json
import shutil

import numpy as np
import pytest
from harness import MUSTERD, NEVER, ROOT, WAIT_LIMIT_S, environment, run
from harness.members import EXAMPLE, Member, Upload, example, verdict
from harness.pythons import without_thread_sanitizer
from harness.secure_reference import delta_of
from harness.secure_setup import NAMES
from harness.servers import Server, client_directory, write_plan

pytestmark = without_thread_sanitizer

ZEROS = {"w": np.zeros(3)}
PRIVACY = {"epsilon": 2, "delta": 1e-5, "l2_clip": 0.5}
ALLOWED = {"allow_weaker_terms": True}


def take_part(setup, **options):
    return setup.attempt(["ann"], options=options)["ann"]


def check_refused(setup, words, **options):
    error = take_part(setup, **options)
    assert error.startswith("UntrustedError"), error
    assert words in error
    assert [call.step for call in setup.proxy.calls] == ["start"]


@pytest.mark.lengthy
def test_weaker_masking_is_refused_until_the_owner_allows_it(protected):
    setup = protected(base=ZEROS, clients=4, secure_aggregation={"window": NEVER})
    assert not any(setup.attempt(NAMES[:4]).values())
    for changes, words in [
        (["secure_aggregation.threshold=3"], "has a lower secure_aggregation.threshold"),
        (["secure_aggregation.threshold=4", "clients=7"], "for its number of clients"),
        (["secure_aggregation=null", "clients=1"], "has no secure_aggregation"),
    ]:
        setup.server.fl("new", *(f"--set={change}" for change in changes))
        check_refused(setup, words)
    assert "weaker" in setup.pool.attempt(["ann"], setup.server.address)["ann"], (
        "at another address"
    )
    assert take_part(setup, **ALLOWED) is None
    assert take_part(setup) is None


@pytest.mark.lengthy
def test_weaker_privacy_is_refused_and_stronger_is_taken(protected):
    privacy = PRIVACY | {"max_epsilon": 50}
    setup = protected(base=ZEROS, clients=1, differential_privacy=privacy)

    def change(fields):
        given = json.dumps(fields and privacy | {"noise": "client"} | fields)
        setup.server.fl("new", f"--set=differential_privacy={given}")

    assert take_part(setup) is None
    told = setup.pool.results["ann"]["terms"]["differential_privacy"]
    assert told == privacy | {"noise": "client"}
    for fields, words in [
        ({"epsilon": 2.1}, "has less noise"),
        ({"delta": 1e-4}, "has less noise"),
        ({"noise": "aggregate"}, "leaves the noise to the server"),
        ({"max_epsilon": None}, "has a larger privacy budget"),
        (None, "has no differential_privacy"),
        ({"max_epsilon": 51}, "has a larger privacy budget"),
    ]:
        change(fields)
        check_refused(setup, words)
    assert take_part(setup, max_epsilon=51) is None
    change({"epsilon": 1, "l2_clip": 9})
    assert take_part(setup) is None
    change({"epsilon": 2})
    check_refused(setup, "has less noise")


@pytest.mark.lengthy
def test_a_client_keeps_to_its_own_max_epsilon(protected):
    setup = protected(base=ZEROS, clients=1, iterations=9)
    check_refused(setup, "which this client's max_epsilon needs", max_epsilon=4.5)
    setup.server.fl(
        "new", f"--set=differential_privacy={json.dumps(PRIVACY | {'noise': 'aggregate'})}"
    )
    check_refused(setup, "which this client's max_epsilon needs", max_epsilon=4.5)
    setup.server.fl("new", "--set=differential_privacy.noise=client")
    check_refused(setup, "at delta 1e-09", max_epsilon=2, max_delta=1e-9)
    deviation = setup.server.status()["privacy"]["noiseDeviation"]
    for count in range(1, 5):
        assert take_part(setup, max_epsilon=4.5) is None
        spent = setup.pool.results["ann"]["spent"]
        assert delta_of(spent, 0.5, deviation, count) == pytest.approx(1e-5, rel=1e-4)
    check_refused(setup, "its max_epsilon is 4.5", max_epsilon=4.5, **ALLOWED)
    for wrong in (0, -1, 1e-9, "1"):
        assert "InvalidArgumentError" in take_part(setup, max_epsilon=wrong)


def test_a_server_that_lost_its_state_gets_no_second_budget(spawn, certs, tmp_path):
    privacy = PRIVACY | {"max_epsilon": 3}
    plan = write_plan(tmp_path, {"line": np.zeros(2)}, clients=1, differential_privacy=privacy)
    server = Server(spawn, certs, "--plan", plan, "--state", tmp_path / "state")
    assert example(spawn, certs, server.address, "ann").wait(WAIT_LIMIT_S) == 0
    assert server.status()["iteration"] == 2
    server.stop()
    shutil.rmtree(tmp_path / "state")
    server.start()
    client = example(spawn, certs, server.address, "ann")
    assert client.wait(WAIT_LIMIT_S) == 1
    assert "the plan's max_epsilon is 3" in client.logged()

    stateless = Server(spawn, certs)
    assert "needs a server with --state" in stateless.fl("new", "--plan", plan, status=1).stderr


def test_a_record_of_format_1_still_counts(spawn, certs, tmp_path):
    """The stored record has spent the whole of this plan's budget."""
    privacy = PRIVACY | {"max_epsilon": 3}
    plan = write_plan(tmp_path, {"line": np.zeros(2)}, clients=1, differential_privacy=privacy)
    server = Server(spawn, certs, "--plan", plan, "--state", tmp_path / "state")
    record = json.loads((ROOT / "tests/compat/privacy-v1.json").read_text())
    record["federations"][0]["servers"] = [server.address]
    (client_directory(certs, "ann") / "privacy.json").write_text(json.dumps(record))
    client = example(spawn, certs, server.address, "ann")
    assert client.wait(WAIT_LIMIT_S) == 1
    assert "the plan's max_epsilon is 3" in client.logged()
    assert server.status()["iteration"] == 0


@pytest.mark.parametrize(("max_epsilon", "draws"), [(3.8, 3), (99, 4)])
def test_new_noise_in_one_attempt_is_paid_for(spawn, certs, tmp_path, max_epsilon, draws):
    plan = write_plan(tmp_path, ZEROS, differential_privacy=PRIVACY | {"max_epsilon": max_epsilon})
    server = Server(spawn, certs, "--plan", plan, "--state", tmp_path / "state")
    ann, bob = (Member(server, name).admitted() for name in NAMES[:2])

    def offer(member, noise_id):
        more = {"follows_terms": True, "noise_id": noise_id}
        upload = Upload(member, {"update": member.head_of(ZEROS)["update"] | more})
        answer = upload.answer()
        upload.cancel()
        return verdict(answer)

    def check_paid_for(count):
        budget = server.status()["privacy"]
        delta = delta_of(budget["epsilon"], 0.5, budget["noiseDeviation"], count)
        assert delta == pytest.approx(1e-5, rel=1e-4)

    assert [offer(ann, 7), offer(ann, 7), offer(bob, 8)] == ["PROCEED"] * 3
    check_paid_for(1)
    assert [offer(ann, 0) for _ in range(draws)] == ["PROCEED"] * (draws - 1) + ["LATE"]
    assert (verdict(ann.start()), offer(bob, 9)) == ("EARLY", "PROCEED")
    check_paid_for(draws)


def test_protection_that_is_added_to_the_plan_file_is_never_passed_over(spawn, certs, tmp_path):
    noise = PRIVACY | {"noise": "aggregate"}
    flags = "--plan", write_plan(tmp_path, ZEROS), "--state", tmp_path / "state"
    for stored, added, words in [
        ({}, {"secure_aggregation": {}}, "secure_aggregation"),
        ({}, {"differential_privacy": noise}, "differential_privacy"),
        ({"differential_privacy": noise}, {"differential_privacy": PRIVACY}, "noise on the client"),
        ({"differential_privacy": noise}, {"differential_privacy": noise | {"epsilon": 1}}, "more"),
    ]:
        shutil.rmtree(tmp_path / "state", ignore_errors=True)
        write_plan(tmp_path, ZEROS, **stored)
        server = Server(spawn, certs, *flags).await_serving()
        server.stop()
        write_plan(tmp_path, ZEROS, **added)
        refusal = run(MUSTERD, "server", "--insecure", "--listen", ":0", *flags, status=1).stderr
        assert f"asks for {words}" in refusal

    # An admin who has replaced the first instance has chosen its terms.
    write_plan(tmp_path, ZEROS)
    server.start()
    server.fl("new", "--set=differential_privacy=null")
    write_plan(tmp_path, ZEROS, differential_privacy=noise)
    server.restart()
    assert server.await_serving().status()["instance"] == "2"


def test_the_ops_port_shows_no_metric_that_has_no_noise(protected):
    setup = protected(base=ZEROS, clients=1, differential_privacy=PRIVACY | {"noise": "aggregate"})
    assert setup.attempt(["ann"], metrics={"loss": 0.25}) == {"ann": None}
    assert setup.report(1)["loss"] == 0.25
    assert "muster_federation_last_loss" not in setup.server.metrics()


def test_nothing_is_sent_without_a_sound_record(protected, tmp_path):
    setup = protected(base=ZEROS, clients=1, differential_privacy=PRIVACY)
    record = tmp_path / "new/record.json"
    assert take_part(setup, privacy_record=record) is None
    sound = json.loads(record.read_text())
    entry = sound["federations"][0]
    other = entry | {"servers": [], "federation": "1"}
    count = 2**20 // len(json.dumps(other, separators=",:")) - 100
    for text, words in [
        ("", "line 1"),
        (json.dumps(sound | {"format": 2}), "from a later release"),
        (json.dumps(sound | {"federations": [entry | {"spent_mu_squared": -1}]}), "damaged"),
        (json.dumps(sound | {"federations": [other] * count}, separators=",:"), "1048576 bytes"),
    ]:
        record.write_text(text)
        error = take_part(setup, privacy_record=record)
        assert words in error.partition("privacy_record")[2], error
        assert (record.read_text(), setup.proxy.made("post update")) == (text, {})
    record.write_bytes(b"\xef\xbb\xbf" + json.dumps(sound, indent=1).replace("\n", "\r\n").encode())
    assert take_part(setup, privacy_record=record) is None
    assert setup.pool.results["ann"]["spent"] > 2.5


@pytest.mark.slow
def test_a_record_that_stays_locked_ends_the_call(protected, tmp_path):
    setup = protected(base=ZEROS, clients=1, differential_privacy=PRIVACY)
    with (tmp_path / "record.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert "another client has held" in take_part(setup, privacy_record=tmp_path / "record")


def test_the_record_of_a_read_only_certificate_is_in_the_state_directory(
    spawn, certs, tmp_path, small_disk
):
    shutil.copytree(client_directory(certs, "ann"), small_disk / "ann")
    run("mount", "-o", "remount,ro", small_disk)
    plan = write_plan(tmp_path, {"line": np.zeros(2)}, clients=1, differential_privacy=PRIVACY)
    server = Server(spawn, certs, "--plan", plan)
    variables = environment(tls_dir=small_disk / "ann") | {"XDG_STATE_HOME": str(tmp_path / "x")}
    run(EXAMPLE, server.address, 1, env=variables)
    assert len([*tmp_path.glob("x/muster/privacy-*.json")]) == 1
    server.fl("new", "--set=differential_privacy=null")
    assert "weaker" in run(EXAMPLE, server.address, 1, env=variables, status=1).stderr
