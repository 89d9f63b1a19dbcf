"""The package as pip installs it, and PyTorch on it."""

import json
import os
import re
import shutil
import signal

import pytest
from gpus import IS_REAL, gpu_environment
from harness import (
    MUSTER,
    NEVER,
    PATIENCE,
    ROOT,
    environment,
    plain_build_only,
    run,
    until,
)
from pythons import EXAMPLES, RANKS, cases_in, doc_blocks, launch, script

pytestmark = [pytest.mark.slow, plain_build_only]
BUILDING = {"timeout": 1800, "env": dict(os.environ)}


@pytest.fixture(scope="module")
def interpreter():
    return run(ROOT / "tests/torch-python.sh", **BUILDING).stdout.strip()


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """A repository of the working tree, in which someone has made certificates."""
    copy = tmp_path_factory.mktemp("python") / "checkout"
    shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns("build", ".git"))
    author = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    for command in (["init"], ["add", "."], [*author, "commit", "-m", "A copy"]):
        run("git", *command, cwd=copy)
    run(MUSTER, "certs", "init", copy / "certs")
    return copy


@pytest.fixture(scope="module")
def dist(interpreter, checkout):
    """An sdist, and the wheel that is built from it."""
    directory = checkout.parent / "dist"
    run(interpreter, "-m", "build", "--outdir", directory, checkout / "client/python", **BUILDING)
    return directory


@pytest.fixture(scope="module")
def python(interpreter, dist):
    site = dist.parent / "site"
    command = ["-m", "pip", "install", "--no-deps", "--target", site, *dist.glob("*.whl")]
    run(interpreter, *command, **BUILDING)
    return [
        "env",
        f"PYTHONPATH={site}",
        "OMP_NUM_THREADS=1",
        "GLOO_SOCKET_IFNAME=lo",
        interpreter,
        "-B",
        "-u",
    ]


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_pip_gives_a_working_muster_run(dist, checkout, tmp_path, source):
    names = run("tar", "tzf", *dist.glob("*.tar.gz")).stdout
    assert "runtime/certs/authority.c" in names
    assert not re.search(r"\.(key|crt)$", names, re.MULTILINE)
    (wheel,) = dist.glob("*.whl")
    url = f"muster-runtime @ git+file://localhost{checkout}#subdirectory=client/python"
    run("/usr/bin/python3", "-m", "venv", tmp_path / "venv")
    programs = tmp_path / "venv/bin"
    run(programs / "pip", "install", wheel if source == "wheel" else url, **BUILDING)
    command = [programs / "muster", "run", "-n", 2, programs / "python", "-c"]
    run(*command, doc_blocks(uses_torch=False)[0], cwd=tmp_path)
    assert "scheduler" in run(programs / "musterd", "--help").stdout
    ignored = run(*command[:4], "grep", "SigIgn", "/proc/self/status").stdout.split()[1]
    assert not int(ignored, 16) >> (signal.SIGPIPE - 1) & 1
    for binary in (tmp_path / "venv").glob("lib/*/site-packages/muster/**/*.so*"):
        assert str(checkout.parent) not in run("readelf", "-d", binary).stdout


@pytest.mark.parametrize("transport", ["auto", "tls"])
def test_the_backend_on_three_ranks(python, transport):
    flags = ["--transport", transport]
    output = launch(3, *python, RANKS / "torch_cases.py", flags=flags, timeout=240).stdout
    assert sorted(output.split()[::2]) == sorted(cases_in("torch_cases.py") * 3)


@pytest.mark.parametrize("how", ["staged", "nccl"])
def test_the_backend_on_a_gpu(python, how):
    launcher = MUSTER, "run", "-n", 2, "--node-timeout", NEVER, "--cuda-implementation", how, "--"
    variables = gpu_environment(STAND_IN_ANY_POINTER="" if IS_REAL else 1)
    if not IS_REAL:
        # PyTorch's own libraries must not find them.
        variables["MUSTER_NCCL_PATH"] = f"{variables['LD_LIBRARY_PATH']}/libnccl.so.2"
        variables["LD_PRELOAD"] = f"{variables.pop('LD_LIBRARY_PATH')}/libcuda.so.1"
    output = run(*launcher, *python, RANKS / "torch_gpu.py", env=variables).stdout
    assert output.count("passed") == 2


@pytest.mark.parametrize("block", doc_blocks(uses_torch=True), ids=lambda text: str(len(text)))
def test_the_manuals_programs_run(python, block):
    launch(2, *python, "-c", block)


def test_ddp_follows_gloos_loss_curve(python):
    outputs = [
        launch(2, *python, EXAMPLES / "ddp.py", "--backend", name, timeout=600).stdout
        for name in ("muster", "gloo")
    ]
    ours, gloos = ([float(loss) for loss in re.findall(r"loss (\S+)", text)] for text in outputs)
    assert len(ours) > 20
    assert ours[-1] < ours[0] / 3
    assert ours == pytest.approx(gloos, abs=1e-5)


SUM = """
    import torch, torch.distributed as dist, muster.torch
    for _ in range({times}):
        dist.init_process_group({arguments})
        dist.all_reduce(total := torch.ones(1))
        print(dist.get_rank(), int(total))
        dist.destroy_process_group()
"""


def test_each_way_to_meet(cluster, python):
    assert run(*python, *script(SUM.format(times=1, arguments='"muster"'))).stdout == "0 1\n"
    for arguments, settings in [
        ('"muster", "muster://"', {}),
        (f'"gloo", "muster://{cluster.address}/other"', {"scheduler": None, "job": None}),
    ]:
        program = script(SUM.format(times=2, arguments=arguments))
        ranks = [cluster.node(*python, *program, workers=2, rank=i, **settings) for i in range(2)]
        for index, rank in enumerate(ranks):
            assert [rank.line(), rank.line(), rank.wait(PATIENCE)] == [f"{index} 2"] * 2 + [0]
    assert {job["state"] for job in cluster.admin("ListJobs")["jobs"]} == {"JOB_STATE_FINISHED"}


def test_a_death_in_ddp_is_named(cluster, python):
    program = script("""
        import torch
        torch.distributed.init_process_group("muster")
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(500, 500))
        print("ready")
        while True:
            model(torch.ones(500)).sum().backward()
    """)
    ranks = [cluster.node(*python, *program, workers=2, node_id=name) for name in "ab"]
    assert [rank.line() for rank in ranks] == ["ready"] * 2
    ranks[1].kill()
    assert ranks[0].wait(PATIENCE) == 1
    assert "rank 1 (node b) was lost" in ranks[0].logged()


def test_ctrl_c_ends_a_backward_pass(cluster, python):
    program = script("""
        import os, signal, sys, threading, time, torch
        torch.distributed.init_process_group("muster")
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(5, 5))
        def is_waiting():
            frame = sys._current_frames()[threading.main_thread().ident]
            has_future = any(thread.name == "muster-futures" for thread in threading.enumerate())
            return has_future and frame.f_code.co_name == "_engine_run_backward"
        def interrupt():
            while not is_waiting():
                time.sleep(0.05)
            os.kill(os.getpid(), signal.SIGINT)
        threading.Thread(target=interrupt, daemon=True).start()
        sys.stdin.read() if torch.distributed.get_rank() else model(torch.ones(5)).sum().backward()
    """)
    waiter, _ = (cluster.node(*python, *program, workers=2, rank=i) for i in range(2))
    assert waiter.wait(PATIENCE) == -signal.SIGINT, waiter.logged()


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
def agent(cluster, certs, python, tmp_path):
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
        command = [*python, "-m", "torch.distributed.run", *meeting, *flags, "worker.py", backend]
        return cluster.spawn(*command, cwd=tmp_path)

    return start


@pytest.mark.parametrize(("backend", "listeners"), [("muster", 1), ("gloo", 2)])
def test_torchrun_meets_without_a_tcp_store(cluster, agent, tmp_path, backend, listeners):
    (tmp_path / "stop").touch()
    agents = [agent(backend, "--nnodes", 2) for _ in range(2)]
    assert [one.line() for one in agents] == [f"size 2 listeners {listeners}"] * 2
    assert [one.wait(PATIENCE) for one in agents] == [0, 0]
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
    assert first.wait(PATIENCE) == 0


def test_torchrun_without_restarts_fails_the_job(cluster, agent, tmp_path):
    agents = [agent("muster", "--nnodes", 2) for _ in range(2)]
    assert all(one.line() for one in agents)
    (tmp_path / f"crash-{agents[0].pid}").touch()
    assert [one.wait(PATIENCE) for one in agents] == [1, 1]
    assert cluster.job()["state"] == "JOB_STATE_FAILED"


def await_world(rank, size):
    while (line := rank.expect("world"))["size"] != size:
        pass
    return line


def final_line(rank):
    while (line := rank.answer())["what"] != "end":
        pass
    assert rank.wait(PATIENCE) == 0, rank.logged()
    return line


def test_any_number_of_ranks_train_the_same_model(python):
    ends = []
    for size in (1, 3):
        output = launch(size, *python, RANKS / "elastic_rank.py", 60).stdout
        ends += [json.loads(line) for line in output.splitlines() if '"end"' in line]
    assert [end["step"] for end in ends] == [60] * 4
    assert ends[1]["weights"] == ends[2]["weights"] == ends[3]["weights"]
    assert ends[1]["weights"] == pytest.approx(ends[0]["weights"], abs=1e-9)


@pytest.mark.parametrize("policy", ["shrink", "wait"])
def test_elastic_outlives_a_death_a_pre_emption_and_a_resize(cluster, python, policy):
    def start(name):
        command = [*python, RANKS / "elastic_rank.py"]
        return cluster.node(*command, workers=3, on_failure=policy, node_id=name)

    a, b, c = (start(name) for name in "abc")
    assert all(rank.expect("world")["step"] == 1 for rank in (a, b, c))
    a.kill()
    d = start("d")
    assert await_world(d, 3)["step"] > 1
    assert "rank 0 (node a) was lost" in b.expect("world")["failure"]
    b.terminate()
    assert final_line(b)["has_left"]
    e = start("e")
    await_world(e, 3)
    cluster.await_state("READY")
    run(MUSTER, "scale", "job", "--remove", "c", "--wait", *cluster.flags("admin"))
    assert final_line(c)["has_left"]
    run(MUSTER, "kv", "set", "job", "stop", "yes", *cluster.flags("admin"))
    ends = [final_line(rank) for rank in (d, e)]
    assert [end.pop("rank") for end in ends] in ([0, 1], [1, 0])
    assert ends[0] == ends[1]
    assert (ends[0]["size"], ends[0]["has_left"]) == (2, False)
    assert cluster.job()["state"] == "JOB_STATE_FINISHED"


def test_the_elastic_example_replaces_a_killed_rank(cluster, python, spawn):
    flags = [*cluster.flags("node"), "--job", "job", "--on-failure", "wait", "--restarts", 1]
    command = [*python, EXAMPLES / "elastic.py", "--steps", 1000]
    launcher = spawn(MUSTER, "run", "-n", 2, *flags, "--node-timeout", NEVER, *command)
    assert launcher.line().startswith("step 0")
    os.kill(until(cluster.pids)[1], signal.SIGKILL)
    assert launcher.wait(5 * PATIENCE) == 0
    output = (launcher.unread + launcher.stdout.read()).decode()
    ends = re.findall(r"1000 steps, test accuracy (\S+), weights' crc32 (\w+)", output)
    assert "on 2 ranks, after a pause" in output
    assert ends[0] == ends[1]
    assert float(ends[0][0]) > 0.8
    undisturbed = launch(2, *command, timeout=600).stdout
    assert undisturbed.count(ends[0][1]) == 2


def test_a_child_of_an_elastic_rank_can_be_terminated(python):
    program = script("""
        import multiprocessing, signal, torch, muster.torch
        model = torch.nn.Linear(1, 1)
        with muster.torch.Elastic(model, torch.optim.SGD(model.parameters(), 1)):
            child = multiprocessing.Process(target=signal.raise_signal, args=[signal.SIGTERM])
            child.start()
            child.join()
            print(child.exitcode)
    """)
    assert run(*python, *program, env=environment()).stdout == "-15\n"


def test_elastic_refuses_what_it_cannot_copy(python):
    program = script("""
        import torch, muster.torch
        class Odd:
            def state_dict(self): return {"when": [print]}
        model = torch.nn.Linear(1, 1)
        muster.torch.Elastic(model, torch.optim.SGD(model.parameters(), 1), extras=[Odd()])
    """)
    errors = run(*python, *program, status=1, env=environment()).stderr
    assert "state[2]['when'][0] is of type builtin_function_or_method" in errors
