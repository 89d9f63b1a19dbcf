"""Stock frameworks on two hosts, under `muster run` and beside it under torchrun with Gloo."""

import json
import os
import re
import shlex
import sys
from pathlib import Path

import network
import numpy as np
import pytest
from harness import BUILD, MUSTER, NEVER, ROOT, WAIT_LIMIT_S, environment, plain_build_only, run
from harness.pythons import EXAMPLES, RANKS, built_torch_python, torch_interpreter

pytestmark = [plain_build_only, pytest.mark.slow]

PAGE = (ROOT / "docs/torchrun.md").read_text()
COMMANDS = dict(re.findall(r"^\| (.*) \| `muster run (.*)` \|$", PAGE, re.MULTILINE))
LONG = 10 * WAIT_LIMIT_S
SAMPLE_BYTES = 1024


def train(hosts, launcher, words, directory):
    """Gives what both hosts printed. torchrun's processes know nothing of Muster."""
    python = torch_interpreter("frameworks")
    directory.mkdir()
    processes = []
    for host in (1, 2):
        if launcher == "muster":
            variables = [f"PYTHONPATH={BUILD / 'python'}", f"PYTHON_EXEC={python}"]
            variables += [f"MUSTER_SCHEDULER={hosts.cluster.address}"]
            variables += [f"MUSTER_TLS_DIR={hosts.certs / 'node'}", f"MUSTER_NODE_TIMEOUT={NEVER}"]
            command = [MUSTER, "run"]
        else:
            variables = ["GLOO_SOCKET_IFNAME=eth0"]
            command = [python, "-m", "torch.distributed.run", "--node-rank", host - 1]
            command += ["--master-addr", network.ipv4(1)]
            words = ["--rdzv-id" if word == "--job" else word for word in words]
        variables += ["OMP_NUM_THREADS=1", "PYTHONDONTWRITEBYTECODE=1"]
        prefix = [*hosts.on(host), "env", *variables]
        processes.append(hosts.spawn(*prefix, *command, *words, cwd=directory))
    for process in processes:
        assert process.wait(LONG) == 0, "\n".join(one.logged() for one in processes)
    return "".join(process.stdout.read().decode() for process in processes)


@pytest.fixture
def hosts(lan):
    two = lan(2)
    two.names.write_text("".join(f"{network.ipv4(i)} host{i}\n" for i in (1, 2)))
    return two.serve()


def test_the_manual_has_a_command_for_each_script():
    scripts = {path.name for path in (RANKS / "frameworks").glob("*.py")} - {"common.py"}
    assert {command.split()[-1] for command in COMMANDS.values()} == scripts


@pytest.mark.parametrize("framework", COMMANDS)
def test_a_framework_trains_as_it_does_on_gloo(hosts, framework, tmp_path):
    *flags, name = shlex.split(COMMANDS[framework])
    size = 2 * int(flags[flags.index("--nproc-per-node") + 1])
    reports = {}
    for launcher in ("muster", "torchrun"):
        output = train(hosts, launcher, [*flags, RANKS / "frameworks" / name], tmp_path / launcher)
        lines = map(json.loads, re.findall(r'^\{"rank".*', output, re.MULTILINE))
        reports[launcher] = sorted(lines, key=lambda line: line["rank"])
        places = [(line["rank"], line["size"]) for line in reports[launcher]]
        assert places == [(rank, size) for rank in range(size)]
    for ours, gloos in zip(reports["muster"], reports["torchrun"], strict=True):
        assert ours["module"].startswith("muster")
        assert gloos["module"].startswith("torch")
        assert ours["weights"] == pytest.approx(gloos["weights"], abs=0 if size == 2 else 1e-4)
    assert hosts.cluster.job("demo")["state"] == "JOB_STATE_FINISHED"


def download_distilgpt2():
    text = """if True:
        from huggingface_hub import snapshot_download
        wanted = ["config.json", "tokenizer*.json", "model.safetensors"]
        print(snapshot_download("distilbert/distilgpt2", allow_patterns=wanted))
    """
    command = torch_interpreter("frameworks"), "-c", text
    return Path(run(*command, env=dict(os.environ), timeout=LONG).stdout.splitlines()[-1])


def share_with_weights(samples, model):
    """The share of the samples that end with two neighbouring weights, however they are aligned."""
    start = 8 + int(np.fromfile(model, "<u8", 1)[0])
    pairs = np.unique(np.fromfile(model, "<u8", offset=start))
    ends = np.stack([samples[:, -9 - i : -1 - i].copy().view("<u8")[:, 0] for i in range(8)])
    return (pairs[np.searchsorted(pairs, ends) % len(pairs)] == ends).any(axis=0).mean()


def share_with_a_pattern(samples):
    """This finds gradients too. Numbers of like size have a byte in common, while in ciphertext
    the chance that one occurs 32 times in a sample is below 1e-15."""
    return np.mean([np.bincount(sample).max() >= 32 for sample in samples])


def test_distilgpt2_learns_as_on_gloo_and_no_tensor_crosses_in_the_clear(hosts, tmp_path):
    example, model = EXAMPLES / "finetune_gpt2.py", download_distilgpt2()
    assert "muster" not in example.read_text().lower()
    words = ["--nnodes", 2, "--job", "demo", example, "--model", model, "--steps", 4]
    losses, shares = {}, {}
    for launcher in ("muster", "torchrun"):
        path = tmp_path / f"{launcher}.capture"
        command = sys.executable, RANKS / "capture.py", "eth0", SAMPLE_BYTES, path
        capture = hosts.spawn(*hosts.on(2), *command)
        assert capture.line() == "capturing"
        output = train(hosts, launcher, words, tmp_path / launcher)
        capture.stdin.close()
        assert capture.wait(WAIT_LIMIT_S) == 0
        (losses[launcher],) = re.findall(r"^losses on 2 ranks: (.*)", output, re.MULTILINE)
        samples = np.fromfile(path, np.uint8).reshape(-1, SAMPLE_BYTES)
        assert len(samples) > 5000
        weights = share_with_weights(samples, model / "model.safetensors")
        shares[launcher] = weights, share_with_a_pattern(samples)
        print(launcher, losses[launcher], len(samples), shares[launcher])
    assert losses["muster"] == losses["torchrun"]
    assert len(losses["muster"].split()) == 4
    assert shares["muster"] == (0, 0)
    assert shares["torchrun"][0] > 0.02
    assert shares["torchrun"][1] > 0.9


def test_pytorchs_own_cases_pass_wherever_gloos_do(cluster):
    def outcomes(*cases, **settings):
        command = *built_torch_python("frameworks"), RANKS / "pytorch_suite.py", *cases
        output = run(*command, env=environment(**settings), timeout=LONG).stdout
        return {name: (outcome, log) for name, outcome, log in map(json.loads, output.splitlines())}

    ours = outcomes(scheduler=cluster.address, tls_dir=cluster.certs / "node", node_timeout=NEVER)
    assert sum(outcome == "passed" for outcome, _ in ours.values()) >= 90
    failed = [name for name, (outcome, _) in ours.items() if outcome == "failed"]
    worse = {name for name, (outcome, _) in outcomes(*failed).items() if outcome == "passed"}
    listed = set(re.findall(r"`(test_\w+)`", PAGE))
    assert worse <= listed <= set(failed)
    for name in listed:
        assert re.search('AssertionError: (".*" does not match|String comparison)', ours[name][1])
