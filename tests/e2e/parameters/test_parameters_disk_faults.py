"""The parameter server with every write, sync, rename and unlink failing in turn, and with a crash
and a power cut after each. parameter_fault_scenario.py has the job, and the checks."""

import errno
import itertools
import shutil

import pytest
from harness.parameter_fault_scenario import FaultScenario

# How to set each, and for how many events the scenario goes on after it has struck.
FAULTS = {
    "error": (lambda disk, number: disk.fail(number), 1),
    "full": (lambda disk, number: disk.fail(number, errno.ENOSPC, True, ("write", "mkdir")), 99),
    "broken": (lambda disk, number: disk.fail(number, lasting=True), 2),
    "crash": (lambda disk, number: disk.kill_after(number), 1),
}


def play(cluster, directory, victim, fault, number):
    arm, events_after_fault = FAULTS[fault]
    scenario = FaultScenario(cluster, directory, victim, lambda disk: arm(disk, number))
    try:
        scenario.play(events_after_fault)
    except AssertionError as error:
        raise AssertionError(f"call {number}: {scenario.disk.calls()[number - 1 :][:1]}") from error
    shutil.rmtree(directory)
    return scenario.disk


@pytest.mark.lengthy
def test_a_crash_after_one_call(cluster, tmp_path):
    assert play(cluster, tmp_path / "story", "s0", "crash", 25).fired


@pytest.mark.slow
@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("victim", ["s0", "s1"])
def test_a_fault_at_every_call(cluster, tmp_path, victim, fault):
    for number in itertools.count(1):
        if not play(cluster, tmp_path / str(number), victim, fault, number).fired:
            break
    assert number > 20
