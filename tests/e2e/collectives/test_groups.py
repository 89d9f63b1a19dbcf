"""Devices, splits, instances, and disagreements that no message shows."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import (
    MISMATCH,
    NEVER,
    PEER_ABORTED,
    SCRIPTED_RANK,
    TIMEOUT,
    answers,
    check_failure,
    succeed,
    until,
)


def each(ranks, commands):
    for rank, command in zip(ranks, commands, strict=True):
        rank.tell(command)
    return [rank.answer() for rank in ranks]


@pytest.mark.parametrize("transport", ["auto", "tls"])
def test_a_process_joins_with_several_devices(cluster, transport):
    ranks = cluster.world(2, transport=transport)
    results = each(ranks, [f"try devices devices={count} size=6" for count in (4, 2)])
    # Devices 0, 2, 1 and 3 of the first node, and then 0 and 1 of the second.
    assert [(result["status"], result["value"]) for result in results] == [
        ("OK", 10213),
        ("OK", 145),
    ]
    succeed(ranks, "finish")


def test_the_reply_describes_tasks_and_an_instance_can_be_resolved_by_curl(cluster):
    job = {"job": "job", "workers": 2, "nodeTimeoutMs": 600000}
    a, b = (cluster.call("Scheduler/Register", job | {"nodeId": n})["lease"] for n in "ab")
    seats = [{"lease": a, "device": 0}, {"lease": b, "device": 0}, {"lease": a, "device": 1}]
    with ThreadPoolExecutor() as pool:
        group = {"key": "k", "size": 3, "deviceType": "gpu"}
        replies = list(
            pool.map(lambda seat: cluster.call("Scheduler/CompleteGroup", seat | group), seats)
        )
        assert [reply["rank"] for reply in replies] == [0, 2, 1]
        assert (replies[1]["taskCount"], replies[1]["membersPerTask"]) == (2, [2, 1])
        assert [member["isLocal"] for member in replies[1]["members"]] == [False, False, True]

        terms = {"communicatorId": replies[0]["communicatorId"], "key": "w", "shape": [2, 3]}
        terms |= {"operation": "broadcast", "dtype": "f32"}
        bodies = [seat | terms | {"isSource": index == 2} for index, seat in enumerate(seats)]
        replies = pool.map(lambda body: cluster.call("Scheduler/CompleteInstance", body), bodies)
        assert {json.dumps([reply["sourceRank"], reply["shape"]]) for reply in replies} == {
            '[1, ["2", "3"]]'
        }


def test_a_split_ranks_by_key_and_then_as_before(cluster):
    ranks = cluster.world(6)
    wishes = [(7, 5), (0, 0), (7, -1), (-1, 0), (0, 0), (7, 5)]
    for _ in range(2):
        results = each(ranks, [f"try split colour={colour} key={key}" for colour, key in wishes])
        assert [result["value"] for result in results] == [301, 200, 300, -1, 201, 302]
        assert {result["status"] for result in results} == {"OK"}
    succeed(ranks, "barrier", "finish")


def test_an_abort_reaches_a_split_whose_part_is_forming(cluster):
    ranks = cluster.world(2)
    check_failure(ranks[1].ask("try split algorithm=magic"), "INVALID_ARGUMENT", 0, "magic")
    succeed(ranks, "form")
    ranks[0].tell("try split")
    succeed([ranks[1]], "try pose")
    until(lambda: "missing: rank 1" in cluster.job()["formingMessage"])
    ranks[1].ask("try abort")
    check_failure(ranks[0].answer(), "ABORTED", PEER_ABORTED, "enough", blamed=1)


def test_a_resolved_instance_runs_without_the_scheduler(cluster):
    ranks = cluster.world(3)
    results = each(ranks, [f"try resolve source={int(index == 2)}" for index in range(3)])
    assert [result["value"] for result in results] == [2, 2, 2]
    cluster.process.send_signal(signal.SIGSTOP)
    succeed(ranks, "try instance", "try instance")
    cluster.process.send_signal(signal.SIGCONT)
    succeed(ranks, "finish")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["", "", ""], ["no source", "n0", "n1", "n2"]),
        (["source=1", "", "source=1"], ["two sources", "(node n0)", "(node n2)"]),
        (["source=1", "rows=3", ""], ["shape", "(node n1) has [3, 50]", "has [2, 50]"]),
    ],
)
def test_a_bad_instance_fails_every_member_and_spares_the_communicator(cluster, options, words):
    ranks = cluster.world(3)
    for result in each(ranks, [f"try resolve {option}" for option in options]):
        check_failure(result, "INVALID_ARGUMENT", MISMATCH, *words)
    succeed(ranks, "barrier", "finish")


def test_an_abort_reaches_waiting_and_later_instances(cluster):
    ranks = cluster.world(3)
    ranks[0].tell("try resolve")
    ranks[1].ask("try abort")
    for result in (ranks[0].answer(), ranks[2].ask("try resolve")):
        check_failure(result, "ABORTED", PEER_ABORTED, "enough", blamed=1)


def test_a_lone_rank_splits_and_resolves(spawn):
    alone = spawn(SCRIPTED_RANK)
    succeed([alone], "join", "form", "try split", "try resolve source=1", "try instance")
    check_failure(alone.ask("try resolve key=other"), "INVALID_ARGUMENT", 0, "no source")


def test_a_rank_that_has_passed_the_call_is_asked_about_it(cluster):
    ranks = cluster.world(3)
    # Rank 1 only sends, and to rank 0 alone. Rank 2 waits for it in vain.
    succeed([ranks[1]], "start gather root=0")
    result = ranks[2].ask("broadcast root=1")
    check_failure(result, "INVALID_ARGUMENT", MISMATCH, "call #1", "rank 1 called gather")

    succeed(ranks, "form", "barrier", "alltoall")
    succeed([ranks[1]], "gather root=0", "gather root=0")
    result = ranks[2].ask("broadcast root=1")
    check_failure(result, "INVALID_ARGUMENT", MISMATCH, "call #3", "rank 1 called gather")


@pytest.mark.parametrize("frees", [True, False])
@pytest.mark.parametrize(
    ("calls", "words"),
    [
        (["broadcast root=0", "broadcast root=1"], "root in call #2: rank 0 passed 0, rank 1"),
        (["broadcast root=0", "compute"], "number of calls"),
    ],
)
def test_ranks_that_only_send_learn_at_finish(cluster, calls, words, frees):
    ranks = cluster.world(2)
    succeed(ranks, "barrier")
    assert {result["status"] for result in each(ranks, calls)} == {"OK"}
    if frees:
        succeed(ranks, "free comm")
    for result in answers(ranks, "finish"):
        check_failure(result, "INVALID_ARGUMENT", MISMATCH, 'group "world"', words)


@pytest.mark.parametrize("which", ["", "key=rows size=2"])
def test_a_forming_may_have_a_timeout_of_its_own(cluster, which):
    ranks = cluster.world(2, join_timeout=NEVER)
    check_failure(ranks[0].ask(f"form {which} join_timeout=20"), "DEADLINE_EXCEEDED", TIMEOUT, "n1")
    for bad in (-1, 365 * 24 * 3600 * 1000 + 1):
        result = ranks[0].ask(f"form {which} join_timeout={bad}")
        check_failure(result, "INVALID_ARGUMENT", 0, f"options.join_timeout_ms is {bad}")
    succeed(ranks, f"form {which}", "barrier")
