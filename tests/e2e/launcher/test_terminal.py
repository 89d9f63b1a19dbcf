"""`muster run` at a terminal: input for every rank, prompts, and the terminal's modes."""

import fcntl
import os
import pty
import select
import shlex
import signal
import subprocess
import termios

import pytest
from harness import BARE_PYTHON, MUSTER, NEVER, WAIT_LIMIT_S, environment, run, until


class Terminal:
    def __init__(self, command):
        self.master, self.slave = pty.openpty()
        self.modes = termios.tcgetattr(self.slave)
        self.screen = ""
        self.process = subprocess.Popen(
            ["sh", "-c", command],
            stdin=self.slave,
            stdout=self.slave,
            stderr=self.slave,
            env=environment() | {"TERM": "dumb"},
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )

    def shows(self, text):
        while select.select([self.master], [], [], 0)[0]:
            self.screen += os.read(self.master, 65536).decode().replace("\r\n", "\n")
        return text in self.screen

    def expect(self, text):
        until(lambda: self.process.poll() is not None or self.shows(text))
        assert self.shows(text), self.screen

    def type(self, text):
        os.write(self.master, text.encode())

    def close(self):
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait(WAIT_LIMIT_S)
        os.close(self.master)
        os.close(self.slave)


@pytest.fixture
def terminal(tmp_path):
    """Runs two ranks of a Python program, in which `rank` and `await_file` are defined."""
    opened = []

    def start(program, flags="", tail=""):
        (tmp_path / "program.py").write_text(
            "import os, time\n"
            "rank = int(os.environ['LOCAL_RANK'])\n"
            "def await_file(name):\n"
            f"    while not os.path.exists({str(tmp_path)!r} + '/' + name): time.sleep(0.01)\n"
            f"{program}\n"
        )
        command = shlex.join([BARE_PYTHON, str(tmp_path / "program.py")])
        opened.append(
            Terminal(f"exec {MUSTER} run -n 2 --kill-after {NEVER} {flags} {command} {tail}")
        )
        return opened[-1]

    yield start
    for each in opened:
        each.close()


@pytest.mark.parametrize(
    ("where", "flags", "tail"), [(0, "", ""), (1, "--tag", ""), (1, "", "2>&1 | tee /dev/null")]
)
def test_a_debugger_works_on_any_rank(terminal, where, flags, tail):
    session = terminal(f"answer = 6 * 7000\nif rank == {where}: breakpoint()\npass", flags, tail)
    session.expect("[1] (Pdb) " if flags else "(Pdb) ")
    session.type("p ans")
    session.expect("(Pdb) p ans")
    session.type("wer\n")
    session.expect("42000\n")
    session.type("c\n")
    assert session.process.wait(WAIT_LIMIT_S) == 0


def test_another_rank_starts_on_a_new_line(terminal, tmp_path):
    program = (
        "if rank == 0: os.write(1, b'name? '); await_file('end'); os.write(1, b'rest\\n')\n"
        "if rank == 1: await_file('go'); os.write(2, b'news\\n')"
    )
    session = terminal(program, "--tag")
    session.expect("name? ")
    (tmp_path / "go").touch()
    session.expect("news\n")
    (tmp_path / "end").touch()
    session.expect("[0] name? \n[1] news\n[0] rest\n")


def test_an_interrupted_line_leaves_no_blank_one(terminal, tmp_path):
    program = (
        "if rank == 0: os.write(1, b'slow'); await_file('end'); os.write(1, b'\\nnext\\n')\n"
        "if rank == 1: await_file('go'); os.write(1, b'news\\n')"
    )
    session = terminal(program)
    session.expect("slow")
    (tmp_path / "go").touch()
    session.expect("news\n")
    (tmp_path / "end").touch()
    session.expect("slow\nnews\nnext\n")


def test_progress_bars_share_a_line(terminal, tmp_path):
    session = terminal("await_file(str(rank)); os.write(2, b'\\rbar %d' % rank); await_file('end')")
    for rank in "01":
        (tmp_path / rank).touch()
        session.expect(f"bar {rank}")
    assert "\n" not in session.screen


def test_lines_stay_whole_without_a_terminal():
    script = 'printf "$LOCAL_RANK"; sleep 0.3; echo "$LOCAL_RANK"'
    assert sorted(run(MUSTER, "run", "-n", 2, "sh", "-c", script, input="").stdout.split()) == [
        "00",
        "11",
    ]


def test_the_modes_are_restored_after_a_rank_dies_at_a_prompt(terminal):
    session = terminal("import tty\nif rank == 1: tty.setraw(0); print('raw')\nawait_file('end')")
    session.expect("raw")
    assert termios.tcgetattr(session.slave) != session.modes
    session.process.terminate()
    session.process.wait(WAIT_LIMIT_S)
    assert termios.tcgetattr(session.slave) == session.modes
