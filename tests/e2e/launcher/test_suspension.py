"""Time under Ctrl-Z, or in a debugger, counts against no timeout."""

import ctypes
import os
import signal
import time

import pytest
from harness import MUSTER, SCRIPTED_RANK, WAIT_LIMIT_S, process_state, run, succeed, until

pytestmark = pytest.mark.lengthy

# Each timeout is long enough for a loaded machine, and the pause is longer than all of them.
TIMEOUT_S = 4
PAUSE_S = TIMEOUT_S + 2.5
TIMEOUTS = dict.fromkeys(
    ["node_timeout", "join_timeout", "op_timeout", "scheduler_timeout", "finish_timeout"], TIMEOUT_S
)
PTRACE_ATTACH, PTRACE_DETACH = 16, 17


def launch(cluster, *command, **settings):
    return cluster.node(MUSTER, "run", "-n", 1, "--", *command, **TIMEOUTS | settings)


def suspend(launcher):
    launcher.send_signal(signal.SIGTSTP)
    until(lambda: process_state(launcher.pid) == "T")


def pause(*launchers):
    for launcher in launchers:
        suspend(launcher)
    time.sleep(PAUSE_S)
    for launcher in launchers:
        launcher.send_signal(signal.SIGCONT)


def test_waits_go_on_after_a_pause_on_either_side(cluster):
    """Half of the waiting nodes are stopped, and the others wait for a node that is."""
    waits = {
        "form key=pair size=2": "form key=pair size=2",
        f"do meet gate size=2 timeout={TIMEOUT_S}000": "do meet gate size=2",
        f"do get key timeout={TIMEOUT_S}000": "do set key value",
        "barrier": "barrier",
    }
    pairs = []
    for number, (wait, release) in enumerate([*waits.items()] * 2):
        settings = {"job": f"job{number}", "workers": 2, "join_timeout": WAIT_LIMIT_S}
        stopped = launch(cluster, SCRIPTED_RANK, **settings)
        running = cluster.scripted_rank(**TIMEOUTS | settings)
        succeed([stopped, running], "join", "form", "barrier")
        waiter, other = (stopped, running) if number < len(waits) else (running, stopped)
        pairs.append((stopped, waiter, other, f"{wait} join_timeout={TIMEOUT_S}000", release))
    for _, waiter, _, wait, _ in pairs:
        waiter.tell(wait)
    pause(*(stopped for stopped, *_ in pairs))
    for _, _, other, _, release in pairs:
        other.tell(release)
    for _, waiter, other, wait, _ in pairs:
        results = [waiter.answer(), other.answer()]
        assert [result["status"] for result in results] == ["OK", "OK"], (wait, results)


def test_a_private_run_goes_on_after_a_pause(spawn):
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in TIMEOUTS.items()]
    wait = f"do get key timeout={TIMEOUT_S}000"
    launcher = spawn(
        MUSTER, "run", "-n", 1, "--job=job", *flags, SCRIPTED_RANK, "join", wait, "finish"
    )
    launcher.line()
    suspend(launcher)
    until(lambda: "suspended" in run(MUSTER, "status").stdout)
    time.sleep(PAUSE_S)
    run(MUSTER, "kv", "set", "job", "key", "value")
    launcher.send_signal(signal.SIGCONT)
    assert launcher.wait(WAIT_LIMIT_S) == 0, launcher.stdout.read()


def test_a_job_that_is_forming_waits_out_a_pause(cluster):
    waiting = launch(cluster, SCRIPTED_RANK, "join", "finish", workers=2)
    until(lambda: "launchers" in cluster.job()["message"])
    pause(waiting)
    late = launch(cluster, SCRIPTED_RANK, "join", "finish", workers=2)
    assert [waiting.wait(WAIT_LIMIT_S), late.wait(WAIT_LIMIT_S)] == [0, 0]


def test_timeouts_run_again_after_a_pause(cluster):
    launcher = launch(cluster, SCRIPTED_RANK)
    succeed([launcher], "join")
    launcher.tell("do get never timeout=1000")
    suspend(launcher)
    until(lambda: cluster.job()["isSuspended"])
    launcher.send_signal(signal.SIGCONT)
    assert launcher.answer()["status"] == "DEADLINE_EXCEEDED"
    os.kill(cluster.pids()[0], signal.SIGSTOP)
    assert "no heartbeat" in cluster.await_state("FAILED")["firstCause"]["message"]


def test_the_nodes_of_a_suspended_launcher_that_dies_are_lost(cluster):
    launcher = launch(cluster, SCRIPTED_RANK)
    succeed([launcher], "join")
    suspend(launcher)
    until(lambda: cluster.job()["isSuspended"])
    os.kill(int(run("pgrep", "-P", launcher.pid).stdout), signal.SIGKILL)
    cluster.await_state("FAILED")


def test_the_time_to_stop_does_not_run_out_during_a_pause(spawn):
    script = "trap 'echo told; read -r _; exit 0' TERM; echo up; while :; do sleep 0.05; done"
    launcher = spawn(MUSTER, "run", "-n", 1, f"--kill-after={TIMEOUT_S}s", "sh", "-c", script)
    assert launcher.line() == "up"
    launcher.terminate()
    assert launcher.line() == "told"
    pause(launcher)
    launcher.tell("")
    assert launcher.wait(WAIT_LIMIT_S) == 0


def test_a_rank_in_a_debugger_is_not_lost(cluster):
    launcher = launch(cluster, SCRIPTED_RANK, workers=2, join_timeout=WAIT_LIMIT_S)
    other = cluster.scripted_rank(**TIMEOUTS | {"workers": 2, "join_timeout": WAIT_LIMIT_S})
    succeed([launcher, other], "join", "form", "barrier")
    (pid,) = set(cluster.pids()) - {other.pid}
    threads = [int(name) for name in os.listdir(f"/proc/{pid}/task")]
    ptrace = ctypes.CDLL(None).ptrace
    for thread in threads:
        if ptrace(PTRACE_ATTACH, thread, None, None) != 0:
            pytest.skip("this host does not allow tracing")
        os.waitpid(thread, 0x40000000)  # __WALL, which includes threads.
    other.tell("barrier")
    time.sleep(PAUSE_S)
    for thread in threads:
        ptrace(PTRACE_DETACH, thread, None, None)
    succeed([launcher], "barrier")
    assert other.answer()["status"] == "OK"
