"""The policies that outlive a loss, through the library."""

import signal
import socket

import pytest
from harness import (
    EVICTED,
    LINK_FAILED,
    PEER_ABORTED,
    PEER_LOST,
    REMOVED,
    TIMEOUT,
    answers,
    check_failure,
    succeed,
    until,
)
from harness.proxy import Proxy


def texts(ranks, command):
    return [result["text"] for result in succeed(ranks, command)]


def ranks_of(ranks):
    return [result["rank"] for result in succeed(ranks, "form", "allreduce count=1000")]


@pytest.mark.parametrize("transport", ["auto", "tls"])
def test_survivors_close_ranks_and_the_job_grows_back(cluster, transport):
    ranks = cluster.world(4, on_failure="shrink", transport=transport)
    succeed(ranks, "do commit", "do commit")
    for rank in ranks:
        rank.tell("allreduce count=300000 times=1000000000")
    ranks.pop(1).kill()
    for rank in ranks:
        check_failure(rank.answer(), "ABORTED", PEER_LOST, "rank 1 (node n1) was lost", blamed=1)
    assert ranks_of(ranks) == [0, 1, 2]
    assert set(texts(ranks, "do progress")) == {"step=2 source=0 copy=0 steps=2,2,2"}
    job = cluster.job()
    assert (job["state"], job["epoch"], job["lastLoss"]["nodeId"]) == ("JOB_STATE_READY", "2", "n1")
    assert [node["nodeId"] for node in job["formerNodes"]] == ["n1"]

    newcomer = cluster.scripted_rank(node_id="a")
    assert newcomer.ask("join")["value"] == 3
    assert "resize=0" in texts(ranks, "do commit")[0], "nobody stops before the newcomer is ready"
    newcomer.tell("form")
    until(lambda: set(texts(ranks, "do commit")) == {"committed=1 objector=-1 resize=1 leaving=0"})
    succeed(ranks, "form")
    assert newcomer.answer()["rank"] == 3
    ranks.append(newcomer)
    assert [result["value"] for result in succeed(ranks, "do progress")] == [0, 0, 0, 1]
    assert cluster.job()["state"] == "JOB_STATE_SCALING_OUT"
    succeed(ranks, "do sync", "do commit")
    cluster.await_state("READY")
    succeed(ranks, "finish")
    assert cluster.job()["state"] == "JOB_STATE_FINISHED"


def test_a_spare_takes_the_lost_rank_and_the_other_ends_cleanly(cluster):
    ranks = cluster.world(2, on_failure="wait")
    spares = []
    for name in ("first", "second"):
        spares.append(cluster.scripted_rank(node_id=name))
        spares[-1].tell("join")
        until(lambda name=name: cluster.node_states().get(name) == "SPARE")
    ranks[0].kill()
    assert spares[0].answer()["value"] == 0
    ranks[0] = spares[0]
    assert ranks_of(ranks) == [0, 1]
    succeed(ranks, "finish")
    check_failure(spares[1].answer(), "FAILED_PRECONDITION", REMOVED, "finished without it")


@pytest.mark.lengthy
def test_every_wait_has_a_deadline(cluster):
    ranks = cluster.world(2, on_failure="wait")
    result = cluster.scripted_rank(node_id="spare", join_timeout="2s").ask("join")
    check_failure(result, "DEADLINE_EXCEEDED", TIMEOUT, "is a spare", "MUSTER_JOIN_TIMEOUT")
    until(lambda: cluster.node_states()["spare"] != "SPARE")
    succeed(ranks, "barrier")

    cluster.control_nodes("hasty", "ab", onFailure="FAILURE_POLICY_WAIT", joinTimeoutMs=5000)
    cluster.admin("EvictNode", job="hasty", nodeId="b")
    cause = cluster.await_state("FAILED", "hasty")["firstCause"]
    assert cause["nodeId"] == "b"
    assert cause["message"].endswith("an operator evicted it; no replacement came in 5.0 s")


def test_a_job_under_shrink_starts_with_fewer_once_arrivals_settle(cluster):
    settings = {"workers": 3, "on_failure": "shrink", "min_workers": 2, "settle_time": "0"}
    ranks = [cluster.scripted_rank(node_id=name, **settings) for name in "ab"]
    assert [result["value"] for result in succeed(ranks, "join", "form")] == [2, 2]


def test_groups_without_the_lost_member_are_untouched(cluster):
    ranks = cluster.world(4, on_failure="wait")
    succeed(ranks[:2], "form key=left size=2")
    succeed(ranks[2:], "form key=right size=2")
    ranks[3].kill()
    check_failure(ranks[2].ask("barrier"), "ABORTED", PEER_LOST, "node n3", "rank 1 of", blamed=1)
    job = cluster.job()
    assert (job["state"], job["firstCause"]["rank"]) == ("JOB_STATE_DEGRADED", 3)
    assert job["formingMessage"] == "a replacement is needed for rank 3 (node n3)"
    succeed(ranks[:2], "allreduce count=1000", "form key=left size=2", "barrier")


@pytest.mark.parametrize("policy", ["wait", "shrink"])
def test_a_replacement_fences_the_old_process_and_gets_its_rank(cluster, policy):
    ranks = cluster.world(3, on_failure=policy)
    succeed(ranks, "barrier")
    old, ranks[1] = ranks[1], cluster.scripted_rank(node_id="n1", listen="127.0.0.2")
    assert ranks[1].ask("join")["value"] == 1
    words = "a new process registered with its id"
    check_failure(old.ask("barrier times=1000"), "ABORTED", EVICTED, words)
    check_failure(old.ask("form"), "ABORTED", EVICTED, words)
    check_failure(old.ask("do set key value"), "ABORTED", EVICTED, words)
    assert ranks_of(ranks) == [0, 1, 2]
    assert cluster.job()["nodes"][1]["address"].startswith("127.0.0.2:")


@pytest.mark.lengthy
def test_a_frozen_rank_is_named_and_stays_out_when_thawed(cluster):
    ranks = cluster.world(3, on_failure="shrink", node_timeout="3s")
    for rank in ranks:
        rank.tell("allreduce count=300000 times=1000000000")
    frozen = ranks.pop(0)
    frozen.send_signal(signal.SIGSTOP)
    for rank in ranks:
        check_failure(rank.answer(), "ABORTED", PEER_LOST, "node n0", "no heartbeat for", blamed=0)
    assert ranks_of(ranks) == [0, 1]
    frozen.send_signal(signal.SIGCONT)
    check_failure(frozen.answer(), "ABORTED", EVICTED, "this node was evicted")
    check_failure(frozen.ask("form"), "ABORTED", EVICTED)
    succeed(ranks, "barrier", "finish")


def test_below_the_minimum_a_newcomer_learns_whom_to_copy(cluster):
    ranks = cluster.world(3, on_failure="shrink", min_workers=2)
    succeed(ranks, *["do commit"] * 3)
    ranks[0].kill()
    cluster.await_state("READY", epoch=2)
    ranks[1].kill()
    job = cluster.await_state("DEGRADED")
    assert job["formingMessage"] == "1 workers are left, and the minimum is 2"
    ranks = [cluster.scripted_rank(node_id="new"), ranks[2]]
    succeed(ranks[:1], "join")
    assert ranks_of(ranks) == [0, 1]
    assert set(texts(ranks, "do progress")) == {"step=3 source=1 copy=1 steps=0,3"}
    ranks[0].tell("do sync state=1")
    ranks[1].tell("do sync state=42")
    assert [rank.answer()["value"] for rank in ranks] == [42, 42]
    succeed(ranks, "form")
    assert set(texts(ranks, "do progress")) == {"step=3 source=0 copy=0 steps=3,3"}


def test_a_second_death_during_recovery(cluster):
    ranks = cluster.world(4, on_failure="shrink")
    succeed(ranks, "do commit")
    succeed(ranks[:1], "do restore step=2")  # Its last commit succeeded, and the others' did not.
    ranks.pop().kill()
    cluster.await_state("READY", epoch=2)
    succeed(ranks, "form")
    assert set(texts(ranks, "do progress")) == {"step=2 source=0 copy=1 steps=2,1,1"}
    for rank in ranks[1:]:
        rank.tell("do sync state=7")
    ranks.pop(0).kill()
    for rank in ranks:
        result = rank.answer()
        check_failure(result, "ABORTED", PEER_LOST, "node n0")
        assert result["value"] == 7
    assert ranks_of(ranks) == [0, 1]
    assert set(texts(ranks, "do progress")) == {"step=1 source=0 copy=0 steps=1,1"}


@pytest.mark.lengthy
def test_only_the_schedulers_side_of_a_partition_commits(cluster):
    settings = {"workers": 5, "on_failure": "shrink", "node_timeout": "3s"}
    with Proxy(cluster.address) as proxy:
        near = [cluster.scripted_rank(node_id=i, **settings) for i in range(3)]
        far = [
            cluster.scripted_rank(node_id=i, scheduler=proxy.address, **settings) for i in (3, 4)
        ]
        succeed(near + far, "join", "form", "do commit")
        proxy.pause()
        until(lambda: {cluster.node_states()[name] for name in "34"} == {"LOST"})
        assert ranks_of(near) == [0, 1, 2]
        assert [result["value"] for result in succeed(near, "do commit")] == [2, 2, 2]
        assert all(result["status"] == "ABORTED" for result in answers(far, "do commit"))
        for rank in far:
            rank.tell("form")
        proxy.resume()
        for rank in far:
            check_failure(rank.answer(), "ABORTED", EVICTED, "no heartbeat for")
        succeed(near, "do commit", "finish")


@pytest.mark.lengthy
def test_a_blocked_pair_fails_the_job_and_is_named(cluster):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        settings = {"workers": 3, "on_failure": "shrink"}
        ranks = [cluster.scripted_rank(node_id=i, **settings) for i in range(2)]
        ranks.append(
            cluster.scripted_rank(node_id=2, advertise=closed.getsockname()[1], **settings)
        )
        succeed(ranks, "join")
        # Rank 2 dials the links that it sends on, so only what rank 1 sends it is blocked.
        for _ in range(3):
            succeed(ranks, "form")
            ranks[2].tell("try send to=0")
            assert (
                ranks[0].ask("try receive from=2")["status"] == ranks[2].answer()["status"] == "OK"
            )
            result = ranks[1].ask("try send to=2")
            check_failure(result, "ABORTED", LINK_FAILED, "from rank 1 (node 1) to rank 2 (node 2)")
        words = "nodes 1 and 2 could not talk in 3 generations running"
        assert cluster.await_state("FAILED")["firstCause"]["message"].startswith(words)
        for result in answers(ranks, "form"):
            check_failure(result, "ABORTED", LINK_FAILED, words)


@pytest.mark.parametrize("calls", [("barrier", "barrier"), ("compute", "broadcast")])
@pytest.mark.lengthy
def test_a_path_that_swallows_packets_is_named(cluster, calls):
    with Proxy() as proxy:
        settings = {"workers": 2, "transport": "tls", "node_timeout": "3s"}
        behind = {"listen": proxy.target, "advertise": proxy.address}
        ranks = [
            cluster.scripted_rank(node_id=0, **settings),
            cluster.scripted_rank(node_id=1, **settings, **behind),
        ]
        succeed(ranks, "join", "form", "barrier")
        proxy.swallow()
        for rank, call in zip(ranks, calls, strict=True):
            rank.tell(call)
        check_failure(ranks[1].answer(), "ABORTED", LINK_FAILED, "no packet has got through for")
        assert "the link from rank" in cluster.job()["groupFailure"]["message"]


@pytest.mark.slow
def test_a_receiver_that_is_late_is_no_blocked_path(cluster):
    ranks = cluster.world(2, transport="tls", node_timeout="3s")
    succeed(ranks, "barrier")
    ranks[0].tell("broadcast count=20000000")
    succeed(ranks[1:], "compute ms=20000", "broadcast count=20000000")
    assert ranks[0].answer()["status"] == "OK"


def test_a_commit_counts_only_if_all_vote_for_it(cluster):
    ranks = cluster.world(3)
    for rank, vote in zip(ranks, (1, 0, 0), strict=True):
        rank.tell(f"do commit vote={vote}")
    for rank in ranks:
        result = rank.answer()
        assert (result["value"], result["text"]) == (0, "committed=0 objector=1 resize=0 leaving=0")
    assert [result["value"] for result in succeed(ranks, "do commit")] == [1, 1, 1]

    ranks[0].tell("do commit")
    answers(ranks[1:], "allreduce count=2 op=4")
    assert "called commit" in ranks[0].answer()["message"]
    succeed(ranks[:1], "form key=alone size=1")
    check_failure(ranks[0].ask("do commit"), "INVALID_ARGUMENT", 0, "steps belong to the world")


def test_a_checkpoint_that_is_loaded_in_a_world_sets_the_step(cluster):
    ranks = cluster.world(2)
    succeed(ranks[:1], "do restore step=1000")
    assert [result["value"] for result in succeed(ranks, "do sync", "do commit")] == [1001, 1001]
    succeed(ranks, "form")
    assert set(texts(ranks, "do progress")) == {"step=1001 source=0 copy=0 steps=1001,1001"}


@pytest.mark.parametrize("last_call", ["form", "finish"])
def test_a_node_leaves_at_its_next_commit_and_fails_no_call(cluster, last_call):
    ranks = cluster.world(3, on_failure="shrink")
    succeed(ranks[:1], "do leave")
    assert [text.partition("resize=")[2] for text in texts(ranks, "do commit")] == [
        "1 leaving=1",
        "1 leaving=0",
        "1 leaving=0",
    ]
    if last_call == "form":
        check_failure(ranks[0].ask("form"), "FAILED_PRECONDITION", REMOVED, "asked to leave")
    succeed(ranks[:1], "finish")
    assert ranks_of(ranks[1:]) == [0, 1]
    assert "groupFailure" not in cluster.job()
    assert cluster.node_states()["n0"] == "REMOVED"


def test_a_node_that_waits_for_a_world_can_leave_and_under_abort_that_fails_the_job(cluster):
    stepper = cluster.stepper(node_id="a", workers=2)
    other = cluster.scripted_rank(node_id="b")
    until(lambda: cluster.job().get("nodes"))
    succeed([other], "join")
    until(lambda: cluster.job()["waitingFor"] == ["b"])
    stepper.terminate()
    check_failure(stepper.expect("end"), "FAILED_PRECONDITION", REMOVED)
    assert stepper.wait() == 0
    check_failure(other.ask("form"), "ABORTED", PEER_LOST, "rank 0 (node a) left the job", "abort")


def test_an_abort_ends_the_job_whatever_its_policy(cluster):
    ranks = cluster.world(2, on_failure="shrink")
    succeed(ranks[:1], "abort diverged")
    check_failure(ranks[1].ask("form"), "ABORTED", PEER_ABORTED, "diverged", blamed=0)
