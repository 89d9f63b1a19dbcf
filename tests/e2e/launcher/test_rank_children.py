"""A rank's child processes inherit its variables, but never take its place in the job."""

import os
import re
import socket
from pathlib import Path

import pytest
from harness import MUSTER, NEVER, SCRIPTED_RANK, environment, succeed, until
from harness.pythons import built_python, launch, script, without_thread_sanitizer

pytestmark = without_thread_sanitizer

CHILD = """
import muster, sys
try:
    with muster.join(**eval(sys.argv[1])) as node, node.world() as world:
        print("child", node.id, world.rank, world.size)
except muster.InvalidArgumentError as error:
    print("child", error)
"""

# Joins, and then runs the statement on each line of its input.
PARENT = """
import muster, os, shlex, subprocess, sys

def child(options={}):
    return [sys.executable, "-B", "-c", sys.argv[1], repr(options)]

def orphan():
    # The child starts only when the shell that made it has gone.
    wait = 'while [ -e /proc/$$ ]; do sleep 0.01; done'
    os.system(f"({wait}; exec {shlex.join(child())}) &")

def fork():
    if os.fork() == 0:
        program, sys.argv[1] = sys.argv[1], "{}"
        exec(program, {})
        os._exit(0)
    os.wait()

node = muster.join()
print("joined", flush=True)
for line in sys.stdin:
    exec(line)
"""
ALONE = "child alone 0 1"
STILL_IN_JOB = "print(node.world().size, flush=True)"

PLACES = {
    "node id": {"MUSTER_NODE_ID": "a"},
    "rank": {"MUSTER_RANK": "0"},
    "slurm": {"SLURM_PROCID": "0", "SLURM_NTASKS": "1"},
    "pod": {"JOB_COMPLETION_INDEX": "0"},
}


def start_parent(cluster, spawn, place, **options):
    variables = environment(
        scheduler=cluster.address, tls_dir=cluster.certs / "node", job="job", workers=1
    )
    variables |= {"MUSTER_NODE_TIMEOUT": NEVER, "PYTHONUNBUFFERED": "1"} | PLACES.get(place, {})
    launcher = [MUSTER, "run", "-n", 1, "--"] if place == "muster run" else []
    command = [*launcher, *built_python(), "-c", PARENT, CHILD]
    parent = spawn(*command, env=variables, **options)
    assert parent.line() == "joined"
    return parent


def claim_of(process):
    pattern = re.compile(rf"@(muster-rank-\w+-{process.pid})$", re.MULTILINE)
    return until(lambda: pattern.search(Path("/proc/net/unix").read_text(errors="replace")))[1]


def ask(parent, statement):
    parent.tell(statement)
    return parent.line()


@pytest.mark.parametrize("place", ["muster run", *PLACES])
def test_children_run_alone(cluster, spawn, place):
    parent = start_parent(cluster, spawn, place, start_new_session=True)
    assert ask(parent, "subprocess.run(child())") == ALONE
    assert ask(parent, "subprocess.run(child(), start_new_session=True)") == ALONE
    assert ask(parent, "os.system(shlex.join(child()) + '; true')") == ALONE
    assert ask(parent, "orphan()") == ALONE
    assert ask(parent, "fork()") == ALONE
    assert ask(parent, STILL_IN_JOB) == "1"
    assert not cluster.job().get("formerNodes")


@pytest.mark.parametrize("place", ["muster run", "node id"])
def test_the_place_stays_claimed_after_the_node_has_finished(cluster, spawn, place):
    parent = start_parent(cluster, spawn, place)
    assert ask(parent, "node.finish(); node.close(); subprocess.run(child())") == ALONE
    assert ask(parent, "fork()") == ALONE
    assert ask(parent, "node = muster.join(); print(node.id)") != "alone"


def test_a_child_that_asks_for_more_is_told_why_it_cannot_have_it(cluster, spawn):
    parent = start_parent(cluster, spawn, "node id")
    for options in ({"workers": 2}, {"scheduler": cluster.address}):
        answer = ask(parent, f"subprocess.run(child({options}))")
        assert f"inherited MUSTER_NODE_ID=a from process {parent.pid}" in answer


def test_a_child_may_name_a_place_of_its_own(cluster, spawn):
    parent = start_parent(cluster, spawn, "node id")
    assert ask(parent, "subprocess.run(child({'job': 'other'}))") == "child a 0 1"
    assert ask(parent, STILL_IN_JOB) == "1"
    done = "node.finish(); subprocess.run(child({'node_id': 'b'}))"
    assert ask(parent, done) == "child b 0 1"


def test_a_child_with_its_own_id_does_not_ask_for_the_inherited_rank(cluster, spawn):
    parent = start_parent(cluster, spawn, "rank")
    # The job has no room for a second node, which is better than losing its first.
    assert ask(parent, "print(subprocess.run(child({'node_id': 'b'})).returncode)") == "1"
    assert ask(parent, STILL_IN_JOB) == "1"


def test_a_launcher_in_a_rank_starts_a_job_of_its_own(cluster, spawn):
    parent = start_parent(cluster, spawn, "muster run")
    parent.tell(f"subprocess.run([{MUSTER!r}, 'run', '-n', '2', *child()], stdin=-3)")
    assert sorted(parent.line().split()[2:] for _ in range(2)) == [["0", "2"], ["1", "2"]]
    assert ask(parent, STILL_IN_JOB) == "1"


def test_a_wrapper_may_run_programs_one_after_another():
    program = [*built_python(), "-c", CHILD, "{}"]
    result = launch(2, "sh", "-c", '"$@"; "$@"', "sh", *program, flags=["--node-id=h"])
    assert sorted(result.stdout.splitlines()) == ["child h-0 0 2"] * 2 + ["child h-1 1 2"] * 2


def test_an_unrelated_process_replaces_the_holder(cluster):
    old = cluster.world(1, on_failure="wait")[0]
    new = cluster.scripted_rank(node_id="n0", workers=1, on_failure="wait")
    succeed([new], "join")
    assert [node["pid"] for node in cluster.job()["nodes"]] == [new.pid] != [old.pid]


def test_a_child_that_joined_first_does_not_keep_its_parent_out():
    program = f"""
        import muster, subprocess, sys
        child = subprocess.Popen([{SCRIPTED_RANK!r}], stdin=-1, stdout=-1, bufsize=0)
        child.stdin.write(b"join\\nfinish\\n")
        child.stdout.readline(), child.stdout.readline()
        with muster.join() as node:
            print(node.id)
        child.communicate()
        subprocess.run([sys.executable, "-B", "-c", sys.argv[1], "{{}}"])
    """
    result = launch(1, *built_python(), *script(program), CHILD, flags=["--node-id=h"])
    assert result.stdout.splitlines() == ["h-0", ALONE]


@pytest.mark.skipif(os.geteuid() != 0, reason="changing users needs root")
def test_another_users_socket_is_no_claim(cluster, spawn):
    """This process listens, as another user, on the name that an ancestor's claim would have."""
    parent = start_parent(cluster, spawn, "node id")
    name = claim_of(parent).rpartition("-")[0]
    assert ask(parent, "node.finish(); print('finished')") == "finished"
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"\0{name}-{os.getpid()}")
        os.seteuid(65534)
        try:
            listener.listen()
        finally:
            os.seteuid(0)
        assert ask(start_parent(cluster, spawn, "node id"), "print(node.id)") == "a"


def test_a_claim_is_found_after_its_backlog_has_filled(cluster, spawn):
    parent = start_parent(cluster, spawn, "node id")
    name = claim_of(parent)
    failure = 0
    while failure == 0:
        with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK) as probe:
            failure = probe.connect_ex(f"\0{name}")
    assert ask(parent, "subprocess.run(child())") == ALONE
