"""Jobs that mix this code with the last release, which is built from the repository's history."""

import os
import subprocess

import pytest
from harness import MUSTERD, ROOT, SCRIPTED_RANK, Cluster, plain_build_only, run, succeed

pytestmark = [pytest.mark.slow, plain_build_only]

LAST_RELEASE = "b575224"
RELAY = ["--relay-listen", "127.0.0.1:0"]


@pytest.fixture(scope="module")
def released():
    """Returns the folder of its programs. Its scripted rank is called puppet."""
    home = ROOT / "build" / LAST_RELEASE
    if not (home / "CMakeLists.txt").exists():
        command = ["git", "-C", ROOT, "archive", LAST_RELEASE]
        archive = subprocess.run(command, capture_output=True, check=False)
        if archive.returncode != 0:
            pytest.skip("this copy of the sources has no history")
        home.mkdir(parents=True, exist_ok=True)
        subprocess.run(["tar", "-x", "-C", home], input=archive.stdout, check=True)
    build = home / "build"
    run("cmake", "-S", home, "-B", build, "-DCMAKE_BUILD_TYPE=Release", env=dict(os.environ))
    targets = ["--target", "puppet", "musterd", "--parallel", len(os.sched_getaffinity(0))]
    run("cmake", "--build", build, *targets, env=dict(os.environ), timeout=1200)
    return build / "bin"


def sum_and_shift(cluster, job, programs, **settings):
    """Returns a hash of a long sum, whose bits depend on the order of its additions."""
    settings |= {"job": job, "workers": len(programs)}
    ranks = [
        cluster.node(program, node_id=f"n{i}", locality=f"h{i}", **settings)
        for i, program in enumerate(programs)
    ]
    succeed(ranks, "join", "form", "try shift count=1000000", "alltoall count=300000")
    succeed(ranks, "allreduce count=2000000 times=3", "reduce_scatter count=500000")
    (value,) = {result["value"] for result in succeed(ranks, "try parts count=3000001")}
    succeed(ranks, "finish")
    return value


@pytest.mark.parametrize("scheduler", ["this", "released"])
@pytest.mark.parametrize("dial_only", [0, 1])
def test_long_sums_have_the_same_bits_in_any_mix(spawn, certs, released, scheduler, dial_only):
    program = MUSTERD if scheduler == "this" else released / "musterd"
    cluster = Cluster(spawn, certs, flags=RELAY, program=program)
    old, new = released / "puppet", SCRIPTED_RANK
    mixes = [(old, old, old), (new, new, new), (new, old, new), (old, new, old)]
    hashes = {
        sum_and_shift(cluster, f"j{i}", mix, dial_only=dial_only) for i, mix in enumerate(mixes)
    }
    assert len(hashes) == 1
