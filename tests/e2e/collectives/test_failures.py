import os
import random
import signal
import socket

import pytest
from harness import (
    EVICTED,
    FORKED,
    LINK_FAILED,
    PEER_ABORTED,
    PEER_LOST,
    SCHEDULER_LOST,
    Cluster,
    answers,
    check_failure,
    is_running,
    succeed,
    until,
)
from harness.proxy import Proxy

FOR_EVER = "allreduce count=300000 times=1000000000"

# Not the end of the grace, nor a timeout: the loss was proved, which takes a few round trips.
PROVED = "was lost: it exited or was killed"


@pytest.mark.parametrize("transport", ["auto", "tls", "plaintext"])
@pytest.mark.parametrize("victim", [0, 2])
def test_all_name_a_killed_rank_though_its_child_lives(cluster, transport, victim):
    ranks = cluster.world(4, transport=transport)
    succeed(ranks, "allreduce count=300000")
    child = ranks[victim].ask("fork")["value"]
    try:
        for rank in ranks:
            rank.tell(FOR_EVER)
        ranks.pop(victim).kill()
        for rank in ranks:
            words = f"rank {victim} (node n{victim}) {PROVED}"
            check_failure(rank.answer(), "ABORTED", PEER_LOST, words, blamed=victim)
            check_failure(rank.ask("finish"), "ABORTED", PEER_LOST, words)
        assert is_running(child)
    finally:
        os.kill(child, signal.SIGKILL)
    job = cluster.job()
    assert (job["state"], job["firstCause"]["rank"]) == ("JOB_STATE_FAILED", victim)
    assert job["nodes"][victim]["state"] == "NODE_STATE_LOST"


@pytest.mark.parametrize("victim", [0, 1])
def test_a_rank_that_dies_before_its_link_opened(cluster, victim):
    ranks = cluster.world(2)
    ranks[victim].kill()
    ranks[victim].wait()
    check_failure(ranks[1 - victim].ask("barrier"), "ABORTED", PEER_LOST, PROVED, blamed=victim)


def test_a_group_counts_the_lost_rank_as_it_knows_it(cluster):
    ranks = cluster.world(3)
    succeed(ranks[1:], "form key=pair size=2")
    ranks[2].kill()
    check_failure(ranks[1].ask("barrier"), "ABORTED", PEER_LOST, "node n2", "rank 1 of", blamed=1)


def test_freeing_without_finishing_is_a_loss(cluster):
    ranks = cluster.world(2)
    succeed([ranks[1]], "free node")
    check_failure(ranks[1].ask("barrier"), "FAILED_PRECONDITION", 0, "its node was freed")
    check_failure(ranks[0].ask("finish"), "ABORTED", PEER_LOST, blamed=1)


@pytest.mark.lengthy
def test_a_frozen_rank_is_named_and_learns_of_it_when_thawed(cluster):
    ranks = cluster.world(3, node_timeout="3s")
    succeed(ranks, "barrier")
    for rank in ranks:
        rank.tell(FOR_EVER)
    ranks[1].send_signal(signal.SIGSTOP)
    for rank in (ranks[0], ranks[2]):
        check_failure(rank.answer(), "ABORTED", PEER_LOST, "no heartbeat for", blamed=1)
    ranks[1].send_signal(signal.SIGCONT)
    check_failure(ranks[1].answer(), "ABORTED", EVICTED, "this node was evicted")


@pytest.mark.parametrize("ms", [2500, pytest.param(10000, marks=pytest.mark.slow)])
@pytest.mark.lengthy
def test_neither_a_busy_rank_nor_a_frozen_scheduler_evicts_anyone(cluster, ms):
    ranks = cluster.world(2, node_timeout="2s")
    succeed(ranks, f"compute ms={ms}")
    cluster.process.send_signal(signal.SIGSTOP)
    succeed(ranks, "allreduce count=1000", f"compute ms={ms}")
    cluster.process.send_signal(signal.SIGCONT)
    succeed(ranks, "form", "barrier", "finish")


def test_one_rank_aborts_with_a_message(cluster):
    ranks = cluster.world(3)
    ranks[0].tell("barrier")
    ranks[2].tell("form")
    succeed([ranks[1]], "abort loss-is-\x1b[31mNaN")
    words = "rank 1 (node n1) aborted the job: loss-is-\\x1b[31mNaN"
    check_failure(ranks[2].answer(), "ABORTED", PEER_ABORTED, words, blamed=1)
    assert ranks[0].answer()["status"] == "ABORTED"
    assert cluster.job()["firstCause"]["message"] == words
    assert "\x1b" not in cluster.process.logged()


@pytest.mark.lengthy
def test_a_link_that_is_reset_fails_the_communicator_and_not_the_job(cluster):
    with Proxy() as proxy:
        settings = {"workers": 3, "transport": "tls"}
        ranks = [cluster.scripted_rank(node_id=i, **settings) for i in range(2)]
        ranks.append(
            cluster.scripted_rank(
                node_id=2, listen=proxy.target, advertise=proxy.address, **settings
            )
        )
        succeed(ranks, "join", "form", "barrier")
        proxy.cut()
        results = answers(ranks, "barrier times=2")
        for result in results:
            check_failure(result, "ABORTED", LINK_FAILED, "the link from", "rank 2 (node 2)")
        assert len({result["message"].partition(": ")[2] for result in results}) == 1
        succeed(ranks, "form", "allreduce count=1000", "finish")


@pytest.mark.lengthy
def test_an_unreachable_advertised_address_is_named(cluster):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        ranks = [
            cluster.scripted_rank(node_id=0, workers=2),
            cluster.scripted_rank(node_id=1, workers=2, advertise=address),
        ]
        succeed(ranks, "join", "form")
        for result in answers(ranks, "barrier"):
            check_failure(result, "ABORTED", LINK_FAILED, address, "refused", blamed=1)


def test_nodes_reconnect_to_the_scheduler(cluster):
    with Proxy(cluster.address) as proxy:
        ranks = cluster.world(2, scheduler=proxy.address)
        for _ in range(3):
            proxy.cut()
            succeed(ranks, "form", "barrier")
        ranks[1].kill()
        check_failure(ranks[0].ask("barrier"), "ABORTED", PEER_LOST, blamed=1)


def test_communicators_outlive_a_scheduler_that_forgot_them(cluster, spawn, certs):
    ranks = cluster.world(2)
    cluster.process.kill()
    cluster.process.wait()
    succeed(ranks, "allreduce count=100000")
    Cluster(spawn, certs, listen=cluster.address)
    succeed(ranks, "allreduce count=100000")
    for result in answers(ranks, "finish"):
        assert result["status"] == "NOT_FOUND"


@pytest.mark.lengthy
def test_a_scheduler_that_stays_away_ends_the_communicators(cluster):
    ranks = cluster.world(2, scheduler_timeout="3s")
    cluster.process.kill()
    result = ranks[0].ask("barrier")
    check_failure(result, "UNAVAILABLE", SCHEDULER_LOST, "has not answered for", cluster.address)


def test_inherited_handles_fail_and_leave_the_parent_alone(cluster):
    ranks = cluster.world(2)
    succeed(ranks, "barrier")
    assert ranks[0].ask("inherit")["value"] == FORKED
    succeed(ranks, "allreduce count=100000", "finish")


def test_junk_and_idle_connections_harm_nobody(cluster):
    ranks = cluster.world(2)
    noise = random.Random(1)
    sockets = []
    for address in [cluster.address, *(node["address"] for node in cluster.job()["nodes"])]:
        host, port = address.split(":")
        for index in range(300):
            sockets.append(socket.create_connection((host, int(port))))
            if index % 8 == 0:
                sockets[-1].send(b"\x16"[: index % 16] + noise.randbytes(200))
    succeed(ranks, "sweep most=1000", "form", "barrier", "finish")
    for connection in sockets:
        connection.close()
    until(lambda: "are not logged" in cluster.process.logged())
    assert len(cluster.process.logged().splitlines()) < 60
