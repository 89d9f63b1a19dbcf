import json
from pathlib import Path

import pytest
from harness import (
    INTERRUPTED,
    LINK_FAILED,
    MISMATCH,
    MUSTER,
    PEER_ABORTED,
    PEER_FINISHED,
    SCRIPTED_RANK,
    TIMEOUT,
    answers,
    check_failure,
    run,
    succeed,
    until,
)
from harness.proxy import Proxy

TRANSPORTS = ["auto", "tls", "plaintext"]
ALGORITHMS = [
    "recursive_doubling",
    "halving_doubling",
    "ring",
    "dissemination",
    "binomial",
    "chain",
]


def sweep(size, transport, *commands):
    launcher = [MUSTER, "run", "-n", size, "--transport", transport, "--node-timeout", "5m"]
    output = run(*launcher, SCRIPTED_RANK, "join", *commands, "finish", timeout=900).stdout
    results = [json.loads(line) for line in output.splitlines()]
    assert len(results) == size * (len(commands) + 2)
    assert all(result["value"] > 0 for result in results if result["verb"] == "sweep")


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize("size", range(1, 10))
def test_collectives_are_exact(size, transport):
    sweep(size, transport, "form", "sweep")


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize("size", [2, 6])
@pytest.mark.lengthy
def test_every_algorithm_can_be_forced(size, transport):
    pairs = [(f"form algorithm={name}", "sweep most=70001") for name in ALGORITHMS]
    sweep(size, transport, *(command for pair in pairs for command in pair))


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_inputs_of_many_segments(transport):
    names = ("allreduce", "allgather", "broadcast", "reduce", "reduce_scatterv", "alltoallv")
    sweep(3, transport, "form", *(f"{name} count=3000017" for name in names))


@pytest.mark.parametrize("hosts", ["aabb", "abaca", "abbbcc"])
def test_several_ranks_on_several_hosts(cluster, hosts):
    settings = {"workers": len(hosts), "order": "id"}
    ranks = [
        cluster.scripted_rank(node_id=i, locality=host, **settings) for i, host in enumerate(hosts)
    ]
    succeed(ranks, "join", "form", "sweep", "allreduce count=3000017")


@pytest.mark.slow
def test_128_ranks_allreduce():
    sweep(128, "auto", "form", *(f"allreduce count={count}" for count in (1, 100003, 1000003)))


@pytest.mark.slow
def test_more_members_than_one_page():
    sweep(260, "auto", "form", "allreduce count=1000", "allgather count=3", "barrier")


@pytest.mark.slow
@pytest.mark.parametrize("transport", TRANSPORTS)
def test_more_than_four_gibibytes(transport):
    sweep(2, transport, "form", "broadcast count=540000000 dtype=8")


def shared_links(scripted_rank):
    return Path(f"/proc/{scripted_rank.pid}/maps").read_text().count("memfd:muster-link")


def test_memory_is_shared_within_a_locality_and_nowhere_else(cluster):
    ranks = [
        cluster.scripted_rank(node_id=i, workers=3, locality=host) for i, host in enumerate("aab")
    ]
    succeed(ranks, "join", "form", "sweep")
    assert [shared_links(rank) for rank in ranks] == [1, 1, 0]


@pytest.mark.parametrize("transport", ["plaintext", "tls"])
def test_only_plaintext_shows_on_the_wire(cluster, transport):
    text = "a-pattern-that-no-cipher-would-write"
    with Proxy() as proxy:
        settings = {"workers": 2, "transport": transport}
        behind = {"listen": proxy.target, "advertise": proxy.address}
        ranks = [
            cluster.scripted_rank(node_id=0, **settings),
            cluster.scripted_rank(node_id=1, **settings | behind),
        ]
        results = succeed(ranks, "join", "form", f"say {text}")
        captured = b"".join(proxy.streams)
    assert [result["value"] for result in results] == [1, 1]
    assert len(captured) > 300_000
    assert (text.encode() in captured) == (transport == "plaintext")


def test_keyed_groups_are_separate(cluster):
    ranks = cluster.world(4)
    for index, rank in enumerate(ranks):
        rank.tell(f"form key=column{index % 2} size=2")
    assert [rank.answer()["rank"] for rank in ranks] == [0, 0, 1, 1]
    succeed(ranks[0::2], "allreduce count=5")
    succeed(ranks[1::2], "allgather count=9")
    succeed(ranks, "form", "barrier", "finish")


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_what_was_sent_arrives_after_the_sender_has_gone(cluster, transport):
    root, other = cluster.world(2, transport=transport, finish_timeout=0)
    succeed([root], "broadcast count=1000", "free comm", "finish", "free node")
    succeed([other], "broadcast count=1000")
    check_failure(other.ask("barrier"), "ABORTED", PEER_FINISHED, "rank 0 (node n0)", blamed=0)
    succeed([other], "finish")
    assert cluster.job()["state"] == "JOB_STATE_FINISHED"


@pytest.mark.parametrize("is_linked", [False, True])
@pytest.mark.parametrize("leaver", [0, 1])
@pytest.mark.parametrize("how", ["finish", "free comm"])
def test_a_call_that_needs_a_departed_member_names_it(cluster, how, leaver, is_linked):
    ranks = cluster.world(2, finish_timeout=0)
    if is_linked:
        succeed(ranks, "barrier")
    succeed([ranks[leaver]], how)
    result = ranks[1 - leaver].ask("allreduce count=1000000")
    check_failure(result, "ABORTED", PEER_FINISHED, f"(node n{leaver})", blamed=leaver)


@pytest.mark.parametrize(
    ("usual", "odd", "words"),
    [
        ("allreduce count=200", "allreduce count=100", ["count", "100", "200"]),
        ("allreduce count=200", "allreduce count=0", ["count", "passed 0", "200"]),
        ("allreduce count=2", "allreduce count=4194304", ["count", "passed 2", "4194304"]),
        ("allreduce", "allreduce dtype=11", ["dtype", "i32", "f32"]),
        ("allreduce", "allreduce op=4", ["reduction", "sum", "max"]),
        ("allreduce", "barrier", ["operation", "allreduce", "barrier"]),
    ],
)
def test_calls_that_disagree_fail_on_every_rank(cluster, usual, odd, words):
    ranks = cluster.world(4)
    succeed(ranks, "barrier")
    for index, rank in enumerate(ranks):
        rank.tell(odd if index == 2 else usual)
    for rank in ranks:
        check_failure(rank.answer(), "INVALID_ARGUMENT", MISMATCH, "call #2", "rank 2", *words)
        check_failure(rank.ask("barrier"), "INVALID_ARGUMENT", MISMATCH, *words)
    succeed(ranks, "form", "allreduce count=7", "finish")


def test_ranks_that_never_exchange_a_byte_still_disagree(cluster):
    ranks = cluster.world(2)
    for index, rank in enumerate(ranks):
        rank.tell(f"broadcast root={1 - index}")
    for rank in ranks:
        words = "root in call #1: rank 0 passed 1, rank 1 passed 0"
        check_failure(rank.answer(), "INVALID_ARGUMENT", MISMATCH, words)


def test_bad_arguments_are_refused_and_spoil_nothing(cluster):
    ranks = cluster.world(2)
    for command, words in [
        ("allreduce dtype=99", "dtype is 99"),
        ("allreduce op=0", "op is 0"),
        ("allreduce dtype=11 op=7", "bxor is for integers, not f32"),
        ("broadcast root=2", "root is 2, but the ranks are 0 to 1"),
        ("misuse null", "NULL"),
        ("misuse overlap", "overlap"),
        ("misuse huge", "no buffer can hold"),
        ("misuse comm", "the communicator is NULL"),
    ]:
        for result in answers(ranks, command):
            check_failure(result, "INVALID_ARGUMENT", 0, words)
    succeed(ranks, "allreduce count=3")
    check_failure(ranks[0].ask("form algorithm=magic"), "INVALID_ARGUMENT", 0, "magic", "ring")


def test_a_refused_call_does_not_shift_the_pairing(cluster):
    ranks = cluster.world(2)
    assert ranks[0].ask("misuse null")["status"] == "INVALID_ARGUMENT"
    for result in answers(ranks, "allreduce count=2"):
        check_failure(result, "INVALID_ARGUMENT", MISMATCH, "disagree")


@pytest.mark.lengthy
def test_status_and_the_timeout_name_the_rank_that_skips_a_call(cluster):
    ranks = cluster.world(2)
    succeed(ranks, "barrier")
    ranks[0].tell("allreduce count=5")
    until(lambda: cluster.job()["waitingFor"] == ["n1"])
    table = run(MUSTER, "status", "job", *cluster.flags("admin")).stdout
    assert 'allreduce #2 in "world"' in table
    assert "waiting for rank 1" in table
    succeed([ranks[1]], "allreduce count=5")
    assert ranks[0].answer()["status"] == "OK"
    until(lambda: cluster.job()["waitingFor"] == [])

    succeed(ranks, "form timeout=300")
    result = ranks[0].ask("barrier")
    check_failure(result, "DEADLINE_EXCEEDED", TIMEOUT, "waiting for rank 1 (node n1)", blamed=1)


@pytest.mark.lengthy
def test_a_timeout_names_the_absent_rank_and_not_a_neighbour(cluster):
    ranks = cluster.world(8)
    succeed(ranks, "barrier", "form timeout=4000", "allreduce")
    for result in answers(ranks[:5] + ranks[6:], "allreduce"):
        check_failure(result, "DEADLINE_EXCEEDED", TIMEOUT, "rank 5 (node n5)", blamed=5)


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_a_send_to_a_finished_member_names_it(cluster, transport):
    ranks = cluster.world(2, transport=transport, finish_timeout=0)
    succeed(ranks, "barrier")
    succeed([ranks[1]], "finish")
    check_failure(ranks[0].ask("broadcast count=20000000"), "ABORTED", PEER_FINISHED, blamed=1)


@pytest.mark.parametrize("transport", ["tls", "plaintext"])
def test_finishing_keeps_the_socket_until_a_late_receiver_reads(cluster, transport):
    root, other = cluster.world(2, transport=transport, finish_timeout=0)
    succeed([root], "broadcast count=100000", "free comm")
    root.tell("finish")
    until(lambda: cluster.job()["nodes"][0]["state"] == "NODE_STATE_FINISHED")
    # Its port, its connection to the scheduler, and the link.
    assert run("ss", "-Htanp").stdout.count(f"pid={root.pid},") == 3
    succeed([other], "broadcast count=100000")
    assert root.answer()["status"] == "OK"


def test_a_key_is_free_as_soon_as_its_members_have_freed_it(cluster):
    ranks = cluster.world(2)
    for turn in range(200):
        succeed([ranks[turn % 2]], "form key=shared size=1", "free comm")


def test_an_interrupted_call_tells_the_others(cluster):
    ranks = cluster.world(3)
    ranks[0].tell("barrier")
    ranks[1].tell("barrier")
    ranks[1].send_signal(10)
    check_failure(ranks[1].answer(), "CANCELLED", INTERRUPTED)
    check_failure(ranks[0].answer(), "ABORTED", PEER_ABORTED, "interrupted", blamed=1)


def test_a_control_only_member_is_named(cluster):
    rank = cluster.scripted_rank(node_id="a", workers=2, order="id")
    rank.tell("join")
    until(lambda: "nodes" in cluster.job())
    lease = cluster.call("Scheduler/Register", {"job": "job", "nodeId": "b"})["lease"]
    assert rank.answer()["status"] == "OK"
    rank.tell("form")
    cluster.call("Scheduler/CompleteGroup", {"lease": lease})
    assert rank.answer()["value"] == 2
    result = rank.ask("barrier")
    check_failure(result, "FAILED_PRECONDITION", LINK_FAILED, "(node b) is control-only", blamed=1)


def test_blocks_that_are_too_large_for_the_cache_arrive_whole(cluster):
    operations = ("allgather", "alltoall", "broadcast", "gather", "scatter")
    succeed(cluster.world(3), *(f"{operation} count=1100001" for operation in operations))
