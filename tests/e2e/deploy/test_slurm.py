"""The batch script, under Debian's Slurm on two hosts that share a file system."""

import contextlib
import re

import network
import pytest
from harness import (
    MUSTER,
    ROOT,
    SCRIPTED_RANK,
    Cluster,
    debian_root,
    plain_build_only,
    run,
    succeed,
    until,
)
from harness.isolation import ALONE, SYSTEM_PATH, beside, inside, on_host, running

CONFIGURATION = f"""
ClusterName=test
SlurmctldHost=host1({network.ipv4(1)})
SlurmUser=root
StateSaveLocation=/run/slurmctld
SlurmdSpoolDir=/var/spool/slurmd-%n
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
NodeName=host1 NodeAddr={network.ipv4(1)} CPUs=2
NodeName=host2 NodeAddr={network.ipv4(2)} CPUs=2
PartitionName=all Nodes=ALL Default=YES
"""

# As Debian's installer leaves it, a host knows its own name as 127.0.1.1; but only the first does.
BOOT = f"""
hostname host$0
printf '127.0.0.1 localhost\n{network.ipv4(2)} host2\n' >/run/hosts
if [ $0 = 1 ]; then echo 127.0.1.1 host1; else echo {network.ipv4(1)} host1; fi >>/run/hosts
mount --bind /run/hosts /etc/hosts
mkdir /run/munge
munged --force --syslog --key-file /etc/munge/munge.key
[ $0 != 1 ] || slurmctld -D >&2 &
slurmd -D >&2 &
echo up
wait
"""


class Slurm:
    def __init__(self, root, hosts):
        self.directory = root / "home/trainer"
        self.hosts = hosts

    def as_user(self, command, status=0):
        prefix = "cd /home/trainer; setpriv --reuid trainer --regid trainer --clear-groups"
        return beside(self.hosts[0], f"{prefix} {command}", status).stdout.strip()

    def submit(self, options="", command=""):
        script = "/usr/share/muster/examples/train.sbatch"
        return self.as_user(f"sbatch --parsable {options} {script} {command}")

    def output(self, job):
        path = self.directory / f"slurm-{job}.out"
        return path.read_text() if path.exists() else ""

    def outcome(self, job):
        """Once it has ended and left nothing behind."""
        until(lambda: not self.as_user("squeue --noheader"))
        assert not list(self.directory.glob("muster-*"))
        for host in self.hosts:
            until(lambda host=host: "muster" not in beside(host, "cat /proc/*/comm", None).stdout)
        return re.search(r"JobState=(\w+)", self.as_user(f"scontrol show job {job}"))[1]


@pytest.fixture
def slurm(namespaces, spawn, tmp_path):
    _, names = namespaces(2)
    packages = ["slurmctld", "slurmd", "slurm-client", "dataset-fashion-mnist"]
    with debian_root.fresh(tmp_path / "root", *packages) as root, contextlib.ExitStack() as started:
        debian_root.install(root, "/packages/libmuster1_*", "/packages/muster*")
        debian_root.run_in(root, "useradd --create-home trainer")
        (root / "etc/slurm/slurm.conf").write_text(CONFIGURATION)
        (root / "etc/slurm/cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        hosts = []
        for number, name in enumerate(names, 1):
            command = [*on_host(name), *ALONE, *inside(root), "sh", "-ec", BOOT, number]
            hosts.append(started.enter_context(running(spawn, *command, env=SYSTEM_PATH)))
            assert hosts[-1].line() == "up"
        made = Slurm(root, hosts)
        until(lambda: made.as_user("sinfo --noheader --format '%t %D'", None) == "idle 2")
        yield made


def test_outside_slurm_the_script_says_so():
    assert (
        "submit this script with sbatch" in run(ROOT / "deploy/slurm/train.sbatch", status=2).stderr
    )


def test_two_steps_of_one_allocation_form_two_worlds(cluster):
    def task(step, rank):
        variables = {"SLURM_JOB_ID": 77, "SLURM_STEP_ID": step, "SLURM_STEP_NUM_TASKS": 2}
        variables |= {"SLURM_PROCID": rank, "PMI_RANK": rank, "PMI_SIZE": 2}
        return cluster.node(
            "env", *(f"{k}={v}" for k, v in variables.items()), SCRIPTED_RANK, job=None
        )

    tasks = {(step, rank): task(step, rank) for step, rank in [(0, 0), (1, 1), (1, 0), (0, 1)]}
    succeed(list(tasks.values()), "join", "form", "allreduce count=9")
    for step, job in enumerate(["slurm-77", "slurm-77.1"]):
        pids = {node["pid"] for node in cluster.job(job)["nodes"]}
        assert pids == {tasks[step, rank].pid for rank in (0, 1)}


def slurm_task(step, rank):
    return f"SLURM_JOB_ID=77 SLURM_STEP_ID={step} SLURM_STEP_NUM_TASKS=2 SLURM_PROCID={rank}"


LAUNCHES = {
    "srun": slurm_task,
    "array": lambda step, rank: f"{slurm_task(0, rank)} SLURM_JOB_ID=7{step}",
    "mpirun": lambda step, rank: (
        f"PMIX_NAMESPACE={step} OMPI_COMM_WORLD_SIZE=2 OMPI_COMM_WORLD_RANK={rank}"
    ),
    "mpiexec": lambda step, rank: (
        f"SLURM_JOB_ID=7{step} MPI_LOCALRANKID={rank} PMI_SIZE=2 PMI_RANK={rank}"
    ),
    "torchrun": lambda step, rank: (
        f"TORCHELASTIC_RUN_ID=77 MASTER_PORT=2950{step} WORLD_SIZE=2 RANK={rank}"
    ),
}


@pytest.mark.parametrize(
    "launcher",
    [pytest.param(name, marks=[] if name == "srun" else pytest.mark.slow) for name in LAUNCHES],
)
def test_two_launches_that_name_one_job_take_turns(cluster, launcher):
    def task(step, rank):
        variables = LAUNCHES[launcher](step, rank).split()
        return cluster.node("env", *variables, SCRIPTED_RANK, node_id=f"{step}-{rank}")

    first = task(0, 0)
    first.tell("join")
    cluster.await_state("FORMING")
    later = [task(1, 1), task(1, 0)]
    for process in later:
        process.tell("join")
    request = {"job": "job", "stepId": "a third"}
    assert "must wait" in cluster.call("Scheduler/Register", request, http_status=503)["message"]
    second = task(0, 1)
    succeed([second], "join")
    assert first.answer()["status"] == "OK"
    assert cluster.node_states().keys() == {"0-0", "0-1"}
    succeed([first, second], "form", "allreduce count=9", "finish")
    assert [process.answer()["status"] for process in later] == ["OK", "OK"]
    assert cluster.node_states().keys() == {"1-0", "1-1"}


def test_a_scheduler_that_restarts_still_tells_the_steps_apart(spawn, certs, tmp_path):
    cluster = Cluster(spawn, certs, "127.0.0.3:0", state=tmp_path / "state.db")
    cluster.control_nodes("job", ["a"], workers=3)
    request = {"job": "job", "workers": 3, "nodeTimeoutMs": 3600000}
    cluster.call("Scheduler/Register", request | {"nodeId": "b", "stepId": "first"})
    cluster.restart()
    refusal = cluster.call("Scheduler/Register", request | {"stepId": "later"}, http_status=503)
    assert "must wait" in refusal["message"]
    cluster.call("Scheduler/Register", request | {"nodeId": "c", "stepId": "first"})
    cluster.await_state("READY")


@pytest.mark.slow
def test_launchers_of_two_steps_never_share_a_run(cluster):
    def launcher(step, rank):
        command = [MUSTER, "run", "-n", 1, "--", "sh", "-c", "echo $RANK; exec sleep infinity"]
        variables = slurm_task(step, rank).split()
        return cluster.node("env", *variables, *command, workers=2, node_id=f"{step}-{rank}")

    first = launcher(0, 0)
    until(lambda: "waiting" in first.logged())
    other = launcher(1, 1)
    until(lambda: "of Slurm's step 77 came first" in other.logged())
    assert {first.line() for first in (launcher(0, 1), first)} == {"0", "1"}


@pytest.mark.slow
@plain_build_only
def test_jobs_that_finish_fail_and_are_cancelled(slurm):
    job = slurm.submit()
    assert slurm.outcome(job) == "COMPLETED", slurm.output(job)
    assert "all 4 ranks hold identical weights" in slurm.output(job)
    assert float(re.search(r"test accuracy (\S+)", slurm.output(job))[1]) >= 0.83

    job = slurm.submit("--nodes 1 --nodelist host2", "muster-example-hello")
    assert slurm.outcome(job) == "COMPLETED", slurm.output(job)
    assert "--scheduler host2:" in slurm.output(job)
    assert slurm.output(job).count("the sum is 2") == 2

    job = slurm.submit(command="sh -c '[ $SLURM_PROCID != 3 ] && exec muster-example-hello'")
    assert slurm.outcome(job) == "FAILED", slurm.output(job)

    job = slurm.submit(command="muster-example-train --epochs 10000")
    until(lambda: "with 4 ranks" in slurm.output(job))
    status = slurm.as_user(re.search("To watch: (.*)", slurm.output(job))[1])
    assert f"slurm-{job}" in status
    assert [status.count(f"{network.ipv4(number)}:") for number in (1, 2)] == [2, 2]
    slurm.as_user(f"scancel {job}")
    assert slurm.outcome(job) == "CANCELLED"
