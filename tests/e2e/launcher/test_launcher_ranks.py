"""The ranks and torchrun's variables that `muster run` gives a process before its first line."""

import json
import os
import signal

import network
import pytest
from harness import (
    BARE_PYTHON,
    MUSTER,
    NEVER,
    SCRIPTED_RANK,
    WAIT_LIMIT_S,
    environment,
    run,
    succeed,
    until,
)

# Prints the variables as one line of JSON, and then becomes the command that follows.
SHOW = [
    BARE_PYTHON,
    "-S",
    "-c",
    "import json, os, sys\n"
    "print(json.dumps(dict(os.environ)), flush=True)\n"
    "if sys.argv[1:]: os.execvp(sys.argv[1], sys.argv[1:])",
]
JOIN = [SCRIPTED_RANK, "join", "finish"]


def launch(cluster, count, *flags, command=(*SHOW, *JOIN), prefix=(), **settings):
    return cluster.node(*prefix, MUSTER, "run", "-n", count, *flags, "--", *command, **settings)


def variables_of(launcher, count):
    """The variables of the next processes to start, by local rank."""
    found = []
    while len(found) < count:
        line = launcher.answer()
        found += [line] if "RANK" in line else []
    return sorted(found, key=lambda variables: int(variables["LOCAL_RANK"]))


def check_ranks_are_the_jobs(cluster, processes):
    ranks = {node["nodeId"]: str(node["rank"]) for node in cluster.job()["nodes"]}
    assert [ranks[p["MUSTER_NODE_ID"]] for p in processes] == [p["RANK"] for p in processes]


def test_a_private_run_has_all_of_torchruns_variables():
    stale = environment() | {"RANK": "7", "WORLD_SIZE": "9", "GROUP_RANK": "3"}
    lines = run(MUSTER, "run", "-n", 2, "--job", "demo", "--keep-gloo", "--", *SHOW, env=stale)
    first, second = sorted(map(json.loads, lines.stdout.splitlines()), key=lambda v: v["RANK"])
    expected = dict.fromkeys(["RANK", "LOCAL_RANK", "ROLE_RANK", "MUSTER_LAUNCH_RANK"], "1")
    expected |= dict.fromkeys(
        ["WORLD_SIZE", "LOCAL_WORLD_SIZE", "ROLE_WORLD_SIZE", "MUSTER_LAUNCH_SIZE"], "2"
    )
    expected |= {
        "GROUP_RANK": "0",
        "GROUP_WORLD_SIZE": "1",
        "ROLE_NAME": "default",
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": first["MASTER_PORT"],
        "TORCHELASTIC_RESTART_COUNT": "0",
        "TORCHELASTIC_MAX_RESTARTS": "0",
        "TORCHELASTIC_RUN_ID": "demo",
        "TORCHELASTIC_USE_AGENT_STORE": "False",
        "TORCH_NCCL_ASYNC_ERROR_HANDLING": "1",
        "MUSTER_KEEP_GLOO": "1",
    }
    assert {name: second.get(name) for name in expected} == expected
    assert 0 < int(first["MASTER_PORT"]) < 65536


@pytest.mark.parametrize("by_number", [False, True])
def test_hosts_agree_on_the_ranks_and_the_master(lan, by_number):
    site = lan(2).serve()
    counts = {1: 2, 2: 3}
    launchers = {
        host: launch(
            site.cluster,
            count,
            "--workers=5",
            *([f"--node-rank={2 - host}"] if by_number else []),
            prefix=site.on(host),
        )
        for host, count in counts.items()
    }
    order = [2, 1] if by_number else [1, 2]
    processes = [p for host in order for p in variables_of(launchers[host], counts[host])]
    assert [launcher.wait(WAIT_LIMIT_S) for launcher in launchers.values()] == [0, 0]
    assert [p["RANK"] for p in processes] == list("01234")
    assert [p["GROUP_RANK"] for p in processes] == list("00011" if by_number else "00111")
    shared = ["WORLD_SIZE", "GROUP_WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"]
    assert {tuple(p[name] for name in shared) for p in processes} == {
        ("5", "2", network.ipv4(order[0]), processes[0]["MASTER_PORT"])
    }
    check_ranks_are_the_jobs(site.cluster, processes)


def test_a_master_on_the_schedulers_loopback_is_seen_at_the_schedulers_address(lan):
    site = lan(1).serve(listen=":7470")
    flags = ["--workers=2", "--node-rank=0"]
    near = launch(
        site.cluster, 1, *flags, command=SHOW, prefix=site.on(network.HUB), scheduler="127.0.0.1"
    )
    far = launch(
        site.cluster, 1, flags[0], command=SHOW, prefix=site.on(1), scheduler=network.HUB_ADDRESS
    )
    assert near.answer()["MASTER_ADDR"] == "127.0.0.1"
    assert far.answer()["MASTER_ADDR"] == network.HUB_ADDRESS


def test_nodes_that_were_started_directly_are_counted_in(cluster):
    direct = [cluster.scripted_rank("join", "finish", node_id=name, workers=4) for name in "az"]
    launcher = launch(cluster, 2, "--workers=4", "--node-id=m")
    processes = variables_of(launcher, 2)
    assert [process.wait(WAIT_LIMIT_S) for process in (launcher, *direct)] == [0, 0, 0]
    assert [p["RANK"] for p in processes] == ["1", "2"]
    check_ranks_are_the_jobs(cluster, processes)


def test_a_spare_takes_the_seat_of_a_process_that_died_before_joining():
    script = f'[ "$RANK" = 0 ] && exit 1; exec {SCRIPTED_RANK} join finish'
    flags = ["-n", 3, "--workers", 2, "--on-failure", "wait", "--node-timeout", NEVER]
    lines = map(
        json.loads, run(MUSTER, "run", *flags, "--", "sh", "-c", script).stdout.splitlines()
    )
    assert sorted(line["value"] for line in lines if line["verb"] == "join") == [0, 1]


def test_replacements_are_told_their_holes(cluster):
    scripted_ranks = cluster.world(4, on_failure="wait")
    for lost in ("n1", "n3"):
        cluster.admin("EvictNode", job="job", nodeId=lost)
    launchers = [launch(cluster, 1, "--workers=4") for _ in range(2)]
    processes = [variables_of(launcher, 1)[0] for launcher in launchers]
    cluster.await_state("READY", epoch=2)
    assert sorted((p["RANK"], p["WORLD_SIZE"]) for p in processes) == [("1", "4"), ("3", "4")]
    check_ranks_are_the_jobs(cluster, processes)
    succeed(scripted_ranks[::2], "finish")
    assert [launcher.wait(WAIT_LIMIT_S) for launcher in launchers] == [0, 0]


@pytest.mark.parametrize(("policy", "rank"), [("wait", "0"), ("shrink", "2")])
def test_a_restarted_process_is_told_the_rank_that_it_gets(cluster, policy, rank):
    command = [*SHOW, SCRIPTED_RANK, "join", f"do get never timeout={WAIT_LIMIT_S * 1000}"]
    launcher = launch(cluster, 3, "--on-failure", policy, "--restarts=1", command=command)
    variables_of(launcher, 3)
    os.kill(cluster.await_state("READY")["nodes"][0]["pid"], signal.SIGKILL)
    (process,) = variables_of(launcher, 1)
    assert (process["RANK"], process["WORLD_SIZE"]) == (rank, "3")
    assert (process["TORCHELASTIC_RESTART_COUNT"], process["TORCHELASTIC_MAX_RESTARTS"]) == (
        "1",
        "1",
    )
    until(lambda: cluster.await_state("READY", epoch=2)["presentCount"] == 3)
    check_ranks_are_the_jobs(cluster, [process])


def test_under_shrink_launchers_settle_for_fewer(cluster):
    launcher = launch(cluster, 2, "--workers=9", "--on-failure=shrink", "--settle-time=100ms")
    assert {p["WORLD_SIZE"] for p in variables_of(launcher, 2)} == {"2"}
    assert launcher.wait(WAIT_LIMIT_S) == 0


def test_a_command_that_never_joins_can_be_run_again_and_again(cluster):
    def loop(name):
        once = f"{MUSTER} run -n 1 --workers 2 --locality {name} -- sh -c 'echo $RANK'"
        return cluster.node("sh", "-c", " && ".join([once] * 4))

    for rank, host in enumerate([loop("a"), loop("b")]):
        assert [host.line() for _ in range(4)] == [str(rank)] * 4
        assert host.wait(WAIT_LIMIT_S) == 0


def test_a_launcher_for_a_full_job_is_refused_before_it_starts_anything(cluster):
    cluster.world(1)
    launcher = launch(cluster, 1, command=["echo", "started"])
    assert launcher.wait(WAIT_LIMIT_S) == 1
    assert 'job "job" is full' in launcher.logged()
    assert not launcher.stdout.read()


@pytest.mark.lengthy
def test_a_launcher_gives_up_at_the_join_timeout(cluster):
    launcher = launch(cluster, 1, "--workers=3", "--locality=here", "--join-timeout=2s")
    assert launcher.wait(WAIT_LIMIT_S) == 1
    assert "did not form in 2.0 s: 1 of 3 workers are here (1 on here)" in launcher.logged()


def test_a_launcher_gives_up_on_an_absent_scheduler(durable):
    durable.stop()
    launcher = launch(durable, 1, "--scheduler-timeout=200ms")
    assert launcher.wait(WAIT_LIMIT_S) == 1
    assert "no scheduler answered for 200 ms" in launcher.logged()


@pytest.mark.lengthy
def test_a_waiting_launcher_says_who_is_missing_and_can_be_stopped(cluster):
    launcher = launch(cluster, 2, "--workers=3", "--locality=here")
    until(lambda: "2 of 3 workers are here (2 on here), and 1 is missing" in launcher.logged())
    assert "1 of its launchers waits" in cluster.job()["message"]
    launcher.terminate()
    assert launcher.wait(WAIT_LIMIT_S) == 128 + signal.SIGTERM
    assert cluster.job()["message"] == 'there is no job "job"'


def test_launchers_outlast_a_restart_of_the_scheduler(durable):
    command = [*SHOW, "sh", "-c", f"read -r _; exec {SCRIPTED_RANK} join finish"]
    first = launch(durable, 1, "--workers=2", "--node-id=b", command=command)
    until(lambda: "launchers" in durable.job()["message"])
    durable.restart()
    second = launch(durable, 1, "--workers=2", "--node-id=a", command=command)
    processes = [variables_of(launcher, 1)[0] for launcher in (first, second)]
    durable.restart()
    for launcher in (first, second):
        launcher.tell("")
    assert [first.wait(WAIT_LIMIT_S), second.wait(WAIT_LIMIT_S)] == [0, 0]
    check_ranks_are_the_jobs(durable, processes)


def test_the_doctor_starts_without_ranks(durable):
    durable.stop()
    launcher = launch(durable, 1, "--workers=2", command=[MUSTER, "doctor"])
    assert launcher.wait(WAIT_LIMIT_S) == 1
    output = launcher.stdout.read().decode()
    assert "check the name" in output
    assert "is no setting" not in output
