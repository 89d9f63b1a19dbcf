"""With torchrun's --max-restarts, all ranks of all hosts stop and start again together."""

import os
import signal
from pathlib import Path

import pytest
from harness import MUSTER, SCRIPTED_RANK, WAIT_LIMIT_S, run, until

# Each rank says what it sees, joins, and then does what the test writes into its own file.
RANK = f"""
me="$TORCHELASTIC_RESTART_COUNT.$RANK"
[ "$MUSTER_RESTART_COUNT" = "$TORCHELASTIC_RESTART_COUNT" ] || exit 99
[ -e unjoined ] || {{ mkfifo "in.$me"; {SCRIPTED_RANK} < "in.$me" > "out.$me" & exec 3> "in.$me"; }}
[ -e unjoined ] || {{ echo join >&3; until [ -s "out.$me" ]; do sleep 0.02; done; }}
echo "$me of $WORLD_SIZE"
until [ -s "do.$me" ]; do sleep 0.02; done
[ -e unjoined ] || [ "$(cat "do.$me")" != 0 ] || {{ echo finish >&3; exec 3>&-; wait; }}
exit "$(cat "do.$me")"
"""


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["joined", "unjoined"])
def either(request, tmp_path):
    """A script need not join the job to be restarted."""
    (tmp_path / request.param).touch()


@pytest.fixture
def end(tmp_path):
    def write(status, *processes):
        for process in processes:
            (tmp_path / f"do.{process}").write_text(str(status))

    return write


@pytest.fixture
def host(cluster, spawn):
    def start(name, nnodes, restarts=2, *flags, on=cluster):
        shared = [*on.flags("node"), "--rdzv-id", "job", "--locality", name]
        sizes = ["--nnodes", nnodes, "--max-restarts", restarts]
        return spawn(MUSTER, "run", *shared, *sizes, *flags, "sh", "-c", RANK)

    return start


def lines(*hosts):
    return sorted(host.line() for host in hosts)


def statuses(*hosts):
    return [host.wait(WAIT_LIMIT_S) for host in hosts]


def await_waiting(host):
    until(lambda: "waits for the next attempt" in host.logged())


def test_one_host_starts_every_rank_again(spawn, end, either):
    one = spawn(MUSTER, "run", "-n", 2, "--max-restarts", 2, "sh", "-c", RANK)
    assert lines(one, one) == ["0.0 of 2", "0.1 of 2"]
    end(3, "0.1")
    assert lines(one, one) == ["1.0 of 2", "1.1 of 2"]
    end(0, "1.0", "1.1")
    assert statuses(one) == [0]
    cause, restart = one.logged().splitlines()[-2:]
    assert "rank 1" in cause
    assert restart == "muster run: starting all ranks again (restart 1 of 2)"


def test_the_restarts_run_out():
    script = "echo $TORCHELASTIC_RESTART_COUNT $TORCHELASTIC_MAX_RESTARTS; exit 7"
    result = run(MUSTER, "run", "--max-restarts", 2, "sh", "-c", script, status=7)
    assert result.stdout.splitlines() == ["0 2", "1 2", "2 2"]


def test_a_command_that_cannot_run_is_not_tried_again():
    assert "again" not in run(MUSTER, "run", "--max-restarts", 2, "./absent", status=127).stderr


def test_a_stop_signal_ends_the_restarts(spawn):
    one = spawn(MUSTER, "run", "--max-restarts", 2, "sh", "-c", RANK)
    one.line()
    one.terminate()
    assert statuses(one) == [128 + signal.SIGTERM]
    assert "again" not in one.logged()


@pytest.mark.parametrize("flags", [[], ["--run-id", "chosen"]])
def test_two_hosts_start_again_together(host, end, either, flags):
    hosts = [host(name, 2, 1, *flags) for name in "ab"]
    assert lines(*hosts) == ["0.0 of 2", "0.1 of 2"]
    end(3, "0.1")
    assert [one.line() for one in hosts] == ["1.0 of 2", "1.1 of 2"]
    assert all("rank 1" in one.logged() for one in hosts)
    end(0, "1.0", "1.1")
    assert statuses(*hosts) == [0, 0]


def test_a_host_that_has_succeeded_takes_part_in_the_restart(host, end, either):
    hosts = [host(name, 2, 1, "--finish-timeout", "1m") for name in "ab"]
    lines(*hosts)
    end(0, "0.0")
    end(3, "0.1")
    assert lines(*hosts) == ["1.0 of 2", "1.1 of 2"]
    end(0, "1.0")
    end(4, "1.1")
    assert statuses(*hosts)[0] != 0


def test_a_failure_after_the_run_has_finished_restarts_both_hosts(cluster, spawn):
    script = (
        f"{SCRIPTED_RANK} join finish > /dev/null; me=$MUSTER_RESTART_COUNT.$RANK; echo $me; "
        "[ $me != 0.1 ] || { until [ -e go ]; do sleep 0.02; done; exit 3; }"
    )
    flags = [*cluster.flags("node"), "--job", "job", "--nnodes", 2, "--max-restarts", 1]
    hosts = [spawn(MUSTER, "run", *flags, "sh", "-c", script) for _ in range(2)]
    assert lines(*hosts) == ["0.0", "0.1"]
    run("touch", "go")
    assert lines(*hosts) == ["1.0", "1.1"]
    assert statuses(*hosts) == [0, 0]
    assert cluster.job()["state"] == "JOB_STATE_FINISHED"


def test_the_wait_for_the_other_hosts_is_bounded(host, end, tmp_path):
    (tmp_path / "unjoined").touch()
    first, second = (host(name, 2, 1, "--finish-timeout", "100ms") for name in "ab")
    lines(first, second)
    end(0, "0.0")
    assert statuses(first) == [0]
    assert "no longer waiting" in first.logged()
    end(0, "0.1")
    assert statuses(second) == [0]
    assert second.logged() == ""


def test_an_operators_abort_is_final(cluster, host):
    hosts = [host(name, 2) for name in "ab"]
    lines(*hosts)
    hosts.append(host("c", 2))
    await_waiting(hosts[2])
    run(MUSTER, "abort", "job", *cluster.flags("admin"))
    assert 0 not in statuses(*hosts)
    for one in hosts:
        assert "an operator aborted" in one.logged()
        assert "again" not in one.logged()


def test_an_operators_abort_of_a_private_run_is_final(spawn):
    one = spawn(MUSTER, "run", "--max-restarts", 2, "sh", "-c", RANK)
    one.line()
    run(MUSTER, "abort", "sh")
    assert statuses(one) == [1]
    assert "again" not in one.logged()


def test_a_host_that_vanishes_is_replaced(host, end, either):
    first, second = (host(name, 2, 1, "--node-timeout", "3s") for name in "ab")
    lines(first, second)
    supervisor = Path(f"/proc/{second.pid}/task/{second.pid}/children").read_text()
    os.kill(int(supervisor), signal.SIGKILL)
    third = host("c", 2, 1, "--node-timeout", "3s")
    assert lines(first, third) == ["1.0 of 2", "1.1 of 2"]
    assert "was lost" in first.logged()
    end(0, "1.0", "1.1")
    assert statuses(first, second, third) == [0, 128 + signal.SIGKILL, 0]


def test_a_range_follows_the_hosts_that_are_there(cluster, host, end, either):
    def start(name):
        return host(name, "1:3", 5, "--settle-time", 0)

    first = start("a")
    assert first.line() == "0.0 of 1"
    second = start("b")
    await_waiting(second)
    end(3, "0.0")
    assert lines(first, second) == ["1.0 of 2", "1.1 of 2"]
    end(3, "1.0")
    assert lines(first, second) == ["2.0 of 2", "2.1 of 2"]
    first.terminate()
    assert second.line() == "3.0 of 1"
    third = start("c")
    await_waiting(third)
    end(0, "3.0")
    assert statuses(first, second, third) == [128 + signal.SIGTERM, 0, 0]
    assert "finished without this host" in third.logged()


def test_a_range_gives_the_ranks_that_the_variables_say(cluster, host, end):
    hosts = [host(name, "2:4", 1, "--settle-time", 0, "-n", 2) for name in "ab"]
    for attempt in range(2):
        assert lines(*hosts, *hosts) == [f"{attempt}.{rank} of 4" for rank in range(4)]
        job = cluster.await_state("READY")
        ranks = {node.get("rank", 0): node["locality"] for node in job["nodes"]}
        assert (job["settings"]["workers"], ranks) == (4, dict(enumerate("aabb")))
        end(3, f"{attempt}.2")
    assert 0 not in statuses(*hosts)


def test_an_attempt_outlives_a_restart_of_the_scheduler(durable, host, end, either):
    hosts = [host(name, "2:3", 1, "--settle-time", 0, on=durable) for name in "ab"]
    lines(*hosts)
    durable.restart()
    end(0, "0.0")
    end(3, "0.1")
    assert lines(*hosts) == ["1.0 of 2", "1.1 of 2"]
    durable.stop(signal.SIGTERM)
    durable.start()
    end(0, "1.0", "1.1")
    assert statuses(*hosts) == [0, 0]
