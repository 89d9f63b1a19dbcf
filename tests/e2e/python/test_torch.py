"""The PyTorch backend."""

import re
import signal

import pytest
from harness import MUSTER, NEVER, WAIT_LIMIT_S, plain_build_only, run
from harness.gpus import IS_REAL, gpu_environment
from harness.pythons import EXAMPLES, RANKS, cases_in, doc_blocks, launch, script

pytestmark = plain_build_only
slow = pytest.mark.slow


@pytest.mark.parametrize("transport", ["auto", pytest.param("tls", marks=slow)])
def test_the_backend_on_three_ranks(each_torch_python, transport):
    flags = ["--transport", transport, "--keep-gloo"]
    output = launch(3, *each_torch_python, RANKS / "torch_cases.py", flags=flags, timeout=600)
    assert sorted(output.stdout.split()[::2]) == sorted(cases_in("torch_cases.py") * 3)


@slow
@pytest.mark.parametrize("how", ["staged", "nccl"])
def test_the_backend_on_a_gpu(each_torch_python, how):
    launcher = MUSTER, "run", "-n", 2, "--node-timeout", NEVER, "--cuda-implementation", how, "--"
    variables = gpu_environment(STAND_IN_ANY_POINTER="" if IS_REAL else 1)
    if not IS_REAL:
        # PyTorch's own libraries must not find them.
        variables["MUSTER_NCCL_PATH"] = f"{variables['LD_LIBRARY_PATH']}/libnccl.so.2"
        variables["LD_PRELOAD"] = f"{variables.pop('LD_LIBRARY_PATH')}/libcuda.so.1"
    output = run(*launcher, *each_torch_python, RANKS / "torch_gpu.py", env=variables).stdout
    assert output.count("passed") == 2


@slow
@pytest.mark.skipif(not IS_REAL, reason="PyTorch's NCCL needs a real GPU")
def test_each_way_to_name_a_backend_on_a_gpu(each_torch_python):
    command = MUSTER, "run", "-n", 2, "--", *each_torch_python, RANKS / "torch_gpu_groups.py"
    assert run(*command, env=gpu_environment(), timeout=600).stdout.count("passed") == 2 * 7


@slow
@pytest.mark.parametrize("block", doc_blocks(uses_torch=True), ids=lambda text: str(len(text)))
def test_the_manuals_programs_run(torch_python, block):
    launch(2, *torch_python, "-c", block)


@slow
def test_ddp_follows_gloos_loss_curve(torch_python):
    outputs = [
        launch(
            2,
            *torch_python,
            EXAMPLES / "ddp.py",
            "--backend",
            name,
            flags=["--keep-gloo"],
            timeout=600,
        ).stdout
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


@slow
def test_each_way_to_meet(cluster, torch_python):
    assert run(*torch_python, *script(SUM.format(times=1, arguments='"muster"'))).stdout == "0 1\n"
    for arguments, settings in [
        ('"muster", "muster://"', {}),
        (f'"gloo", "muster://{cluster.address}/other"', {"scheduler": None, "job": None}),
    ]:
        program = script(SUM.format(times=2, arguments=arguments))
        ranks = [
            cluster.node(*torch_python, *program, workers=2, rank=i, **settings) for i in range(2)
        ]
        for index, rank in enumerate(ranks):
            assert [rank.line(), rank.line(), rank.wait(WAIT_LIMIT_S)] == [f"{index} 2"] * 2 + [0]
    assert {job["state"] for job in cluster.admin("ListJobs")["jobs"]} == {"JOB_STATE_FINISHED"}


@slow
def test_a_death_in_ddp_is_named(cluster, torch_python):
    program = script("""
        import torch
        torch.distributed.init_process_group("muster")
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(500, 500))
        print("ready")
        while True:
            model(torch.ones(500)).sum().backward()
    """)
    ranks = [cluster.node(*torch_python, *program, workers=2, node_id=name) for name in "ab"]
    assert [rank.line() for rank in ranks] == ["ready"] * 2
    ranks[1].kill()
    assert ranks[0].wait(WAIT_LIMIT_S) == 1
    assert "rank 1 (node b) was lost" in ranks[0].logged()


@slow
def test_ctrl_c_ends_a_backward_pass(cluster, each_torch_python):
    program = script("""
        import os, signal, sys, threading, time, torch
        from muster.torch import interrupts
        torch.distributed.init_process_group("muster")
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(5, 5))
        def is_waiting():
            frame = sys._current_frames()[threading.main_thread().ident]
            return interrupts.unfinished and frame.f_code.co_name == "_engine_run_backward"
        def interrupt():
            while not is_waiting():
                time.sleep(0.05)
            os.kill(os.getpid(), signal.SIGINT)
        threading.Thread(target=interrupt, daemon=True).start()
        sys.stdin.read() if torch.distributed.get_rank() else model(torch.ones(5)).sum().backward()
    """)
    waiter, _ = (cluster.node(*each_torch_python, *program, workers=2, rank=i) for i in range(2))
    # In 2.11 no Python code runs between the failed backward pass and the script's end.
    status = 1 if "torch-2.11" in " ".join(each_torch_python) else -signal.SIGINT
    assert waiter.wait(WAIT_LIMIT_S) == status, waiter.logged()
    assert "KeyboardInterrupt" in waiter.logged()


@slow
def test_each_device_gets_the_backend_that_is_named_for_it(each_torch_python):
    """PyTorch's fake backend stands for NCCL, which cannot start without a GPU."""
    program = script("""
        import torch, torch.distributed as dist, torch.testing._internal.distributed.fake_pg
        dist.init_process_group("cpu:muster,cuda:fake")
        for group in (dist.group.WORLD, dist.new_group(backend="cuda:fake,cpu:gloo")):
            dist.all_reduce(total := torch.ones(1), group=group)
            kinds = [type(group._get_backend(torch.device(one))) for one in ("cpu", "cuda")]
            print(int(total), kinds[0].__module__[:6], kinds[1].__name__, dist.get_backend(group))
        dist.destroy_process_group()
    """)
    lines = set(launch(2, *each_torch_python, *program).stdout.splitlines())
    names = "cpu:muster,cuda:fake", "cuda:fake,cpu:gloo"
    assert lines == {f"2 muster FakeProcessGroup {name}" for name in names}


@slow
def test_a_group_may_be_bound_to_a_device_and_checked_in_detail(torch_python):
    program = script("""
        import torch, torch.distributed as dist
        dist.init_process_group("muster", device_id=torch.device("cpu", 0))
        pair = dist.new_group([0, 2])
        if dist.get_rank() != 1:
            dist.all_reduce(total := torch.ones(1), group=pair)
            print(int(total), pair.bound_device_id)
        dist.barrier()
    """)
    for level in ("OFF", "DETAIL"):
        output = launch(3, "env", f"TORCH_DISTRIBUTED_DEBUG={level}", *torch_python, *program)
        assert output.stdout == "2 cpu:0\n" * 2


@slow
def test_a_release_that_is_too_old_is_refused_by_name(torch_python):
    program = script("""
        import torch
        torch.__version__ = "2.10.0"
        import muster.torch
    """)
    errors = run(*torch_python, *program, status=1).stderr
    assert "Muster needs PyTorch 2.11 or later, but this is 2.10.0" in errors
