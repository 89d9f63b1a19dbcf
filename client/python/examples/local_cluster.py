"""Throwaway certificates, and processes that end with the example."""

import contextlib
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import muster

PROGRAMS = Path(muster.__file__).parent / "bin"


class LocalCluster:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.certs = directory / "certs"
        self.processes: list[subprocess.Popen[str]] = []
        self.muster("certs", "init", self.certs)

    def muster(self, *arguments: object) -> None:
        words = [str(word) for word in (PROGRAMS / "muster", *arguments)]
        subprocess.run(words, check=True, stdout=subprocess.DEVNULL)

    def start(self, *command: object, output: int | None = None) -> "subprocess.Popen[str]":
        words = [str(word) for word in command]
        self.processes.append(subprocess.Popen(words, stdout=output, text=True))
        return self.processes[-1]

    def start_daemon(self, role: str, *flags: object) -> "subprocess.Popen[str]":
        """Starts a daemon on a free port of loopback."""
        command = PROGRAMS / "musterd", role, "--listen", "127.0.0.1:0", *flags
        return self.start(*command, "--tls-dir", self.certs / role, output=subprocess.PIPE)

    def daemon(self, role: str, *flags: object) -> str:
        """Starts a daemon, and returns its address once it serves."""
        process = self.start_daemon(role, *flags)
        assert process.stdout is not None
        line = process.stdout.readline()
        if not line.startswith("listening on "):
            sys.exit(f"musterd {role} did not start")
        return line.split()[-1]

    def check(self) -> None:
        """Ends the example if any process has failed."""
        for process in self.processes:
            if process.poll():
                sys.exit(f"{process.args!r} ended with status {process.returncode}")


@contextlib.contextmanager
def started() -> Iterator[LocalCluster]:
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    with tempfile.TemporaryDirectory(prefix="muster-example-") as directory:
        cluster = LocalCluster(Path(directory))
        # Every wait of Muster's runs signal handlers, so none outlasts a process that has failed.
        signal.signal(signal.SIGCHLD, lambda *_: cluster.check())
        try:
            yield cluster
            cluster.check()
        finally:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            for process in reversed(cluster.processes):
                process.kill()
                process.wait()
