"""In a container a program is process 1: it gets no signal that it has not asked for, and it
inherits every orphan."""

import contextlib
import errno
import os
import signal
from pathlib import Path

import pytest
from harness import (
    MUSTER,
    MUSTERD,
    NEVER,
    TRAIN,
    WAIT_LIMIT_S,
    environment,
    process_state,
    run,
    until,
)
from harness.isolation import ALONE, children, running, status_of


@pytest.fixture
def start(namespaces, spawn):
    with contextlib.ExitStack() as started:
        yield lambda *command, **options: started.enter_context(
            running(spawn, *ALONE, *command, **options)
        )


def scheduler(certs):
    return [MUSTERD, "scheduler", "--listen", "127.0.0.1:0", "--tls-dir", certs / "scheduler"]


def launcher(*command):
    return [MUSTER, "run", "-n", 2, "--kill-after", NEVER, "--", *command]


def stop(process, how=signal.SIGTERM):
    assert status_of(process.one)["NSpid"][-1] == "1"
    os.kill(process.one, how)
    return process.wait(WAIT_LIMIT_S)


def open_if_read(fifo):
    try:
        return os.fdopen(os.open(fifo, os.O_WRONLY | os.O_NONBLOCK), "w")
    except OSError as error:
        if error.errno != errno.ENXIO:
            raise
        return None


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT])
def test_the_scheduler_stops(start, certs, how):
    process = start(*scheduler(certs))
    assert process.line().startswith("listening on ")
    assert stop(process, how) == 0
    assert "stopping" in process.logged()


@pytest.mark.parametrize(("trap", "status"), [("", 143), ("trap 'exit 0' TERM;", 0)])
def test_the_launcher_stops_its_ranks_and_cleans_up(start, trap, status):
    process = start(*launcher("sh", "-c", f"{trap} echo up; while :; do sleep 0.05; done"))
    assert [process.line(), process.line()] == ["up"] * 2
    assert stop(process) == status
    assert not list(Path(os.environ["TMPDIR"]).iterdir())


@pytest.mark.parametrize(("program", "status"), [("scheduler", 0), ("launcher", 143)])
def test_a_signal_during_start_up_is_not_lost(start, certs, tmp_path, program, status):
    """A pipe in place of OpenSSL's configuration holds each at its first use of that library."""
    gate = tmp_path / "openssl.cnf"
    os.mkfifo(gate)
    command = scheduler(certs) if program == "scheduler" else launcher("sleep", 1000)
    process = start(*command, env=environment() | {"OPENSSL_CONF": str(gate)})
    with until(lambda: open_if_read(gate)):
        os.kill(process.one, signal.SIGTERM)
        gate.unlink()
    assert process.wait(WAIT_LIMIT_S) == status, process.logged()


@pytest.mark.parametrize("command", [[MUSTER, "bench"], [TRAIN]], ids=["bench", "example"])
def test_a_program_that_waits_for_its_job_stops(start, cluster, command):
    settings = {"scheduler": cluster.address, "tls_dir": cluster.certs / "node", "workers": 2}
    process = start(*command, env=environment(job="job", **settings))
    until(cluster.node_states)
    assert stop(process) == 143


def test_the_launcher_reaps_the_orphans_of_ranks_and_of_strangers(start):
    orphan = "(sleep 1000 >/dev/null 2>&1 &)"
    process = start(*launcher("sh", "-c", f"{orphan}; echo up; exec tail -f /dev/null"))
    assert [process.line(), process.line()] == ["up"] * 2
    (supervisor,) = children(process.one)
    # As `kubectl exec` would leave one.
    run("nsenter", "--pid", "--target", process.one, "sh", "-c", orphan)

    def orphans():
        found = run("pgrep", "-x", "-P", f"{process.one},{supervisor}", "sleep", status=None)
        return [int(pid) for pid in found.stdout.split()]

    until(lambda: len(orphans()) == 3)
    doomed = orphans()
    for pid in doomed:
        os.kill(pid, signal.SIGKILL)
    until(lambda: all(process_state(pid) is None for pid in doomed))
    assert stop(process) == 143
