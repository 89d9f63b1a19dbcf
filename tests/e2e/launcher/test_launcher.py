import json
import os
import pty
import select
import signal
import subprocess
from pathlib import Path

import pytest
from harness import (
    MUSTER,
    MUSTERD,
    NEVER,
    SCRIPTED_RANK,
    WAIT_LIMIT_S,
    environment,
    is_running,
    process_state,
    run,
    until,
)


def launch(count, *flags):
    return [MUSTER, "run", "-n", count, "--node-id", "h", *flags, "--"]


def shell(script):
    return ["sh", "-c", script]


def descendants(pid):
    listed = run("pgrep", "-P", pid, status=None).stdout.split()
    return [found for child in map(int, listed) for found in (child, *descendants(child))]


def test_each_process_gets_its_identity_and_rank_0_the_input():
    script = 'echo "$MUSTER_NODE_ID $MUSTER_LOCAL_RANK $LOCAL_RANK $MUSTER_WORKERS <$(cat)>"'
    output = run(*launch(2, "--tag"), *shell(script), input="in", env=environment(rank=7)).stdout
    assert sorted(output.splitlines()) == ["[0] h-0 0 0 2 <in>", "[1] h-1 1 1 2 <>"]


def test_ranks_follow_local_ranks_past_nine():
    script = f'echo "$MUSTER_LOCAL_RANK $({SCRIPTED_RANK} join finish | head -n 1)"'
    lines = run(*launch(12, "--node-timeout", NEVER), *shell(script)).stdout.splitlines()
    pairs = [line.split(" ", 1) for line in lines]
    assert sorted((int(a), json.loads(b)["value"]) for a, b in pairs) == [(i, i) for i in range(12)]


def test_ranks_share_the_cores_out_if_there_are_enough():
    def cores(count, *flags):
        program = "import os; print(sorted(os.sched_getaffinity(0)))"
        output = run(*launch(count, *flags), "/usr/bin/python3", "-c", program).stdout
        return sorted(json.loads(line) for line in output.splitlines())

    every = sorted(os.sched_getaffinity(0))
    count = min(len(every), 3)
    # Hosts with GPUs on several NUMA nodes may leave ranks unbound; unit tests cover those.
    if not Path("/sys/devices/system/node/node1").exists():
        assert sorted(core for share in cores(count) for core in share) == every
    assert cores(count, "--no-bind") == [every] * count
    assert cores(len(every) + 1) == [every] * (len(every) + 1)


def test_ranks_start_no_more_threads_than_there_are_cores():
    def threads(count, *flags, **variables):
        command = [*launch(count, *flags), *shell("echo $OMP_NUM_THREADS")]
        return [int(word) for word in run(*command, env=environment() | variables).stdout.split()]

    cores = len(os.sched_getaffinity(0))
    for flags in ([], ["--no-bind"]):
        assert 2 <= sum(threads(2, *flags)) <= max(cores, 2)
    assert threads(cores + 1) == [1] * (cores + 1)
    assert threads(2, OMP_NUM_THREADS="7") == [7, 7]


def test_lines_stay_whole():
    program = (
        "import os\n"
        "digit = os.environ['LOCAL_RANK'].encode()\n"
        "for fd in [1, 2] * 20:\n"
        "    for piece in [digit * 7000] * 10 + [b'\\n']:\n"
        "        os.write(fd, piece)\n"
        "os.write(1, digit * 70000)\n"
    )
    command = [str(word) for word in (*launch(4), "python3", "-c", program)]
    output = subprocess.check_output(
        command, stderr=subprocess.STDOUT, env=environment(), text=True
    )
    assert sorted(output.splitlines()) == [digit * 70000 for digit in "0123" for _ in range(41)]


def test_a_line_without_end_is_passed_on_in_parts():
    assert len(run(*launch(2), "head", "-c", "5000000", "/dev/zero").stdout) == 10_000_002


def test_ranks_see_a_terminal_if_we_do():
    master, slave = pty.openpty()
    command = [str(word) for word in (*launch(2), *shell("test -t 1"))]
    assert subprocess.call(command, stdout=slave, env=environment(), timeout=WAIT_LIMIT_S) == 0
    os.close(master)
    os.close(slave)
    run(*command, status=1)


def test_a_reader_that_leaves_ends_the_ranks():
    command = " ".join(str(word) for word in (*launch(2), "yes"))
    assert run("bash", "-c", f"{command} | head -n 1").stdout == "y\n"


@pytest.mark.parametrize(
    ("commands", "status", "words"),
    [
        (["@2 exit status=7"], 7, "exited with status 7"),
        (["@2 exit signal=9"], 137, "was killed by signal 9"),
        (["@2 free node", "@2 exit status=7 after_ms=300"], 7, "exited with status 7"),
        (["@2 free comm", "@2 exit status=7 after_ms=300"], 7, "exited with status 7"),
    ],
)
def test_the_first_rank_to_fail_is_named_even_if_it_exits_last(commands, status, words):
    script = ["join", "form", "barrier", *commands, "barrier", "finish"]
    errors = run(*launch(4), SCRIPTED_RANK, *script, status=status).stderr
    assert f"muster run: rank 2 (node h-2) failed first: it {words}" in errors


@pytest.mark.lengthy
def test_a_rank_that_fails_before_joining_ends_those_that_wait():
    script = f'[ "$LOCAL_RANK" = 1 ] && exit 5; trap "" TERM; exec {SCRIPTED_RANK} join'
    errors = run(*launch(3, "--kill-after", "100ms"), *shell(script), status=5).stderr
    assert "rank 1 (node h-1) failed first" in errors


def test_a_crash_is_named_though_a_group_failed_before():
    script = ["join", "form", "@1 free comm", "@1 compute ms=1000", "@1 form"]
    first = f"{{ printf 'join\\nform\\nbarrier\\nexit signal=9\\n'; }} | exec {SCRIPTED_RANK}"
    others = " ".join(f"'{command}'" for command in script)
    either = f'if [ "$LOCAL_RANK" = 0 ]; then {first}; kill -9 $$; '
    either += f"else exec {SCRIPTED_RANK} {others}; fi"
    errors = run(*launch(2), *shell(either), status=137).stderr
    assert "rank 0 (node h-0) failed first" in errors


@pytest.mark.lengthy
def test_a_rank_that_exits_without_joining_ends_the_wait():
    script = f'[ "$LOCAL_RANK" = 1 ] && exit 0; exec {SCRIPTED_RANK} join'
    assert "(node h-1) exited without joining" in run(*launch(2), *shell(script), status=1).stderr


@pytest.mark.lengthy
def test_a_launcher_whose_only_rank_freezes_does_not_wait_for_ever(cluster):
    flags = [*cluster.flags("node"), "--job", "job", "--node-timeout", "2s"]
    script = [SCRIPTED_RANK, "join", f"exit signal={int(signal.SIGSTOP)}"]
    errors = run(MUSTER, "run", "-n", 1, *flags, *script, status=1).stderr
    assert "the job failed: rank 0" in errors


def test_output_is_not_lost_quietly(spawn):
    launcher = spawn(*launch(2), *shell("seq 10000"))
    until(
        lambda: len(descendants(launcher.pid)) == 1
        and select.select([launcher.stdout], [], [], 0)[0]
    )
    launcher.send_signal(signal.SIGCONT)
    assert len(launcher.stdout.read().splitlines()) == 20000
    assert launcher.wait(WAIT_LIMIT_S) == 0

    command = " ".join(str(word) for word in (*launch(2), "echo", "hello"))
    assert "No space left" in run("sh", "-c", f"{command} >/dev/full", status=1).stderr


@pytest.mark.lengthy
def test_a_frozen_rank_is_named_as_the_cause():
    script = ["join", "form", "barrier", f"@1 exit signal={int(signal.SIGSTOP)}", "barrier"]
    errors = run(*launch(2, "--node-timeout", "3s"), SCRIPTED_RANK, *script, status=1).stderr
    assert "the job failed: rank 1 (node h-1) was lost: no heartbeat" in errors


@pytest.mark.lengthy
def test_slow_forming_says_who_is_missing_and_status_finds_the_run(spawn):
    script = f'[ "$LOCAL_RANK" = 1 ] && exec sleep 1000; exec {SCRIPTED_RANK} join'
    launcher = spawn(*launch(2, "--job", "slow"), *shell(script))
    until(lambda: "not yet here from this host: h-1" in launcher.logged())
    assert "1 of 2 workers have registered (h-0)" in launcher.logged()
    assert json.loads(run(MUSTER, "status", "--json").stdout)["state"] == "JOB_STATE_FORMING"
    assert "job slow: forming, 1 of 2 nodes" in run(MUSTER, "status", "slow").stdout
    assert "no private run" in run(MUSTER, "status", "other", status=1).stderr
    launcher.terminate()
    assert launcher.wait(WAIT_LIMIT_S) == 128 + signal.SIGTERM
    assert "no private runs" in run(MUSTER, "status").stdout


def test_two_launchers_make_one_job(cluster, spawn):
    flags = [*cluster.flags("node"), "--job", "job", "--workers", 5]
    script = [SCRIPTED_RANK, "join", "form", "sweep most=5000", "finish"]
    hosts = [
        spawn(MUSTER, "run", "-n", n, *flags, "--locality", f"host{n}", *script) for n in (3, 2)
    ]
    assert [host.wait(WAIT_LIMIT_S) for host in hosts] == [0, 0]
    assert [node["locality"] for node in cluster.job()["nodes"]] == ["host2"] * 2 + ["host3"] * 3


def test_signals_are_forwarded(spawn):
    script = "trap 'echo usr1' USR1; trap 'echo term; exit 0' TERM; echo up"
    script += "; while :; do sleep 0.05; done"
    launcher = spawn(*launch(2), *shell(script))
    assert [launcher.line(), launcher.line()] == ["up"] * 2
    launcher.send_signal(signal.SIGUSR1)
    assert [launcher.line(), launcher.line()] == ["usr1"] * 2
    launcher.terminate()
    assert [launcher.line(), launcher.line()] == ["term"] * 2
    assert launcher.wait(WAIT_LIMIT_S) == 0


def test_suspending_the_launcher_suspends_the_job(spawn):
    launcher = spawn(*launch(2), *shell("echo $$; exec sleep 1000"))
    ranks = [int(launcher.line()) for _ in range(2)]
    launcher.send_signal(signal.SIGTSTP)
    until(lambda: all(process_state(pid) == "T" for pid in [launcher.pid, *ranks]))
    launcher.send_signal(signal.SIGCONT)
    until(lambda: all(process_state(pid) == "S" for pid in ranks))


@pytest.mark.parametrize("victim", ["launcher", "group", "supervisor", "nobody"])
def test_nothing_is_left_behind(spawn, victim):
    temporary = Path(os.environ["TMPDIR"])
    script = "setsid sleep 1000 & (trap '' TERM; sleep 1000 &); echo up; read -r _ || sleep 1000"
    script += '; [ "$LOCAL_RANK" = 1 ] || exit 3'
    launcher = spawn(*launch(2, "--kill-after", "0"), *shell(script), start_new_session=True)
    assert [launcher.line(), launcher.line()] == ["up"] * 2
    family = descendants(launcher.pid)
    assert len(family) >= 8
    assert [path.stat().st_mode & 0o777 for path in temporary.iterdir()] == [0o700]

    if victim == "nobody":
        launcher.tell("")
    else:
        target = {"launcher": launcher.pid, "group": -launcher.pid, "supervisor": family[0]}
        os.kill(target[victim], signal.SIGKILL)
    assert launcher.wait(WAIT_LIMIT_S) == {"nobody": 3, "supervisor": 137}.get(victim, -9)
    until(lambda: not any(map(is_running, family)))
    assert not list(temporary.iterdir())


def test_the_next_run_clears_away_what_a_double_kill_left(spawn):
    launcher = spawn(*launch(1), *shell("echo up; exec sleep 1000"))
    launcher.line()
    family = [launcher.pid, *descendants(launcher.pid)]
    for sent in (signal.SIGSTOP, signal.SIGKILL):
        for pid in family[:2]:
            os.kill(pid, sent)
    until(lambda: not any(map(is_running, family)))
    assert list(Path(os.environ["TMPDIR"]).iterdir())
    run(*launch(1), "true")
    assert not list(Path(os.environ["TMPDIR"]).iterdir())


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("run -- true", 2, "-n is missing"),
        ("run -n 0 true", 2, '-n is "0"'),
        ("run -n 4097 true", 2, "1 to 4096"),
        ("run -n 2", 2, "COMMAND"),
        ("run -n 2 --transport udp true", 2, '--transport is "udp"'),
        ("run -n 2 --trans tls true", 2, "unknown option --trans"),
        ("run -n 2 --workers 4 true", 2, "--scheduler"),
        ("run -n 2 --insecure true", 2, "--scheduler"),
        ("run -n 2 --scheduler 127.0.0.1:1 true", 2, "--tls-dir"),
        ("run -n 2 --scheduler 127.0.0.1:1 --insecure true", 2, "--job"),
        ("run -n 2 --scheduler 127.0.0.1:1 --tls-dir absent true", 1, "absent/tls.crt"),
        ("run -n 2 ./no-such-program", 127, "No such file"),
        ("run -n 2 /dev/null", 126, "Permission denied"),
        ("bench --sizes 8,x", 2, '--sizes is "8,x"'),
        ("bench --sizes 6", 2, "4-byte"),
        ("status a b", 2, 'unexpected argument "b"'),
        ("launch", 2, 'unknown command "launch"'),
    ],
)
def test_usage_errors(arguments, status, words):
    assert run(MUSTER, *arguments.split(), status=status).stderr.count(words) == 1
    assert not list(Path(os.environ["TMPDIR"]).iterdir())


def test_the_daemon_needs_a_choice_about_tls(certs):
    assert "--insecure" in run(MUSTERD, "scheduler", status=2).stderr
    assert (
        "a port is"
        in run(MUSTERD, "scheduler", "--insecure", "--listen", "h:99999", status=2).stderr
    )
    assert (
        "kind scheduler" in run(MUSTERD, "scheduler", "--tls-dir", certs / "node", status=1).stderr
    )
