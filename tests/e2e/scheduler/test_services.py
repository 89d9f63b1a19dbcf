"""Keys, barriers, routes, the log and events, from C and from the command line."""

import json
import signal

import pytest
from harness import (
    EVENTS,
    MISMATCH,
    MUSTER,
    PEER_ABORTED,
    PEER_LOST,
    SCRIPTED_RANK,
    TIMEOUT,
    WAIT_LIMIT_S,
    check_failure,
    run,
    schema,
    succeed,
    until,
)
from harness.proxy import Proxy
from harness.pythons import built_python, script, without_thread_sanitizer


def muster(cluster, *words, **options):
    return run(MUSTER, *words, *cluster.flags("admin"), **options)


def test_keys_and_values(cluster):
    a, b = cluster.world(2)
    check_failure(a.ask("do get k"), "NOT_FOUND", 0, 'get key "k": job "job" has no key "k"')
    check_failure(a.ask("do get k timeout=50"), "DEADLINE_EXCEEDED", TIMEOUT, "did not appear in")
    a.tell("do await k l timeout=100000")
    succeed([b], "do set k one", "do append k ,two", "do append l new")
    assert a.answer()["status"] == "OK"
    assert a.ask("do get k")["text"] == "one,two"

    def swap(command):
        result = succeed([a], f"do swap {command}")[0]
        return result["value"], result["text"]

    assert swap("m first expect=x") == (0, "")
    assert swap("m first") == (1, "first")
    assert swap("m second") == (0, "first")
    assert swap("m second expect=first") == (1, "second")
    assert [a.ask("do delete m")["value"] for _ in range(2)] == [1, 0]

    assert max(result["value"] for result in succeed([a, b], "do add n times=50")) == 100
    assert a.ask("do add n amount=-142")["value"] == -42
    check_failure(a.ask("do add k"), "FAILED_PRECONDITION", 0, "not a whole number")
    check_failure(a.ask(f"do add n amount={1 - 2**63}"), "OUT_OF_RANGE", 0, "overflows")
    assert cluster.value("n") == b"-42"

    succeed([a], "do set big bytes=524288", "do fill keys=2100")
    assert b.ask("do get big")["text"] == "524288 bytes"
    check_failure(a.ask("do set big bytes=524289"), "INVALID_ARGUMENT", 0, "the limit is 524288")
    check_failure(a.ask("do append big x"), "INVALID_ARGUMENT", 0, "would be 524289 bytes")
    check_failure(a.ask("do set \x1b[2J x"), "INVALID_ARGUMENT", 0, "control characters")
    listed = b.ask("do list key/")
    assert (listed["value"], listed["text"]) == (2100, "key/00000 key/02099")
    assert len(muster(cluster, "kv", "list", "job").stdout.splitlines()) == 2104


def test_the_kv_command(cluster, spawn, tmp_path):
    def kv(verb, *words, **options):
        return run(MUSTER, "kv", verb, *cluster.flags("admin"), "job", *words, **options)

    cluster.control_nodes("job", "a")
    waiting = spawn(MUSTER, "kv", "wait", "job", "late", *cluster.flags("admin"))
    kv("set", "late", "here\n")
    assert waiting.line() == "here"
    assert "did not appear in 50 ms" in kv("wait", "no", "--timeout", "50ms", status=1).stderr
    assert "has no key" in kv("get", "no", status=1).stderr

    (tmp_path / "bytes").write_bytes(bytes(range(256)))
    kv("set", "binary", "--file", tmp_path / "bytes")
    kv("append", "binary", "--file", "-", input="\0end")
    assert cluster.value("binary") == bytes(range(256)) + b"\0end"
    (tmp_path / "number").write_bytes(b"\xef\xbb\xbf 40\r\n")
    kv("set", "n", "--file", tmp_path / "number")
    assert kv("add", "n", "--", "-2").stdout == "38\n"
    assert 'the value is "38"' in kv("compare-and-set", "n", "1", status=1).stderr
    kv("compare-and-set", "n", "1", "--expect", "38")
    kv("delete", "late")

    muster(cluster, "abort", "job")
    assert (kv("get", "n").stdout, kv("list").stdout) == ("1", "binary\nn\n")
    assert "aborted the job" in kv("set", "n", "2", status=1).stderr
    cluster.control_nodes("job", "a")
    assert kv("list").stdout == ""


def test_a_barrier_names_who_is_late_and_fails_on_a_loss(cluster):
    ranks = cluster.world(3, on_failure="shrink")
    ranks[0].tell("do meet gate")
    until(lambda: cluster.job()["waitingFor"] == ["n1", "n2"])
    result = ranks[1].ask("do meet gate timeout=100")
    words = '2 of 3 nodes have reached barrier "gate"; late: rank 2 (node n2)'
    check_failure(result, "DEADLINE_EXCEEDED", TIMEOUT, words, blamed=2)
    check_failure(
        ranks[1].ask("do meet gate size=2"), "INVALID_ARGUMENT", MISMATCH, "all 3 workers"
    )
    succeed(ranks[1:], "do meet pair size=2", "do meet gate")
    assert ranks[0].answer()["status"] == "OK"

    succeed(ranks, "do meet gate")
    ranks[0].tell("do meet gate")
    until(lambda: cluster.job()["waitingFor"])
    ranks[2].kill()
    check_failure(ranks[0].answer(), "ABORTED", PEER_LOST, "node n2", blamed=2)
    succeed(ranks[:2], "do meet gate")


def test_a_route_is_its_nodes_own_and_goes_with_it(cluster):
    a, b = cluster.world(2, on_failure="wait")
    check_failure(a.ask("do find actor"), "NOT_FOUND", 0, 'no route "actor"')
    check_failure(a.ask("do find actor timeout=50"), "DEADLINE_EXCEEDED", TIMEOUT)
    a.tell("do find actor timeout=100000")
    succeed([b], "do offer actor tcp://there:1", "do offer other x", "do withdraw other")
    assert a.answer()["text"] == "tcp://there:1 n1 1"
    for rank in (a, b):
        check_failure(rank.ask("do offer actor x"), "ALREADY_EXISTS", 0, "rank 1 (node n1)")
    check_failure(a.ask("do withdraw actor"), "PERMISSION_DENIED", 0, "belongs to rank 1")
    listed = muster(cluster, "routes", "job").stdout.splitlines()[1:]
    assert [line.split() for line in listed] == [["actor", "tcp://there:1", "1", "n1"]]
    b.kill()
    cluster.await_state("DEGRADED")
    succeed([a], "do offer actor mine")


def test_logs_and_events_are_shown_as_text_and_followed_over_a_restart(durable, spawn):
    ranks = durable.world(2, locality="rack-4")
    logs = spawn(MUSTER, "logs", "job", "--follow", *durable.flags("admin"))
    assert ranks[1].ask("do log loss\x1b[2Jé")["text"] == "rack-4"
    assert logs.line().endswith("Z rank 1 (node n1): loss\\x1b[2Jé")
    durable.restart()
    succeed(ranks[:1], "do log again", "do send from=7")
    assert logs.line().endswith("rank 0 (node n0): again")

    assert "failed" in muster(durable, "evict", "job", "n0", "--reason", "bad\ndisk").stdout
    words = "rank 0 (node n0) was lost: an operator evicted it: bad\\x0adisk"
    check_failure(ranks[1].ask("barrier"), "ABORTED", PEER_LOST, words)
    ranks[0].await_event("JOB_FAILED")
    assert logs.wait(WAIT_LIMIT_S) == 0
    shown = [line.split(" ", 1)[1] for line in muster(durable, "events", "job").stdout.splitlines()]
    assert shown == [
        "#1 epoch 1 job ready: the job is ready, with 2 workers",
        "#2 epoch 1 user: rank 0 (node n0) sent event 7: hi",
        f"#3 epoch 1 node lost: {words}",
        f"#4 epoch 1 job failed: {words}",
    ]
    last = muster(durable, "events", "job", "--json", "--after", 3).stdout
    assert json.loads(last)["type"] == "EVENT_TYPE_JOB_FAILED"


def test_an_operator_aborts_a_job(cluster):
    ranks = cluster.world(2, on_failure="wait")
    ranks[0].tell("barrier")
    ranks[1].tell("do get key timeout=100000")
    for reason in ("wrong data", "too late"):
        assert "wrong data" in muster(cluster, "abort", "job", "--reason", reason).stdout
    for rank in ranks:
        check_failure(rank.answer(), "ABORTED", PEER_ABORTED, "an operator aborted the job: wrong")


def test_no_event_is_missed_or_repeated_across_reconnects_and_restarts(durable):
    with Proxy(durable.address) as proxy:
        sender = durable.scripted_rank(node_id="a", workers=2)
        reader = durable.scripted_rank(node_id="b", workers=2, scheduler=proxy.address)
        succeed([sender, reader], "join")
        sender.tell("do send times=400")
        assert reader.ask("do event poll=100000")["value"] == EVENTS["JOB_READY"]
        for code in range(400):
            if code % 50 == 10:
                proxy.cut()
            if code == 100:
                durable.restart()
            text = reader.ask("do event poll=100000")["text"]
            assert text.startswith(f"{code + 2}|0|0|a|{code}|hi|")
        assert sender.answer()["status"] == "OK"
        check_failure(reader.ask("do event"), "DEADLINE_EXCEEDED", TIMEOUT)


ADDERS = """
    import muster
    from concurrent.futures import ThreadPoolExecutor
    with muster.join(workers=1) as node, ThreadPoolExecutor(400) as pool:
        print("joined")
        input()
        sums = [pool.submit(node.kv.add, "n", 1) for _ in range(400)]
        print("started")
        print(sorted(one.result() for one in sums) == [*range(1, 401)], node.kv.add("n", 0))
"""


@without_thread_sanitizer
def test_the_changes_of_many_threads_take_effect_once_when_their_answers_are_lost(cluster):
    with Proxy(cluster.address) as proxy:
        adders = cluster.node(*built_python(), *script(ADDERS), scheduler=proxy.address)
        assert adders.line() == "joined"
        proxy.drops_answers = True
        adders.tell("go")
        assert adders.line() == "started"
        until(lambda: int(cluster.value("n") or 0) >= 128)
        proxy.cut()
        assert adders.line() == "True 400"


def read_events_to(reader, last):
    """Returns how many were missed, having checked that the rest came in order."""
    sequence = missed = 0
    while sequence < last:
        result = reader.ask("do event timeout=100000")
        number, gone = map(int, result["text"].split("|")[:2])
        assert (result["value"] == EVENTS["MISSED"]) == (gone > 0)
        assert gone > 0 or number == sequence + 1
        sequence += gone or 1
        missed += gone
    return missed


@pytest.mark.lengthy
def test_a_reader_that_is_too_far_behind_is_told(durable):
    with Proxy(durable.address) as proxy:
        near = durable.scripted_rank(node_id="a", workers=2)
        far = durable.scripted_rank(node_id="b", workers=2, scheduler=proxy.address)
        succeed([near, far], "join")
        proxy.pause()
        durable.restart()
        succeed([near], "do send times=1100", "do meet gate size=1")
        assert read_events_to(near, 1101) in range(70, 78)
        proxy.resume()
        assert read_events_to(far, 1101) > 0
    assert "(77 earlier events are no longer kept)" in muster(durable, "events", "job").stderr


def test_a_callback_gets_every_event_and_may_call_the_library(cluster):
    ranks = cluster.world(2, on_failure="shrink")
    succeed(ranks[:1], "do listen")
    check_failure(ranks[0].ask("do event"), "FAILED_PRECONDITION", 0, "a callback takes")
    ranks[1].send_signal(signal.SIGKILL)
    names = ["JOB_READY", "NODE_LOST", "GROUP_FAILED", "JOB_READY"]
    expected = "".join(f"{EVENTS[name]}," for name in names).encode()
    until(lambda: cluster.value("heard") == expected)
    succeed(ranks[:1], "finish", "free node")
    assert ranks[0].logged().splitlines()[-1] == f"event {EVENTS['JOB_FINISHED']}"


def test_a_program_without_a_scheduler():
    commands = ["join", "form", "do meet gate", "do send", "do event", "do sync", "do commit"]
    result = run(SCRIPTED_RANK, *commands, "form", "do progress", "do set key value", status=1)
    *_, progress, refusal = map(json.loads, result.stdout.splitlines())
    assert progress["text"] == "step=1 source=0 copy=0 steps=1"
    check_failure(refusal, "FAILED_PRECONDITION", 0, "that needs a scheduler")


def test_colleagues_are_those_that_hold_a_rank_and_have_not_finished(cluster, certs):
    def listed():
        return succeed([a], "do colleagues")[0]["text"].split()

    job = {"workers": 3, "servers": 1, "on_failure": "wait"}
    server = cluster.scripted_rank(node_id="s", role="server", tls_dir=certs / "server", **job)
    a, b, c = workers = [cluster.scripted_rank(node_id=name, **job) for name in "abc"]
    succeed([server, *workers], "join", "form")
    cluster.control_nodes("job", ["spare"], workers=3)
    assert listed() == ["a=0", "b=1", "c=2", "s=s0"]
    muster(cluster, "scale", "job", "--remove", "b")
    assert listed() == ["a=0", "b=1!", "c=2", "s=s0"]
    muster(cluster, "scale", "job", "--cancel")
    c.tell("finish")
    until(lambda: cluster.node_states()["c"] == "FINISHED")
    assert listed() == ["a=0", "b=1", "s=s0"]
    check_failure(b.ask("do colleagues visit=0"), "INVALID_ARGUMENT", 0, "visit is NULL")
    muster(cluster, "abort", "job")


def test_colleagues_come_in_more_than_one_page(cluster, certs):
    node = cluster.scripted_rank(node_id="a", workers=257)
    request = {"job": "job", "workers": 257, "node_timeout_ms": 3600000}
    with schema.channel(cluster.address, certs / "node") as channel:
        for index in range(256):
            schema.call(channel, "muster.v1.Scheduler/Register", request | {"node_id": f"n{index}"})
    (result,) = succeed([node], "join", "do colleagues")
    assert (result["value"], result["text"].split()[-1]) == (257, "a=256")
    muster(cluster, "abort", "job")
