"""An arm64 build under qemu-user, alone and in one job with native ranks."""

import os
import re
from pathlib import Path

import pytest
from harness import ROOT, run, succeed

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def emulated():
    """Its unit tests have passed."""
    run(ROOT / "tests/arm64.sh", timeout=1800, env=dict(os.environ))
    return ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", ROOT / "build/arm64/bin/scripted_rank"]


def shares_memory(rank):
    return "muster-link" in Path(f"/proc/{rank.pid}/maps").read_text()


def test_collectives_are_exact_in_shared_memory(cluster, emulated):
    ranks = [cluster.node(*emulated, workers=3) for _ in range(3)]
    succeed(ranks, "join", "form", "sweep most=70001")
    assert all(map(shares_memory, ranks))


@pytest.mark.parametrize("program", ["bin/musterd", "lib/libmuster.so"])
def test_no_multiplication_is_fused_with_an_addition(emulated, program):
    code = run("aarch64-linux-gnu-objdump", "-d", ROOT / "build/arm64" / program).stdout
    assert "\tfmul\t" in code
    assert not re.findall(r"\t(?:fn?m(?:add|sub)|fml[as])\t.*", code)


def test_two_processors_get_the_same_bits(cluster, emulated):
    ranks = [cluster.node(*emulated, workers=2), cluster.scripted_rank(workers=2)]
    results = succeed(ranks, "join", "form", "try parts count=150001 seed=1")
    assert results[0]["value"] == results[1]["value"] != 0
    assert all(map(shares_memory, ranks))
