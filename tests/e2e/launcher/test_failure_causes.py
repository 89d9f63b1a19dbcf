"""A failure is known at once and with its true cause, and does not stand in the way of a retry."""

import signal

import pytest
from harness import (
    EVICTED,
    MUSTER,
    PEER_ABORTED,
    PEER_LOST,
    SCRIPTED_RANK,
    WAIT_LIMIT_S,
    check_failure,
    run,
    succeed,
    until,
)

WAIT = f"do get never timeout={WAIT_LIMIT_S * 1000}"


def launch(cluster, count, *command, flags=(), **settings):
    return cluster.node(MUSTER, "run", "-n", count, *flags, "--", *command, **settings)


def first_cause(cluster):
    job = cluster.job()
    assert job["state"] == "JOB_STATE_FAILED", job
    return job["firstCause"]["rank"], job["firstCause"]["message"]


def test_a_node_fails_in_its_own_words(cluster):
    survivor, culprit = cluster.world(2)
    succeed([culprit], "fail corrupt")
    cause = "rank 1 (node n1) was lost: corrupt"
    assert first_cause(cluster) == (1, cause)
    check_failure(survivor.ask("barrier"), "ABORTED", PEER_LOST, cause, blamed=1)
    check_failure(culprit.ask("finish"), "ABORTED", EVICTED, "corrupt")
    succeed([culprit, survivor], "fail again")
    assert first_cause(cluster) == (1, cause)


def test_failing_needs_no_scheduler_and_does_not_wait_for_one(cluster):
    run(SCRIPTED_RANK, "join", "fail alone")
    (node,) = cluster.world(1)
    cluster.process.send_signal(signal.SIGSTOP)
    assert node.ask("fail unheard")["status"] == "DEADLINE_EXCEEDED"
    cluster.process.send_signal(signal.SIGCONT)
    check_failure(node.ask("finish"), "ABORTED", EVICTED, "unheard")


@pytest.mark.parametrize("how", ["fail", "exit status=1"])
def test_a_victim_that_goes_first_is_not_blamed(cluster, how):
    victim, culprit = cluster.world(2)
    succeed([culprit], "abort-comm corrupt")
    check_failure(victim.ask("barrier"), "ABORTED", PEER_ABORTED, "corrupt")
    victim.tell(how)
    cluster.await_state("FAILED")
    rank, message = first_cause(cluster)
    assert rank == 1
    assert message.startswith("rank 1 (node n1) aborted: ")


@pytest.mark.parametrize(
    ("commands", "status", "cause", "last_line"),
    [
        (["@1 exit status=3"], 3, "was lost: it exited with status 3", "exited with status 3"),
        (["@1 exit signal=9"], 137, "was lost: it was killed by signal 9", "signal 9 (Killed)"),
        (["@1 fail corrupt", "@1 exit status=3"], 3, "was lost: corrupt", "status 3: corrupt"),
        (["@1 finish", "@1 exit status=3"], 3, "after finishing: it exited with status 3", "3"),
    ],
)
def test_the_scheduler_and_the_launcher_name_the_same_rank(
    cluster, commands, status, cause, last_line
):
    script = ["join", "form", "barrier", *commands, "barrier"]
    launcher = launch(cluster, 2, SCRIPTED_RANK, *script, node_id="h", finish_timeout=0)
    assert launcher.wait(WAIT_LIMIT_S) == status
    rank, message = first_cause(cluster)
    assert rank == 1
    assert cause in message
    line = launcher.logged().splitlines()[-1]
    assert line.startswith("muster run: rank 1 (node h-1) failed first: it ")
    assert line.endswith(last_line)


@pytest.mark.parametrize("policy", ["abort", "wait", "shrink"])
def test_a_failure_after_the_job_has_finished_fails_it(cluster, policy):
    launcher = launch(
        cluster, 2, SCRIPTED_RANK, "join", "finish", "@0 exit status=1", on_failure=policy
    )
    assert launcher.wait(WAIT_LIMIT_S) == 1
    rank, message = first_cause(cluster)
    assert rank == 0
    assert message.endswith("failed after finishing: it exited with status 1")


@pytest.mark.parametrize("before", ["true", f"{SCRIPTED_RANK} join 'exit status=5'"])
@pytest.mark.lengthy
def test_a_failure_ends_the_launch_on_a_host_whose_ranks_are_busy(cluster, before):
    """The busy rank makes no call, or has not even joined, so only its launcher can stop it."""
    hold = (
        "exec sleep 1000"
        if before == "true"
        else f"exec {SCRIPTED_RANK} join 'exit after_ms=1000000'"
    )
    busy = launch(cluster, 1, "sh", "-c", hold, node_id="a", workers=2)
    failing = launch(cluster, 1, "sh", "-c", f"{before}; exit 5", node_id="b", workers=2)
    assert [failing.wait(WAIT_LIMIT_S), busy.wait(WAIT_LIMIT_S)] == [5, 1]
    rank, message = first_cause(cluster)
    assert rank == 1
    assert message.endswith("it exited with status 5")
    assert f"muster run: the job failed: {message}" in busy.logged()
    assert "rank 1 (node b-0) failed first" in failing.logged()


def test_a_command_that_cannot_be_started_ends_the_launch_on_every_host(cluster):
    other = launch(cluster, 1, SCRIPTED_RANK, "join", node_id="a", workers=2)
    broken = launch(cluster, 1, "./no-such-program", node_id="b", workers=2)
    assert [broken.wait(WAIT_LIMIT_S), other.wait(WAIT_LIMIT_S)] == [127, 1]
    assert "rank 1 (node b-0) failed before it joined" in other.logged()


@pytest.mark.parametrize("ending", ["exit", signal.SIGINT])
@pytest.mark.parametrize("hosts", [1, 2])
@pytest.mark.parametrize("policy", ["abort", "wait", "shrink"])
def test_the_same_command_at_once_begins_a_new_run(cluster, policy, hosts, ending):
    def start(*script):
        settings = {"workers": 2, "on_failure": policy}
        return [
            launch(cluster, 2 // hosts, SCRIPTED_RANK, *script, **settings) for _ in range(hosts)
        ]

    first = start("join", "form", "barrier", "exit status=1" if ending == "exit" else WAIT)
    old_run = until(lambda: cluster.job().get("runId"))
    if ending != "exit":
        cluster.await_state("READY")
        for launcher in first:
            launcher.send_signal(ending)
    assert all(launcher.wait(WAIT_LIMIT_S) != 0 for launcher in first)
    second = start("join", "form", "barrier", "finish")
    assert [launcher.wait(WAIT_LIMIT_S) for launcher in second] == [0] * hosts
    job = cluster.job()
    assert (job["state"], job["finishedCount"]) == ("JOB_STATE_FINISHED", 2)
    assert job["runId"] != old_run


def test_the_ranks_of_a_launcher_that_was_killed_are_reported(cluster):
    launcher = launch(cluster, 1, SCRIPTED_RANK, "join", WAIT)
    cluster.await_state("READY")
    launcher.kill()
    until(
        lambda: "it was killed by signal 9"
        in cluster.job().get("firstCause", {}).get("message", "")
    )


@pytest.mark.lengthy
def test_a_launcher_does_not_wait_long_to_report_to_a_frozen_scheduler(cluster):
    launcher = launch(cluster, 1, SCRIPTED_RANK)
    succeed([launcher], "join")
    cluster.process.send_signal(signal.SIGSTOP)
    launcher.tell("exit status=3")
    assert launcher.wait(WAIT_LIMIT_S) == 3
