"""`muster run` takes torchrun's command line."""

import os
import shlex

import pytest
from harness import BARE_PYTHON, MUSTER, SCRIPTED_RANK, WAIT_LIMIT_S, environment, run

SHOW = """
import os, sys
names = "LOCAL_RANK", "WORKERS", "JOB", "ON_FAILURE", "MIN_WORKERS"
print(*(os.environ.get("MUSTER_" + name, "-") for name in names), *sys.argv[1:])
"""


@pytest.fixture(autouse=True)
def scripts(tmp_path, monkeypatch):
    (tmp_path / "train.py").write_text(SHOW)
    monkeypatch.chdir(tmp_path)


def launch(arguments, status=0, **variables):
    variables = environment() | {"PYTHON_EXEC": BARE_PYTHON} | variables
    result = run(MUSTER, "run", *shlex.split(arguments), env=variables, status=status)
    return sorted(result.stdout.splitlines()) if status == 0 else result.stderr


@pytest.mark.parametrize(
    ("arguments", "each"),
    [
        ("--nproc-per-node 2 train.py --lr 0.1 -n 7", "2 train.py - - --lr 0.1 -n 7"),
        ("--standalone --nnodes=1 --nproc_per_node=2 ./train.py", "2 train.py - -"),
        ("--nproc 2 --node_rank 0 --master_addr localhost train.py", "2 train.py - -"),
        ("-n 2 --rdzv-backend c10d --rdzv_endpoint localhost:0 train.py", "2 train.py - -"),
        ("-n 2 --rdzv-id 42 --max-restarts 3 train.py", "2 42 abort -"),
        ("-n 2 --max-restarts 3 --on-failure wait train.py", "2 train.py wait -"),
        ("-n 2 --max_restarts 0 --nnodes 1:1 -m train -m", "2 train - - -m"),
    ],
)
def test_command_lines_for_one_host(arguments, each):
    assert launch(arguments) == [f"0 {each}", f"1 {each}"]


def test_the_master_is_passed_on():
    show = "sh -c 'echo $MASTER_ADDR $MASTER_PORT'"
    assert launch(f"--master-addr 127.0.0.5 --master_port=1234 {show}") == ["127.0.0.5 1234"]
    assert launch(f"--rdzv-endpoint [::1]:4321 {show}")[0].endswith(" 4321")


def test_the_number_of_processes():
    assert launch("train.py") == ["0 1 train.py - -"]
    assert launch("--no-python echo hello") == ["hello"]
    assert len(launch("train.py", PET_NPROC_PER_NODE="3")) == 3
    assert len(launch("-n 1 train.py", PET_NPROC_PER_NODE="3")) == 1
    assert len(launch("--nproc-per-node cpu echo")) == len(os.sched_getaffinity(0))
    for word in ("gpu", "auto"):
        assert (
            len(launch(f"--nproc-per-node {word} echo", CUDA_VISIBLE_DEVICES="GPU-1,GPU-2,GPU-3"))
            == 3
        )
    assert "no NVIDIA GPU" in launch("--nproc-per-node gpu echo", 2, CUDA_VISIBLE_DEVICES="")


def test_which_interpreter_runs_a_script(tmp_path):
    assert launch("train.py", PYTHON_EXEC="echo", MUSTER_PACKAGE_PYTHON="false") == ["train.py"]
    assert launch("train.py", PYTHON_EXEC="", MUSTER_PACKAGE_PYTHON="echo") == ["train.py"]
    assert launch("train.py", PYTHON_EXEC="") == ["0 1 train.py - -"]
    assert "Permission denied" in launch("--no-python ./train.py", 126)
    (tmp_path / "train.py").chmod(0o755)
    assert launch("./train.py", PYTHON_EXEC="echo") == ["./train.py"]
    (tmp_path / "train.py").write_text("#!/bin/sh\necho itself")
    assert launch("-n 1 ./train.py", PYTHON_EXEC="false") == ["itself"]


def test_standalone_leaves_the_variables_scheduler_alone(cluster):
    variables = {"MUSTER_SCHEDULER": cluster.address, "MUSTER_WORKERS": "8"}
    launch(
        f"--standalone --nproc-per-node 2 --rdzv-id job {SCRIPTED_RANK} join finish", **variables
    )
    assert "state" not in cluster.job()


def test_nnodes_gives_the_size_of_a_shared_job(cluster, spawn):
    flags = [*cluster.flags("node"), "--rdzv-id", "job", "--nproc-per-node", 2]
    hosts = [
        spawn(
            MUSTER,
            "run",
            *flags,
            "--nnodes",
            2,
            "--node-rank",
            number,
            SCRIPTED_RANK,
            "join",
            "finish",
        )
        for number in range(2)
    ]
    assert [host.wait(WAIT_LIMIT_S) for host in hosts] == [0, 0]
    assert len(cluster.job()["nodes"]) == 4


@pytest.mark.parametrize(
    ("more", "seen"),
    [
        (["--max-restarts", 1], "4 job abort -"),
        (["--max-restarts", 1, "--on-failure", "shrink"], "10 job shrink 4"),
        (["--restarts", 1], "10 job shrink 4"),
    ],
)
def test_a_range_of_hosts_shrinks_only_with_musters_own_flags(cluster, spawn, more, seen):
    flags = [*cluster.flags("node"), "--rdzv-id", "job", "--nproc-per-node", 2, "--settle-time", 0]
    command = MUSTER, "run", *flags, "--nnodes", "2:5", *more, BARE_PYTHON, "train.py"
    hosts = [spawn(*command) for _ in range(2)]
    assert [host.line()[2:] for host in hosts] == [seen] * 2


def test_several_hosts_without_a_scheduler_are_given_the_commands():
    flags = "--nnodes 2 --rdzv_backend=c10d --rdzv-endpoint head:29400 --nproc-per-node 8"
    lines = launch(f"{flags} train.py --rdzv-endpoint 'a b'", 2).splitlines()
    assert [line.strip() for line in lines if line.startswith("  ")] == [
        "muster certs init certs --host head",
        "musterd scheduler --listen :7470 --tls-dir certs/scheduler",
        "muster run --scheduler head:7470 --tls-dir certs/node --job train.py --nnodes 2 "
        "--nproc-per-node 8 train.py --rdzv-endpoint 'a b'",
    ]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--log_dir logs", "--log-dir is not supported: redirect"),
        ("-t 3", "--tee is not supported"),
        ("--run-path", "--run-path is not supported"),
        ("--local-addr=a", "use --advertise"),
        ("--rdzv-backend etcd", "use --scheduler"),
        ("--rdzv-endpoint elsewhere:1", "use --scheduler"),
        ("--nproc-per-node xpu", "or cpu, gpu or auto"),
        ("-n 2 --nproc-per-node 2", "keep one"),
        ("--nnodes 3:2", '--nnodes is "3:2"'),
        ("--nnodes 1 --workers 3", "--nnodes means --workers 1"),
        ("--standalone --nnodes 2", "--nnodes contradicts"),
        ("--node-rank 1", "--nnodes is 1"),
        ("--master-port 70000", "0 to 65535"),
        ("--max-restarts 1 --restarts 1", "keep one"),
        ("--max-restarts 1 --servers 1", "with servers needs --on-failure wait or shrink"),
        ("--scheduler 127.0.0.1:1 --nnodes 1:2 --on-failure wait", "means --on-failure shrink"),
        ("--scheduler 127.0.0.1:1 --nnodes 1:2 --servers 1", "needs --on-failure shrink"),
        ("-m --no-python", "contradict"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(flags, words):
    assert words in launch(f"{flags} train.py", 2)
