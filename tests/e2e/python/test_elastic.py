"""muster.torch.Elastic, on real processes."""

import json
import os
import re
import signal

import pytest
from harness import MUSTER, NEVER, ROOT, WAIT_LIMIT_S, environment, plain_build_only, run, until
from harness.gpus import IS_REAL
from harness.pythons import EXAMPLES, RANKS, cases_in, launch, script

pytestmark = [pytest.mark.slow, plain_build_only]
MANUAL = (ROOT / "docs/elastic.md").read_text()


@pytest.mark.parametrize("program", ["elastic_training.py", "elastic_replicas.py"])
def test_the_cases_on_three_ranks(each_torch_python, program):
    output = launch(3, *each_torch_python, RANKS / program, timeout=900).stdout
    assert sorted(output.split()[::2]) == sorted(cases_in(program) * 3)


@pytest.mark.parametrize("device", ["cpu", "cuda:0"] if IS_REAL else ["cpu"])
def test_training_on_a_device(torch_python, device):
    output = launch(2, *torch_python, RANKS / "elastic_gpu.py", device, timeout=600).stdout
    assert output.count("passed") == 2 * len(cases_in("elastic_gpu.py"))


@pytest.mark.parametrize(
    "block",
    re.findall(r"^```python\n(.*?)^```", MANUAL, re.MULTILINE | re.DOTALL),
    ids=lambda text: str(len(text)),
)
def test_the_manuals_programs_run(torch_python, block):
    launch(2, *torch_python, "-c", block, timeout=600)


def test_elastic_trains_the_model_that_ddp_does(torch_python):
    output = launch(2, *torch_python, RANKS / "elastic_beside_ddp.py", timeout=600).stdout
    assert output.count("passed") == 2


LEAVING = """
    import sys, torch, muster.torch
    model = torch.nn.Linear(2, 1)
    elastic = muster.torch.Elastic(model, torch.optim.SGD(model.parameters(), 0.1), check_every=99)
    for step in elastic.steps({until}):
        model(torch.ones(2)).sum().backward()
        elastic.step()
        model.weight.data[0, 1] += {error} * elastic.rank
        if step == 5:
            break
"""


@pytest.mark.parametrize(("until", "error"), [(3, 1), (9, 1), (9, 0)])
def test_drift_fails_a_script_that_never_closes(torch_python, until, error):
    program = script(LEAVING.format(until=until, error=error))
    result = launch(2, *torch_python, *program, flags=["--on-failure", "shrink"], status=None)
    assert (result.returncode != 0) == bool(error), result.stderr
    assert ("ranks differ in weight (rank 0 has checksum" in result.stderr) == bool(error)


def test_a_death_during_the_backward_pass_fails_only_the_step(cluster, torch_python):
    program = script("""
        import os, signal, torch, muster.torch
        model = torch.nn.Sequential(*(torch.nn.Linear(600, 600) for _ in range(3)))
        with muster.torch.Elastic(model, torch.optim.SGD(model.parameters(), 0.1)) as elastic:
            for step in elastic.steps(4):
                if step == 2 and muster.torch.node().id == "b":
                    model[0].weight.register_hook(lambda _: os.kill(os.getpid(), signal.SIGKILL))
                before = model[2].weight.clone()
                model(torch.ones(600)).sum().backward()
                is_good = elastic.step()
                assert torch.equal(before, model[2].weight) != is_good
                print(step, is_good, elastic.size)
        print(elastic.last_failure)
    """)
    settings = {"workers": 2, "on_failure": "shrink", "min_workers": 1, "settle_time": NEVER}
    a, _ = (cluster.node(*torch_python, *program, node_id=name, **settings) for name in "ab")
    lines = [a.line() for _ in range(6)]
    assert lines[:5] == ["0 True 2", "1 True 2", "2 False 2", "2 True 1", "3 True 1"]
    assert "(node b) was lost" in lines[5]
    assert a.wait(WAIT_LIMIT_S) == 0


def await_world(rank, size):
    while (line := rank.expect("world"))["size"] != size:
        pass
    return line


def final_line(rank):
    while (line := rank.answer())["what"] != "end":
        pass
    assert rank.wait(WAIT_LIMIT_S) == 0, rank.logged()
    return line


def test_any_number_of_ranks_train_the_same_model(torch_python):
    ends = []
    for size in (1, 3):
        output = launch(size, *torch_python, RANKS / "elastic_rank.py", 60).stdout
        ends += [json.loads(line) for line in output.splitlines() if '"end"' in line]
    assert [end["step"] for end in ends] == [60] * 4
    assert ends[1]["weights"] == ends[2]["weights"] == ends[3]["weights"]
    assert ends[1]["weights"] == pytest.approx(ends[0]["weights"], abs=1e-9)


@pytest.mark.parametrize("policy", ["shrink", "wait"])
def test_elastic_outlives_a_death_a_pre_emption_and_a_resize(cluster, torch_python, policy):
    def start(name):
        command = [*torch_python, RANKS / "elastic_rank.py"]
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


def test_the_elastic_example_replaces_a_killed_rank(cluster, torch_python, spawn):
    flags = [*cluster.flags("node"), "--job", "job", "--on-failure", "wait", "--restarts", 1]
    command = [*torch_python, EXAMPLES / "elastic.py", "--steps", 1000]
    launcher = spawn(MUSTER, "run", "-n", 2, *flags, "--node-timeout", NEVER, *command)
    assert launcher.line().startswith("step 0")
    os.kill(until(cluster.pids)[1], signal.SIGKILL)
    assert launcher.wait(5 * WAIT_LIMIT_S) == 0
    output = (launcher.unread + launcher.stdout.read()).decode()
    ends = re.findall(r"1000 steps, test accuracy (\S+), weights' crc32 (\w+)", output)
    assert "on 2 ranks, after a pause" in output
    assert ends[0] == ends[1]
    assert float(ends[0][0]) > 0.8
    undisturbed = launch(2, *command, timeout=600).stdout
    assert undisturbed.count(ends[0][1]) == 2


def test_a_child_of_an_elastic_rank_can_be_terminated(torch_python):
    program = script("""
        import multiprocessing, signal, torch, muster.torch
        model = torch.nn.Linear(1, 1)
        with muster.torch.Elastic(model, torch.optim.SGD(model.parameters(), 1)):
            child = multiprocessing.Process(target=signal.raise_signal, args=[signal.SIGTERM])
            child.start()
            child.join()
            print(child.exitcode)
    """)
    assert run(*torch_python, *program, env=environment()).stdout == "-15\n"
