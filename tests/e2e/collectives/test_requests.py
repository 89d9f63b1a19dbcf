"""Non-blocking calls, threads, and aborting a communicator."""

import signal

import pytest
from harness import (
    INTERRUPTED,
    MISMATCH,
    PEER_ABORTED,
    PEER_LOST,
    SCRIPTED_RANK,
    TIMEOUT,
    check_failure,
    succeed,
    until,
)

CALLS = ["allreduce", "alltoallv", "barrier", "reduce_scatterv", "broadcast", "allgatherv"]


@pytest.mark.parametrize("transport", ["auto", "tls", "plaintext"])
def test_requests_advance_unattended_and_pair_with_blocking_calls(cluster, transport):
    first, *others = cluster.world(3, transport=transport)
    succeed([first], *(f"start {name} count=500000" for name in CALLS))
    assert first.ask("test")["value"] == 0
    succeed(others, *(f"{name} count=500000" for name in CALLS))
    until(lambda: first.ask("test")["value"] == len(CALLS))
    assert succeed([first], "wait")[0]["value"] == len(CALLS)


def test_a_blocking_call_goes_after_the_requests(cluster):
    ranks = cluster.world(2)
    succeed(ranks, "start allreduce count=3000000", "start gather count=7", "allgather count=9")
    assert [result["value"] for result in succeed(ranks, "test")] == [2, 2]
    succeed(ranks, "wait", "finish")


def test_the_queue_has_a_limit(cluster):
    assert [result["value"] for result in succeed(cluster.world(2), "try queue")] == [1024] * 2


@pytest.mark.parametrize("transport", ["auto", "tls"])
def test_inline_calls_callbacks_and_another_threads_short_messages(cluster, transport):
    ranks = cluster.world(3, transport=transport)
    for trial in ("inline", "during"):
        assert [result["value"] for result in succeed(ranks, f"try {trial}")] == [50] * 3


@pytest.mark.parametrize("timeouts", ["set_ms=200", "own_ms=200", "set_ms=200 own_ms=-1 short=1"])
def test_a_timeout_may_be_changed_or_given_to_one_call(cluster, timeouts):
    first, _ = cluster.world(2)
    check_failure(first.ask(f"try timed {timeouts}"), "DEADLINE_EXCEEDED", TIMEOUT, "200 ms")


def test_a_timeout_is_at_most_a_year(cluster):
    (only,) = cluster.world(1)
    year_ms = 365 * 24 * 3600 * 1000
    succeed([only], f"try timed set_ms={year_ms} own_ms={year_ms}")
    for wrong in ("set_ms=0", "own_ms=-1", f"set_ms={year_ms + 1}", f"own_ms={year_ms + 1}"):
        check_failure(only.ask(f"try timed {wrong}"), "INVALID_ARGUMENT", 0, "to a year")


@pytest.mark.parametrize("refused", ["start broadcast root=5", "misuse start"])
def test_a_refused_request_is_counted_like_a_refused_call(cluster, refused):
    ranks = cluster.world(2)
    check_failure(ranks[0].ask(refused), "INVALID_ARGUMENT", 0, "#1")
    succeed(ranks, "start allreduce")
    check_failure(ranks[1].ask("wait"), "INVALID_ARGUMENT", MISMATCH)


def test_a_loss_ends_every_request(cluster):
    ranks = cluster.world(2)
    succeed([ranks[0]], "start allreduce", "start barrier")
    ranks[1].kill()
    until(lambda: ranks[0].ask("test")["value"] == 2)
    check_failure(ranks[0].ask("wait"), "ABORTED", PEER_LOST, "barrier #2", blamed=1)


def test_an_interrupted_wait_aborts_the_communicator(cluster):
    ranks = cluster.world(2)
    succeed([ranks[0]], "start allreduce")
    ranks[0].send_signal(signal.SIGUSR1)
    check_failure(ranks[0].ask("wait"), "CANCELLED", INTERRUPTED)
    check_failure(ranks[1].ask("allreduce"), "ABORTED", PEER_ABORTED, "interrupted", blamed=0)


def test_freeing_during_a_request_aborts_it(cluster):
    ranks = cluster.world(2)
    succeed([ranks[0]], "start allreduce", "free comm")
    check_failure(ranks[1].ask("allreduce"), "ABORTED", PEER_ABORTED, "during a call", blamed=0)
    succeed(ranks, "form", "barrier", "finish")


def test_communicators_work_at_once_from_threads(cluster):
    succeed(cluster.world(3), "try threads", "barrier", "finish")


def test_any_thread_may_abort_a_communicator(cluster, spawn):
    ranks = cluster.world(3)
    ranks[0].tell("barrier times=1000000000")
    ranks[1].tell("try abort")
    for result in (ranks[0].answer(), ranks[1].answer(), ranks[2].ask("barrier")):
        check_failure(result, "ABORTED", PEER_ABORTED, "(node n1) aborted: enough", blamed=1)
    succeed(ranks, "form", "barrier", "finish")

    alone = spawn(SCRIPTED_RANK)
    succeed([alone], "join", "form", "start allreduce count=9", "wait")
    check_failure(alone.ask("try abort"), "ABORTED", PEER_ABORTED, "enough")
