"""`muster run` under the policies that outlive a loss; and whole jobs under random kills."""

import json
import os
import random
import re
import signal
import time

import pytest
from harness import (
    MUSTER,
    NEVER,
    SCRIPTED_RANK,
    STEPPER,
    TRAIN,
    WAIT_LIMIT_S,
    is_running,
    is_sanitized,
    run,
    until,
)


def launch(spawn, *flags, timeout=NEVER):
    launcher = spawn(MUSTER, "run", "--node-id", "n", "--node-timeout", timeout, *flags, STEPPER)
    launcher.expect("world")
    return launcher


def private_nodes():
    job = json.loads(run(MUSTER, "status", "stepper", "--json").stdout)
    return {node["nodeId"]: node for node in job["nodes"]}


def await_world(launcher, size):
    while (line := launcher.answer())["what"] != "failure":
        pass
    while (line := launcher.answer())["what"] != "world" or line["size"] != size:
        pass


def stop(launcher):
    launcher.send_signal(signal.SIGUSR1)
    return launcher.wait(WAIT_LIMIT_S)


@pytest.mark.parametrize("policy", ["wait", "shrink"])
def test_a_rank_that_died_is_restarted_up_to_the_limit(spawn, policy):
    launcher = launch(spawn, "-n", 3, "--on-failure", policy, "--restarts", 1)
    os.kill(private_nodes()["n-1"]["pid"], signal.SIGKILL)
    await_world(launcher, 3)
    assert "node n-1 was killed by signal 9 (Killed); restarted it (1 of 1)" in launcher.logged()
    os.kill(private_nodes()["n-1"]["pid"], signal.SIGKILL)
    until(lambda: "is not restarted: it has used up --restarts" in launcher.logged())
    if policy == "shrink":
        await_world(launcher, 2)
        assert stop(launcher) == 0
    else:
        assert launcher.wait(WAIT_LIMIT_S) == 128 + signal.SIGKILL
        assert "the job cannot go on: a replacement is needed for rank 1" in launcher.logged()


def test_a_rank_that_was_replaced_or_evicted_is_not_restarted(cluster, spawn):
    flags = ["-n", 3, "--job", "job", "--on-failure", "shrink", "--restarts", 5]
    launcher = launch(spawn, *flags, *cluster.flags("node"))
    outsider = cluster.stepper(node_id="n-1")
    until(lambda: "n-1 exited with status 1, and is not restarted: another" in launcher.logged())
    cluster.admin("EvictNode", job="job", nodeId="n-2")
    until(lambda: "n-2 exited with status 1, and is not restarted: an op" in launcher.logged())
    assert cluster.await_state("READY")["nodes"][1]["pid"] == outsider.pid
    assert stop(launcher) == outsider.wait(WAIT_LIMIT_S) == 0


@pytest.mark.parametrize("restarts", [0, 1])
@pytest.mark.lengthy
def test_a_frozen_rank_keeps_nobody_waiting(spawn, restarts):
    launcher = launch(
        spawn, "-n", 2, "--on-failure", "shrink", "--restarts", restarts, timeout="3s"
    )
    frozen = private_nodes()["n-0"]["pid"]
    os.kill(frozen, signal.SIGSTOP)
    await_world(launcher, 1 + restarts)
    assert stop(launcher) == 0
    assert not is_running(frozen)


def test_a_private_run_has_spares_and_can_be_scaled(spawn):
    launcher = launch(spawn, "-n", 4, "--workers", 2, "--on-failure", "wait")
    until(lambda: len(private_nodes()) == 4)
    run(MUSTER, "scale", "stepper", "--workers", 3, "--wait")
    run(MUSTER, "scale", "stepper", "--workers", 1, "--wait")
    assert "scaling in to 1 workers" in run(MUSTER, "events", "stepper").stdout
    assert stop(launcher) == 0


def test_a_rank_that_was_scaled_away_does_not_excuse_the_others(spawn):
    launcher = launch(spawn, "-n", 2, "--on-failure", "shrink")
    run(MUSTER, "scale", "stepper", "--workers", 1, "--wait")
    os.kill(private_nodes()["n-0"]["pid"], signal.SIGKILL)
    assert launcher.wait(WAIT_LIMIT_S) == 128 + signal.SIGKILL


@pytest.mark.parametrize(
    ("commands", "words"),
    [
        (["join", f"exit signal={signal.SIGSTOP:d}"], "they fell silent"),
        (["join", "form", "@1 finish", "@1 exit", "barrier"], "exited with status 1"),
    ],
)
@pytest.mark.lengthy
def test_a_launch_without_a_real_success_fails(commands, words):
    flags = ["-n", 2, "--on-failure", "shrink", "--node-timeout", "3s"]
    assert words in run(MUSTER, "run", *flags, SCRIPTED_RANK, *commands, status=1).stderr


def test_a_rank_that_is_restarted_too_late_starts_no_other_run(cluster, spawn, tmp_path):
    other = cluster.stepper(node_id="a", workers=2, on_failure="shrink")
    wait = f"until [ $MUSTER_RESTART_COUNT = 0 -o -e {tmp_path}/go ]; do sleep 0.05; done"
    flags = ["-n", 1, "--workers", 2, "--job", "job", "--node-id", "n", "--restarts", 1]
    script = f"trap '' TERM; {wait}; exec {STEPPER}"
    # Either may register first, so both state the same terms.
    flags += ["--on-failure", "shrink", "--node-timeout", NEVER]
    flags += ["--kill-after", NEVER, *cluster.flags("node")]
    launcher = spawn(MUSTER, "run", *flags, "--", "sh", "-c", script)
    launcher.expect("world")
    os.kill(cluster.job()["nodes"][1]["pid"], signal.SIGKILL)
    until(lambda: "restarted it" in launcher.logged())
    assert stop(other) == 0
    (tmp_path / "go").touch()
    assert launcher.wait(WAIT_LIMIT_S) == 0
    assert cluster.job()["state"] == "JOB_STATE_FINISHED"


@pytest.mark.lengthy
def test_a_new_launch_does_not_take_over_a_run_that_was_killed(cluster, spawn):
    flags = ["--job", "job", "--on-failure", "shrink", *cluster.flags("node")]
    first = launch(spawn, "-n", 2, *flags)
    run(MUSTER, "kv", "set", "job", "leader", "old", *cluster.flags("admin"))
    first.send_signal(signal.SIGINT)
    first.wait(WAIT_LIMIT_S)
    second = launch(spawn, "-n", 2, *flags)
    assert cluster.value("leader") is None
    assert stop(second) == 0


@pytest.mark.parametrize("policy", ["abort", "shrink"])
def test_a_private_scheduler_that_dies(spawn, policy):
    launcher = launch(spawn, "-n", 2, "--on-failure", policy, "--kill-after", "1s")
    supervisor = run("pgrep", "-P", launcher.pid).stdout.strip()
    os.kill(int(run("pgrep", "-P", supervisor, "musterd").stdout), signal.SIGKILL)
    if policy == "shrink":
        until(lambda: "restarted it" in launcher.logged())
    assert (stop(launcher) if policy == "shrink" else launcher.wait(WAIT_LIMIT_S)) == (
        policy == "abort"
    )
    assert "the private scheduler was killed by signal 9" in launcher.logged()


def test_a_failed_job_is_not_restarted():
    flags = ["-n", 2, "--on-failure", "wait", "--restarts", 9]
    result = run(MUSTER, "run", *flags, SCRIPTED_RANK, "join", "@0 abort NaN", "form", status=1)
    assert "aborted the job: NaN" in result.stdout
    assert "restarted it" not in result.stderr


def test_a_command_that_never_joins_still_fails():
    flags = ["-n", 2, "--on-failure", "shrink", "--restarts", 2]
    script = "echo start $MUSTER_RESTART_COUNT; exit $((LOCAL_RANK * 7))"
    result = run(MUSTER, "run", *flags, "--", "sh", "-c", script, status=7)
    assert sorted(result.stdout.splitlines()) == ["start 0", "start 0", "start 1", "start 2"]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("-n 2 --restarts 1", "needs --on-failure wait or shrink"),
        ("-n 2 --on-failure wait --restarts many", '--restarts is "many"'),
        ("-n 2 --on-failure wait --min-workers 1", "needs --on-failure shrink"),
        ("-n 2 --on-failure shrink --min-workers 3", "only 2 workers"),
        ("-n 3 --workers 2", "spares need --on-failure"),
        ("-n 2 --on-failure retry", "abort, wait or shrink"),
    ],
)
def test_usage_errors(flags, words):
    assert words in run(MUSTER, "run", *flags.split(), "true", status=2).stderr


def accuracy_in(output):
    return float(re.findall(r"^test accuracy (\S+)$", output, re.MULTILINE)[-1])


@pytest.mark.parametrize("policy", ["wait", "shrink"])
@pytest.mark.slow
def test_the_example_trains_as_well_while_ranks_and_the_scheduler_are_killed(
    durable, spawn, policy
):
    arguments = [TRAIN, *(["--steps", 120] if is_sanitized else ["--epochs", 4])]
    undisturbed = accuracy_in(run(*arguments, timeout=600).stdout)
    flags = ["-n", 4, "--job", "job", "--on-failure", policy, "--restarts", 9, "--node-timeout", 5]
    launcher = spawn(MUSTER, "run", *flags, *durable.flags("node"), *arguments)
    chance = random.Random(policy)
    victims = ["scheduler", "scheduler", *["rank"] * 3]
    chance.shuffle(victims)
    output = ""
    while "test accuracy" not in output:
        line = launcher.line()
        output += line + "\n"
        if not victims or not line.startswith("epoch"):
            continue
        if victims.pop() == "scheduler":
            durable.restart()
        elif pids := durable.pids():
            os.kill(chance.choice(pids), signal.SIGKILL)
    assert launcher.wait(WAIT_LIMIT_S) == 0, launcher.logged()
    assert "going on from step" in output
    assert re.search(r"all \d ranks hold identical weights", output)
    assert abs(accuracy_in(output) - undisturbed) <= 0.01


@pytest.mark.parametrize("kills", [15, pytest.param(250, marks=pytest.mark.slow)])
@pytest.mark.parametrize("policy", ["wait", "shrink"])
@pytest.mark.lengthy
def test_a_soak_of_random_kills(durable, policy, kills):
    """Each stepper checks every sum and copy itself. A hang would stop the steps from rising."""
    chance = random.Random(kills)
    settings = {"workers": 4, "on_failure": policy, "node_timeout": "3s"}
    settings["transport"] = "auto" if policy == "wait" else "tls"
    ranks = [durable.stepper(20000, 0, node_id=i, **settings) for i in range(4)]
    highest = 0

    def settle():
        """Waits until all are at work in one world, which has lost no step that all had seen."""
        nonlocal highest
        latest = [rank.latest() for rank in ranks]
        assert all(rank.poll() is None for rank in ranks), [rank.logged() for rank in ranks]
        if {(line.get("what"), line.get("size")) for line in latest} != {("world", 4)}:
            return False
        if len({line["step"] for line in latest}) > 1 or durable.job()["state"][10:] != "READY":
            return False
        assert latest[0]["step"] >= highest
        highest = latest[0]["step"]
        return True

    while kills > 0:
        until(settle)
        # Up to three at random moments, so that later ones land in the recovery from earlier ones.
        for victim in chance.sample(range(4), min(chance.choice([1, 1, 2, 3]), kills)):
            time.sleep(chance.random() * 0.04)
            assert ranks[victim].poll() is None, ranks[victim].logged()
            ranks[victim].kill()
            ranks[victim].wait()
            if chance.random() < 0.04:
                durable.restart()
            ranks[victim] = durable.stepper(20000, 0, node_id=victim, **settings)
            kills -= 1
    until(settle)
    ranks[0].send_signal(signal.SIGUSR1)
    assert [rank.wait(WAIT_LIMIT_S) for rank in ranks] == [0] * 4
    assert durable.job()["state"] == "JOB_STATE_FINISHED"
    assert highest > 0
