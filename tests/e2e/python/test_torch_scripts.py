"""Scripts that were written for torchrun, under `muster run`."""

import signal
import sys
import textwrap

import pytest
from harness import MUSTER, NEVER, WAIT_LIMIT_S, environment, plain_build_only, run
from harness.pythons import launch, script

pytestmark = plain_build_only
slow = pytest.mark.slow

WHERE = """
    import os, subprocess, sys, time, torch, torch.distributed as dist
    def where(group=None):
        dist.all_reduce(total := torch.ones(1), group=group)
        kind = type((group or dist.group.WORLD)._get_backend(total.device))
        return f"{int(total)} {'muster' if 'muster' in kind.__module__ else kind.__name__}"
"""


def program(text):
    return script(textwrap.dedent(WHERE) + textwrap.dedent(text))


def test_gloo_and_no_backend_run_on_musters_links(each_torch_python):
    text = program("""
        rank, address = int(os.environ["RANK"]), "tcp://{MASTER_ADDR}:{MASTER_PORT}"
        by_address = dict(init_method=address.format(**os.environ), rank=rank, world_size=2)
        for backend, options in [("gloo", {}), (None, {}), ("gloo", by_address)]:
            dist.init_process_group(backend, **options)
            side = dist.new_group(backend="gloo")
            dist.monitored_barrier(side)
            torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1), process_group=side)
            ports = subprocess.check_output(["ss", "-Hltnp"], text=True).count(f"={os.getpid()},")
            print(where(), where(side), dist.get_backend(side), dist.get_rank() == rank, ports)
            dist.destroy_process_group()
    """)
    result = launch(2, *each_torch_python, *text)
    assert result.stdout == "2 muster 2 muster gloo True 1\n" * 6
    assert result.stderr.count("Gloo's groups run on Muster's links") == 1


@slow
def test_a_flag_keeps_the_real_gloo(each_torch_python):
    text = program('dist.init_process_group("gloo"); print(where()); dist.barrier()')
    result = launch(2, *each_torch_python, *text, flags=["--keep-gloo"])
    assert result.stdout.count("2 ProcessGroupGloo\n") == 2
    assert "Muster's links" not in result.stderr


@slow
def test_a_script_may_choose_its_own_ranks_and_store(torch_python, tmp_path):
    text = program(f"""
        rank = 2 - int(os.environ["RANK"])
        dist.init_process_group("gloo", "file://{tmp_path}/store", rank=rank, world_size=3)
        dist.all_gather_object(ranks := [None] * 3, int(os.environ["RANK"]))
        print(where(), *ranks)
    """)
    assert launch(3, *torch_python, *text).stdout == "3 muster 2 1 0\n" * 3


@pytest.mark.parametrize("lack", ["package", "autoload"])
def test_the_real_gloo_is_never_used_unawares(cluster, tmp_path, lack):
    for name in ["torch"] + ["muster"] * (lack == "autoload"):
        (tmp_path / f"{name}.py").write_text("")
    variables = {
        "PYTHONPATH": str(tmp_path),
        "TORCH_DEVICE_BACKEND_AUTOLOAD": str(int(lack == "package")),
    }

    def start(*flags, status=0):
        command = MUSTER, "run", "-n", 1, *flags, "--", sys.executable, "-c", "print('ran')"
        result = run(*command, env=environment() | variables, status=status)
        return result.stdout, "does not load Muster" in result.stderr

    assert start() == ("ran\n", True)
    assert start(*cluster.flags("node"), "--job", "job", status=1) == ("", True)
    assert start(*cluster.flags("node"), "--job", "job", "--keep-gloo") == ("ran\n", False)


def test_a_shell_script_cannot_use_the_real_gloo_unawares(cluster, torch_python):
    text = program("dist.init_process_group('gloo'); print(where())")

    def start(variable, *flags, status=0):
        command = "sh", "-c", f'{variable} "$@"', "sh", *torch_python, *text
        flags = *cluster.flags("node"), "--job", "job", *flags
        return run(MUSTER, "run", "-n", 1, *flags, "--", *command, status=status)

    unloaded = "TORCH_DEVICE_BACKEND_AUTOLOAD=0"
    refusal = start(unloaded, status=1).stderr
    assert "RuntimeError" in refusal
    assert refusal.count("unsupported gloo device") == 2
    assert start(unloaded, "--keep-gloo").stdout == "1 ProcessGroupGloo\n"
    assert start("MUSTER_KEEP_GLOO=1").stdout == "1 ProcessGroupGloo\n"


@slow
def test_rpc_works_and_is_said_to_be_unencrypted(torch_python):
    text = program("""
        from torch.distributed import rpc
        rpc.init_rpc(f"w{os.environ['RANK']}", rank=int(os.environ["RANK"]), world_size=2)
        print(int(rpc.rpc_sync("w0", torch.neg, (torch.ones(1),))))
        rpc.shutdown()
    """)
    result = launch(2, *torch_python, *text)
    assert result.stdout == "-1\n" * 2
    assert result.stderr.count("rpc uses its own links, unencrypted") == 1


@slow
def test_a_group_outlasts_elastic_and_autograd_sees_no_strided_write(each_torch_python):
    text = program("""
        from muster.torch import Elastic
        dist.init_process_group("gloo")
        model = torch.nn.Linear(2, 2)
        with Elastic(model, torch.optim.SGD(model.parameters())) as elastic:
            for _ in elastic.steps(2):
                model(torch.ones(2)).sum().backward()
                elastic.step()
        loss = model(torch.ones(2, requires_grad=True)).sum()
        dist.broadcast(model.weight.detach().t(), 0)
        loss.backward()
        print(where())
    """)
    assert launch(2, *each_torch_python, *text).stdout == "2 muster\n" * 2


CHILDREN = """
    import multiprocessing
    def evaluate(**variables):
        os.environ.update(variables)
        dist.init_process_group("gloo")
        print("child", where(), flush=True)
        dist.destroy_process_group()

    def start(method, **variables):
        child = multiprocessing.get_context(method).Process(target=evaluate, kwargs=variables)
        child.start()
        child.join()
        assert child.exitcode == 0

    if __name__ == "__main__":
        alone, is_first = {"RANK": "0", "WORLD_SIZE": "1"}, os.environ["RANK"] == "0"
        if is_first:
            start("fork", **alone)
        dist.init_process_group("gloo")
        if is_first:
            start("spawn")
        start("spawn", MASTER_PORT="29411")
        print("parent", where(), flush=True)
        dist.destroy_process_group()
        if is_first:
            start("spawn", **alone)
"""


@slow
def test_children_run_alone_or_form_a_group_of_their_own(lan, torch_python, tmp_path):
    """Alone before the rank has joined, during the job and after it; and one of each rank."""
    (tmp_path / "train.py").write_text(program(CHILDREN)[1])
    hosts = lan(2).serve()
    command = MUSTER, "run", "-n", 1, "--", *torch_python, tmp_path / "train.py"
    first, second = (hosts.node(host, *command, workers=2) for host in (1, 2))
    together = ["child 2 muster", "parent 2 muster"]
    alone = ["child 1 muster"]
    assert [first.line() for _ in range(5)] == alone * 2 + together + alone
    assert [second.line() for _ in range(2)] == together
    assert [first.wait(WAIT_LIMIT_S), second.wait(WAIT_LIMIT_S)] == [0, 0]
    assert hosts.cluster.job()["state"] == "JOB_STATE_FINISHED"


ENDINGS = {
    "exit": ("sys.exit(3)", 3, "exited with status 3"),
    "exception": ("raise ValueError('shard 17 is corrupt')", 1, "ValueError: shard 17 is corrupt"),
    "finally": ("try: {}['misspelt']\nfinally: dist.destroy_process_group()", 1, "misspelt"),
    "after the end": ("dist.destroy_process_group(); sys.exit(3)", 3, "exited with status 3"),
}


@pytest.mark.parametrize(
    "ending", [pytest.param(name, marks=() if name == "exit" else slow) for name in ENDINGS]
)
def test_a_failure_is_a_failure_with_its_true_cause(cluster, torch_python, ending):
    """Rank 0 is in a call, or else computes for longer than this test would wait."""
    statement, status, words = ENDINGS[ending]
    text = program(f"""
        dist.init_process_group("gloo")
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))
        if dist.get_rank() == 1:
            exec({statement!r})
        time.sleep(3600 * {ending in ("exit", "after the end")})
        model(torch.ones(2)).sum().backward()
    """)
    flags = [*cluster.flags("node"), "--job", "job"]
    errors = launch(2, *torch_python, *text, flags=flags, status=status).stderr
    assert "muster run: rank 1" in errors
    job = cluster.job()
    assert (job["state"], job["firstCause"]["rank"]) == ("JOB_STATE_FAILED", 1)
    assert words in job["firstCause"]["message"]


@slow
def test_the_exit_status_decides_without_a_launcher_too(cluster, each_torch_python):
    """The second script never waits for its call, and the third gets over an error."""
    scripts = {
        "FAILED": "dist.barrier(); sys.exit(dist.get_rank() * 3)",
        "FINISHED": """
            time.sleep(3 * dist.get_rank())
            work = dist.all_reduce(total := torch.ones(1), async_op=True)
            assert dist.get_rank() == 0 or work.wait() and total == 2
        """,
        "FINISHED ": """
            try:
                dist.monitored_barrier()
                raise StopIteration
            except StopIteration:
                time.sleep(dist.get_rank())
                dist.broadcast(torch.ones(1), 0)
                dist.destroy_process_group()
        """,
    }
    for index, (state, text) in enumerate(scripts.items()):
        whole = program('dist.init_process_group("gloo")\n' + textwrap.dedent(text))
        settings = {"job": f"job{index}", "workers": 2}
        ranks = [cluster.node(*each_torch_python, *whole, rank=i, **settings) for i in range(2)]
        statuses = [rank.wait(WAIT_LIMIT_S) for rank in ranks]
        assert statuses[1] == 3 if state == "FAILED" else statuses == [0, 0], ranks[1].logged()
        assert cluster.job(f"job{index}")["state"] == f"JOB_STATE_{state.strip()}"


@slow
def test_a_script_starts_again_from_its_checkpoint(torch_python):
    text = program("""
        dist.init_process_group("gloo")
        if dist.get_rank() == 1 and os.environ["TORCHELASTIC_RESTART_COUNT"] == "0":
            os._exit(9)
        print(where(), os.environ["TORCHELASTIC_RESTART_COUNT"])
    """)
    assert launch(2, *torch_python, *text, flags=["--max-restarts", 2]).stdout == "2 muster 1\n" * 2


@slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1], ids=lambda one: one.name)
def test_a_pre_empted_rank_checkpoints_while_its_loader_lives(spawn, torch_python, number):
    text = program(f"""
        import itertools, signal
        dist.init_process_group("gloo")
        batches = iter(torch.utils.data.DataLoader(range(10**9), num_workers=1))
        next(batches)
        stop = torch.zeros(1)
        signal.signal({number}, lambda *_: warned.append(1))
        warned = []
        print("ready")
        while stop < 2:
            next(batches)
            dist.all_reduce(stop := torch.tensor(len(warned)))
        print("saved", len(list(itertools.islice(batches, 10))))
    """)
    flags = "--node-timeout", NEVER, "--kill-after", NEVER
    launcher = spawn(MUSTER, "run", "-n", 2, *flags, "--", *torch_python, *text)
    assert [launcher.line(), launcher.line()] == ["ready"] * 2
    launcher.send_signal(number)
    assert [launcher.line(), launcher.line(), launcher.wait(WAIT_LIMIT_S)] == ["saved 10"] * 2 + [0]


@slow
def test_a_bad_value_for_keeping_gloo_is_named(torch_python):
    command = MUSTER, "run", "-n", 1, "--", "env", "MUSTER_KEEP_GLOO=maybe", *torch_python
    assert "MUSTER_KEEP_GLOO is 'maybe'" in run(*command, "-c", "import torch", status=1).stderr
