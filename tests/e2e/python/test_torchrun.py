"""The backend under PyTorch's own launchers, with a scheduler and without one."""

import os
import shlex
from pathlib import Path

import network
import pytest
from harness import BUILD, NEVER, WAIT_LIMIT_S, environment, plain_build_only, run, until

pytestmark = [pytest.mark.slow, plain_build_only]

WORKER = """
import os, subprocess, sys, time, torch, torch.distributed as dist
dist.init_process_group(sys.argv[1])
sockets = subprocess.check_output(["ss", "-Hltnp"], text=True)
print("size", dist.get_world_size(), "listeners", sockets.count(f"pid={os.getpid()},"), flush=True)
while True:
    dist.all_reduce(stop := torch.tensor(int(os.path.exists("stop"))))
    if stop:
        break
    if os.path.exists(f"crash-{os.getppid()}"):
        os.unlink(f"crash-{os.getppid()}")
        os._exit(3)
    time.sleep(0.02)
"""


@pytest.fixture
def agent(cluster, certs, torch_python, tmp_path):
    (tmp_path / "worker.py").write_text(WORKER)

    def start(backend, *flags):
        meeting = [
            "--rdzv-backend",
            "muster",
            "--rdzv-endpoint",
            cluster.address,
            "--rdzv-id",
            "job",
        ]
        meeting += ["--rdzv-conf", f"tls_dir={certs / 'node'},settle_time=0,node_timeout={NEVER}"]
        command = [
            *torch_python,
            "-m",
            "torch.distributed.run",
            *meeting,
            *flags,
            "worker.py",
            backend,
        ]
        return cluster.spawn(*command, cwd=tmp_path)

    return start


@pytest.mark.parametrize("backend", ["muster", "gloo"])
def test_torchrun_meets_without_a_tcp_store(cluster, agent, tmp_path, backend):
    (tmp_path / "stop").touch()
    agents = [agent(backend, "--nnodes", 2) for _ in range(2)]
    assert [one.line() for one in agents] == ["size 2 listeners 1"] * 2
    assert [one.wait(WAIT_LIMIT_S) for one in agents] == [0, 0]
    for job in ("job", "job/workers"):
        assert cluster.job(job)["state"] == "JOB_STATE_FINISHED"


def test_torchrun_grows_restarts_and_shrinks(cluster, agent, tmp_path):
    flags = ["muster", "--nnodes", "1:2", "--max-restarts", 5]
    first = agent(*flags)
    assert first.line().startswith("size 1")
    second = agent(*flags)
    assert [one.line()[:6] for one in (first, second)] == ["size 2"] * 2
    (tmp_path / f"crash-{second.pid}").touch()
    assert [one.line()[:6] for one in (first, second)] == ["size 2"] * 2
    second.terminate()
    assert first.line().startswith("size 1")
    (tmp_path / "stop").touch()
    assert first.wait(WAIT_LIMIT_S) == 0


def test_torchrun_without_restarts_fails_the_job(cluster, agent, tmp_path):
    agents = [agent("muster", "--nnodes", 2) for _ in range(2)]
    assert all(one.line() for one in agents)
    (tmp_path / f"crash-{agents[0].pid}").touch()
    assert [one.wait(WAIT_LIMIT_S) for one in agents] == [1, 1]
    assert cluster.job()["state"] == "JOB_STATE_FAILED"


SUMS = """
import os, sys, torch, torch.distributed as dist

def train(*place):
    default, side = sys.argv[1:3]
    meeting = dict(init_method=place[1], rank=place[0], world_size=2) if place else {}
    for _ in range(2 if default == "muster" and not place else 1):
        dist.init_process_group(default, **meeting)
        if "die" in sys.argv and dist.get_rank() == 0:
            os._exit(0)
        dist.all_reduce(total := torch.ones(1))
        dist.all_reduce(total, group=dist.new_group(backend=side))
        dist.destroy_process_group()
    os.write(1, b"%d\\n" % total)

if __name__ == "__main__" and "spawn" in sys.argv:
    torch.multiprocessing.start_processes(train, (sys.argv[-1],), 2, start_method=sys.argv[-2])
elif __name__ == "__main__":
    train()
"""
TORCHRUN = ["-m", "torch.distributed.run"]


@pytest.fixture
def sums(tmp_path):
    """The private scheduler of a group must go when the group has."""
    (tmp_path / "sums.py").write_text(SUMS)
    yield tmp_path / "sums.py"
    until(lambda: not list(Path(os.environ["TMPDIR"]).glob("muster-run-*")))


@pytest.mark.parametrize("default", ["muster", "gloo"])
def test_plain_torchrun_needs_no_set_up_on_one_host(each_torch_python, sums, default):
    command = [*each_torch_python, *TORCHRUN, "--standalone", "--nproc-per-node", 2]
    assert run(*command, sums, default, "muster").stdout == "4\n" * 2


@pytest.mark.parametrize("method", ["spawn", "fork"])
def test_nor_does_multiprocessing(torch_python, sums, method):
    arguments = "muster", "muster", "spawn", method, f"file://{sums.parent}/store"
    assert run(*torch_python, sums, *arguments).stdout == "4\n" * 2


def test_the_private_scheduler_outlives_rank_0_and_names_it(torch_python, sums):
    command = [*torch_python, *TORCHRUN, "--standalone", "--nproc-per-node", 2]
    errors = run(*command, sums, "muster", "muster", "die", status=1).stderr
    assert "rank 0 (node rank-0) was lost" in errors


def test_across_hosts_the_error_gives_commands_that_work(lan, torch_python, sums, spawn):
    hosts = lan(2)
    hosts.names.write_text("".join(f"{network.ipv4(i)} host{i}\n" for i in (1, 2)))
    meeting = ["--nnodes", 2, "--master-addr", "host1", sums, "muster", "muster"]
    agents = [
        spawn(*hosts.on(i + 1), *torch_python, *TORCHRUN, "--node-rank", i, *meeting)
        for i in range(2)
    ]
    assert [agent.wait(WAIT_LIMIT_S) for agent in agents] == [1, 1]
    assert all("ranks are on 2 hosts" in agent.logged() for agent in agents)

    lines = [line.removeprefix("[rank1]: ") for line in agents[1].logged().splitlines()]
    certs, scheduler, job = (shlex.split(line) for line in lines if line.startswith("    muster"))
    variables = environment() | {"PATH": f"{BUILD / 'bin'}:{os.environ['PATH']}"}
    options = {"env": variables | {"PYTHONPATH": str(BUILD / "python")}, "cwd": sums.parent}
    run(*hosts.on(1), *certs, **options)
    assert spawn(*hosts.on(1), *scheduler, **options).line().startswith("listening")
    launchers = [spawn(*hosts.on(host), *job, **options) for host in (1, 2)]
    assert [(one.line(), one.wait(WAIT_LIMIT_S)) for one in launchers] == [("4", 0)] * 2
