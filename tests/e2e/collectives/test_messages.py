"""Tagged messages between two ranks."""

import pytest
from harness import (
    FULL,
    MISMATCH,
    MUSTER,
    PEER_FINISHED,
    PEER_LOST,
    SCRIPTED_RANK,
    TIMEOUT,
    check_failure,
    run,
    succeed,
    until,
)

every_transport = pytest.mark.parametrize("transport", ["auto", "tls", "plaintext"])


@every_transport
def test_many_messages_and_a_collective_advance_together(cluster, transport):
    ranks = cluster.world(4, transport=transport)
    succeed(ranks, "try letters", "try letters", "try shift count=3000000", "try shift by=0")
    succeed(ranks, "try shift by=3 count=0", "finish")


def test_a_lone_rank_writes_to_itself(spawn):
    succeed([spawn(SCRIPTED_RANK)], "join", "form", "try letters", "try shift by=0", "finish")


@every_transport
def test_tags_overtake_and_equal_tags_keep_their_order(cluster, transport):
    receiver, sender = cluster.world(2, transport=transport, finish_timeout=0)
    letters = ["tag=1 mark=1", "tag=1 mark=2", "tag=2 mark=3", "tag=1 mark=4"]
    succeed([sender], *(f"try send to=0 count=100 {letter}" for letter in letters))
    succeed([sender], "finish", "free comm", "free node")
    succeed([receiver], *(f"try receive from=1 count=100 {letters[i]}" for i in (2, 0, 1, 3)))
    check_failure(receiver.ask("try receive from=1"), "ABORTED", PEER_FINISHED, blamed=1)


@pytest.mark.parametrize(
    ("receive", "words"), [("count=9", "count"), ("count=10 dtype=11", "dtype")]
)
def test_a_receive_that_differs_fails_both(cluster, receive, words):
    sender, receiver = cluster.world(2)
    succeed([sender], "try send to=1 count=10 tag=4")
    expected = [f"{words} of a message with tag 4", "rank 0 sent 10 of i32"]
    result = receiver.ask(f"try receive from=0 tag=4 {receive}")
    check_failure(result, "INVALID_ARGUMENT", MISMATCH, *expected)
    receiver.tell("finish")
    check_failure(sender.ask("finish"), "INVALID_ARGUMENT", MISMATCH, *expected)


def test_setting_aside_has_a_limit(cluster):
    sender, receiver = cluster.world(2)
    sender.tell("try send to=1 count=17000000 tag=1")
    for result in (receiver.ask("try receive from=0 tag=2"), sender.answer()):
        check_failure(result, "RESOURCE_EXHAUSTED", FULL, "tag 1", "limit is 67108864")


@pytest.mark.lengthy
def test_a_receive_that_is_not_waited_for_neither_jams_nor_times_out(cluster):
    sender, receiver = cluster.world(2)
    sender.tell("form")
    succeed([receiver], "form timeout=3000")
    receiver.tell("try late count=17000000 pause_ms=4000")
    assert sender.answer()["status"] == "OK"
    succeed([sender], "try send to=1 count=17000000 tag=1", "try send to=1 tag=2")
    assert receiver.answer()["status"] == "OK"


def test_a_waiting_receive_shows_in_status_and_ends_with_its_peer(cluster):
    ranks = cluster.world(2)
    ranks[0].tell("try receive from=1")
    until(lambda: cluster.job()["waitingFor"] == ["n1"])
    assert 'receive in "world"' in run(MUSTER, "status", *cluster.flags("admin")).stdout
    ranks[1].kill()
    check_failure(ranks[0].answer(), "ABORTED", PEER_LOST, "receive from rank 1", blamed=1)


def test_a_receive_ends_at_the_timeout_or_when_its_peer_leaves(cluster):
    ranks = cluster.world(2)
    succeed(ranks, "form timeout=200")
    check_failure(ranks[0].ask("try receive from=1"), "DEADLINE_EXCEEDED", TIMEOUT, blamed=1)
    succeed(ranks, "form")
    succeed([ranks[1]], "free comm")
    check_failure(ranks[0].ask("try receive from=1"), "ABORTED", PEER_FINISHED, blamed=1)


def test_bad_arguments_spoil_nothing(cluster):
    ranks = cluster.world(2)
    for command, words in [("to=2", "rank is 2"), ("to=1 tag=-1", "tag"), ("to=1 dtype=0", "type")]:
        check_failure(ranks[0].ask(f"try send {command}"), "INVALID_ARGUMENT", 0, words)
    succeed(ranks, "try shift", "barrier", "finish")
