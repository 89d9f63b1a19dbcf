"""Which of a rank's processes get the launcher's signals."""

import os
import shlex
import signal
import sys

import pytest
from harness import BARE_PYTHON, MUSTER, NEVER, SCRIPTED_RANK, WAIT_LIMIT_S, is_running, until
from harness.pythons import built_python, without_thread_sanitizer

# After a signal it saves a checkpoint, which needs its worker, and which ends on a line of input.
TRAINER = """
import os, signal, subprocess, sys
if sys.argv[1] == "joins":
    import muster
    node = muster.join()
worker = subprocess.Popen(["cat"], stdin=-1, stdout=-1, bufsize=0)
heard, told = os.pipe()
os.set_blocking(told, False)
signal.set_wakeup_fd(told)
for name in ("TERM", "HUP", "USR1", "USR2", "INT"):
    signal.signal(getattr(signal, "SIG" + name), lambda *_: None)
print(worker.pid, flush=True)
# One write, so that a wrapper's line cannot come between the name and its newline.
os.write(1, signal.Signals(os.read(heard, 1)[0]).name.encode() + b"\\n")
sys.stdin.readline()
print("saved", worker.communicate(b"batch")[0].decode(), flush=True)
if sys.argv[1] == "joins":
    node.finish()
"""


def start(spawn, wrapper, how="joins"):
    python = built_python() if how == "joins" else [BARE_PYTHON]
    trainer = [*python, "-c", TRAINER, how]
    command = ["bash", "-c", wrapper.format(shlex.join(trainer))] if wrapper else trainer
    flags = ["--kill-after", NEVER, "--node-timeout", NEVER]
    launcher = spawn(MUSTER, "run", "-n", 1, *flags, "--", *command)
    return launcher, int(launcher.line())


def check_it_saves(launcher):
    launcher.tell("")
    assert launcher.line() == "saved batch"


@pytest.mark.parametrize("how", [pytest.param("joins", marks=without_thread_sanitizer), "alone"])
@pytest.mark.parametrize(
    ("name", "wrapper"),
    [
        ("SIGTERM", None),
        ("SIGUSR1", None),
        ("SIGHUP", "{}; exit $?"),
        ("SIGUSR2", "{}; exit $?"),
        ("SIGTERM", "sh -c '\"$@\"; exit $?' sh {} | cat"),
    ],
)
def test_a_warning_reaches_the_program_and_spares_its_workers(spawn, name, wrapper, how):
    launcher, _ = start(spawn, wrapper, how)
    launcher.send_signal(getattr(signal, name))
    assert launcher.line() == name
    check_it_saves(launcher)
    # A wrapper that is slow to exit gets the signal too.
    assert launcher.wait(WAIT_LIMIT_S) in ([0, 128 + getattr(signal, name)] if wrapper else [0])


@without_thread_sanitizer
def test_the_program_is_found_behind_a_wrapper_that_is_no_shell(spawn):
    wrapper = f"{sys.executable} -c 'import subprocess, sys; subprocess.run(sys.argv[1:])' setsid"
    launcher, _ = start(spawn, wrapper + " {}")
    launcher.terminate()
    assert launcher.line() == "SIGTERM"
    check_it_saves(launcher)


def test_a_wrapper_does_not_go_on_after_its_program_was_stopped(spawn):
    launcher, _ = start(spawn, "{}; sleep 1000", "alone")
    launcher.terminate()
    assert launcher.line() == "SIGTERM"
    check_it_saves(launcher)
    assert launcher.wait(WAIT_LIMIT_S) == 128 + signal.SIGTERM


def test_the_rank_outlives_a_wrapper_that_exits_on_the_warning(spawn):
    launcher, _ = start(spawn, "trap 'echo $$; exit 9' USR1; {} <&0 & wait", "alone")
    launcher.send_signal(signal.SIGUSR1)
    wrapper, name = sorted([launcher.line(), launcher.line()])
    assert name == "SIGUSR1"
    until(lambda: not os.path.exists(f"/proc/{wrapper}"))
    check_it_saves(launcher)
    assert launcher.wait(WAIT_LIMIT_S) == 0


def test_an_interrupt_reaches_the_whole_group(spawn):
    launcher, worker = start(spawn, None, "alone")
    launcher.send_signal(signal.SIGINT)
    assert launcher.line() == "SIGINT"
    until(lambda: not is_running(worker))
    launcher.tell("")


@pytest.mark.parametrize(
    "program", ["sh -c 'echo up; exec sleep 1000'", f"{SCRIPTED_RANK} join 'compute ms=1000000'"]
)
def test_a_program_without_a_handler_is_stopped_under_a_shell_with_one(spawn, program):
    script = f"trap 'exit 5' TERM; {program}; sleep 1000"
    launcher = spawn(MUSTER, "run", "-n", 1, "--kill-after", NEVER, "bash", "-c", script)
    launcher.line()
    launcher.terminate()
    assert launcher.wait(WAIT_LIMIT_S) == 5
