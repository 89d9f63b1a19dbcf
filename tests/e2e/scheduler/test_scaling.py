"""Changes of size, by `muster scale` and by curl."""

import signal

import pytest
from harness import MUSTER, REMOVED, ROLLED_BACK, WAIT_LIMIT_S, check_failure, run, succeed, until


def scale(cluster, *flags, status=0):
    return run(MUSTER, "scale", "job", *flags, *cluster.flags("admin"), status=status)


def sizes_and_ranks(steppers):
    worlds = [stepper.expect("world") for stepper in steppers]
    return [(world["size"], world["rank"]) for world in worlds]


@pytest.mark.parametrize("policy", ["abort", "wait", "shrink"])
def test_a_running_job_grows_and_shrinks_without_a_failed_call(cluster, spawn, policy):
    ranks = [cluster.stepper(node_id=name, workers=2, on_failure=policy) for name in "mn"]
    assert sizes_and_ranks(ranks) == [(2, 0), (2, 1)]
    waiting = spawn(MUSTER, "scale", "job", "--workers", 4, "--wait", *cluster.flags("admin"))
    assert "scaling out" in waiting.line()
    assert "2 of 4 workers are here" in scale(cluster, "--workers", 3, status=1).stderr
    scale(cluster, "--workers", 4)
    ranks.append(cluster.stepper(node_id="b", workers=4))
    until(lambda: "b" in cluster.node_states())
    ranks.append(cluster.stepper(node_id="a", workers=2))
    assert sizes_and_ranks(ranks) == [(4, 0), (4, 1), (4, 2), (4, 3)]
    assert waiting.line() == "scaling is done, with 4 workers"
    assert waiting.wait(WAIT_LIMIT_S) == 0

    scale(cluster, "--remove", "m", "--workers", 2, "--wait")
    for removed in (ranks[0], ranks[3]):
        check_failure(removed.expect("end"), "FAILED_PRECONDITION", REMOVED, "scaled in")
        assert removed.wait(WAIT_LIMIT_S) == 0
    assert sizes_and_ranks(ranks[1:3]) == [(2, 0), (2, 1)]
    ranks[1].send_signal(signal.SIGUSR1)
    assert [rank.expect("end")["status"] for rank in ranks[1:3]] == ["OK", "OK"]
    job = cluster.await_state("FINISHED")
    assert (job["epoch"], job["settings"]["workers"], job.get("lastLoss")) == ("3", 2, None)


def test_a_scale_out_that_misses_its_deadline_leaves_the_members_alone(cluster):
    ranks = cluster.world(2)
    errors = scale(cluster, "--workers", 3, "--timeout", "300ms", "--wait", status=1).stderr
    assert "the scale-out was rolled back: after 300 ms, 2 of 3 workers are here" in errors
    job = cluster.await_state("READY")
    assert (job["epoch"], job["settings"]["workers"]) == ("1", 2)
    assert all("resize=0" in result["text"] for result in succeed(ranks, "do commit"))


def test_a_scale_out_can_be_cancelled_until_all_have_reported(cluster):
    ranks = cluster.world(2)
    succeed(ranks, "do commit")
    scale(cluster, "--workers", 3)
    newcomer = cluster.scripted_rank(node_id="new")
    succeed([newcomer], "join")
    succeed([*ranks, newcomer], "form")
    assert cluster.job()["waitingFor"] == ["n0", "n1", "new"]
    ranks[0].tell("barrier")
    assert "rolling back" in scale(cluster, "--cancel").stdout
    check_failure(ranks[0].answer(), "ABORTED", ROLLED_BACK, "an operator cancelled it")
    check_failure(newcomer.ask("form"), "FAILED_PRECONDITION", REMOVED, "rolled back")
    succeed([newcomer], "finish")
    assert [result["value"] for result in succeed(ranks, "form")] == [2, 2]
    succeed(ranks, "do commit")
    assert cluster.await_state("READY")["settings"]["workers"] == 2


@pytest.mark.parametrize("flags", [["--workers", 2], ["--remove", "n0"]])
def test_a_degraded_job_can_be_scaled_in_to_go_on(cluster, flags):
    ranks = cluster.world(3, on_failure="wait")
    ranks.pop(0).kill()
    cluster.await_state("DEGRADED")
    assert "can only be scaled in" in scale(cluster, "--workers", 4, status=1).stderr
    scale(cluster, *flags)
    assert [result["rank"] for result in succeed(ranks, "form", "barrier")] == [0, 1]
    cluster.await_state("READY")


def test_waiting_for_a_size_that_a_loss_cuts_short_fails(cluster, spawn):
    cluster.control_nodes("job", "ab", onFailure="FAILURE_POLICY_SHRINK")
    waiting = spawn(MUSTER, "scale", "job", "--workers", 4, "--wait", *cluster.flags("admin"))
    waiting.line()
    cluster.admin("EvictNode", job="job", nodeId="a")
    assert waiting.wait(WAIT_LIMIT_S) == 1
    assert "scaling ended with 1 of 4 workers" in waiting.logged()


def test_servers_scale_and_are_told_when_to_finish(cluster, certs):
    workers = [cluster.scripted_rank(node_id="w", workers=1, servers=1)]
    server = {"role": "server", "tls_dir": certs / "server", "workers": 1, "servers": 1}
    servers = [cluster.scripted_rank(node_id="s0", **server)]
    succeed(workers + servers, "join")
    scale(cluster, "--servers", 2)
    servers.append(cluster.scripted_rank(node_id="s1", **server))
    assert servers[1].ask("join")["value"] == 1
    cluster.await_state("READY")
    scale(cluster, "--remove", "s0", "--wait")
    servers[0].await_event("REMOVED")
    succeed(servers[:1], "finish")
    workers[0].tell("finish")
    servers[1].await_event("WORKERS_FINISHED")
    assert servers[1].ask("do restore")["value"] == 0
    succeed(servers[1:], "finish")
    assert workers[0].answer()["status"] == "OK"


@pytest.mark.parametrize(
    ("request_body", "code", "words"),
    [
        ({}, "invalid_argument", "give workers, servers or"),
        ({"workers": 0}, "invalid_argument", "must have from 2"),
        ({"workers": 1}, "invalid_argument", "MUSTER_MIN_WORKERS"),
        ({"workers": 10**6}, "invalid_argument", "to 100000"),
        ({"workers": 2, "servers": 1}, "invalid_argument", "in two changes"),
        ({"workers": 4, "timeoutMs": -1}, "invalid_argument", "timeoutMs"),
        ({"workers": 3, "removeNodeIds": ["a"]}, "invalid_argument", "only 2 are left"),
        ({"removeNodeIds": ["a", "b"]}, "invalid_argument", "that makes 1 workers"),
        ({"removeNodeIds": ["a", "z"]}, "not_found", 'no node "z"'),
        ({"removeNodeIds": ["d"]}, "failed_precondition", "is a spare"),
        ({"workers": 4, "runId": "other"}, "not_found", 'no run "other"'),
    ],
)
def test_a_refused_change_changes_nothing(cluster, request_body, code, words):
    cluster.control_nodes("job", "abcd", workers=3, onFailure="FAILURE_POLICY_SHRINK", minWorkers=2)
    before = (
        cluster.admin("ListEvents", job="job"),
        cluster.node_states(),
        cluster.job()["settings"],
    )
    refusal = cluster.admin("ScaleJob", job="job", **request_body)
    assert refusal["code"] == code
    assert words in refusal["message"]
    after = cluster.admin("ListEvents", job="job"), cluster.node_states(), cluster.job()["settings"]
    assert after == before


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["scale", "job"], "give --workers"),
        (["scale", "job", "--workers", "2", "--cancel"], "or else --cancel"),
        (["scale", "job", "--workers", "0"], '--workers is "0"'),
        (["scale", "job", "--workers", "2", "--timeout", "soon"], '--timeout is "soon"'),
        (["evict", "job"], "expected JOB NODE"),
        (["events", "job", "--after", "x"], '--after is "x"'),
        (["kv", "set", "job", "key"], "either VALUE or --file"),
        (["kv", "add", "job", "key", "1.5"], 'AMOUNT is "1.5"'),
        (["abort", "job", "--insecure"], "--scheduler is missing"),
    ],
)
def test_usage_errors(arguments, words):
    assert words in run(MUSTER, *arguments, status=2).stderr


def test_only_an_admin_steers(cluster):
    cluster.control_nodes("job", "ab")
    for method in ("ScaleJob", "CancelScaling", "EvictNode", "AbortJob", "ListEvents", "ListLogs"):
        assert cluster.call(f"Admin/{method}", {"job": "job"}, "node", 403)["code"]
    assert cluster.call("KeyValue/ListKeys", {"job": "job"}, "node", 403)["code"]
    assert cluster.job()["state"] == "JOB_STATE_READY"
