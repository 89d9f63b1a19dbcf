"""One run of a federated server and its clients, over TLS on loopback, and what it cost."""

import contextlib
import json
import os
import socket
import stat
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from contenders import LIMIT_S
from federated_load import initial_tensors

from muster.federated import save_model

HERE = Path(__file__).resolve().parent
HOST = "127.0.0.3"

Process = subprocess.Popen[bytes]


@dataclass(frozen=True)
class Result:
    iteration_s: float
    server_cpu_s: float
    """For an iteration, in the mean over the server's whole life."""
    resident_bytes: int
    """The server's peak."""
    file_bytes: int
    """The most that was seen in files that it held open for its models: page cache, or disk."""


def held_file_bytes(pid: int, directory: Path) -> int:
    sizes = {}
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            if os.readlink(link).startswith(str(directory)):
                facts = link.stat()
                sizes[facts.st_ino] = facts.st_blocks * 512 * stat.S_ISREG(facts.st_mode)
    return sum(sizes.values())


def make_certificates(programs: Path, certs: Path, clients: int) -> None:
    commands = [["init", str(certs), "--host", HOST]]
    commands += [["issue", str(certs), f"client-{i}", "--kind", "client"] for i in range(clients)]
    for words in commands:
        subprocess.run(
            [programs / "muster", "certs", *words], check=True, stdout=subprocess.DEVNULL
        )


class Stage:
    """A trial's directory and processes."""

    def __init__(self, stack: contextlib.ExitStack) -> None:
        self.stack = stack
        self.directory = Path(stack.enter_context(tempfile.TemporaryDirectory())).resolve()
        self.state = self.directory / "state"
        self.log = stack.enter_context((self.directory / "log").open("a+"))
        self.reports = stack.enter_context((self.directory / "reports").open("a+"))
        self.end_s = time.monotonic() + LIMIT_S
        self.processes: list[Process] = []

    def start(self, *command: object, is_client: bool = True) -> Process:
        process = subprocess.Popen(
            [str(word) for word in command],
            stdin=subprocess.PIPE,
            stdout=self.reports if is_client else subprocess.PIPE,
            stderr=self.log,
            env=os.environ | {"OMP_NUM_THREADS": "1", "FLWR_HOME": str(self.directory)},
        )
        self.stack.enter_context(process)
        self.stack.callback(process.kill)
        self.processes.append(process)
        return process

    def pause(self) -> None:
        if any(process.poll() for process in self.processes) or time.monotonic() > self.end_s:
            self.log.seek(0)
            sys.exit(f"{self.log.read()[-4000:]}\na process failed, or the time ran out")
        time.sleep(0.1)

    def measure(self, clients: int, iterations: int) -> Result:
        """An iteration lasts from the first arrival of its model at any client to the next's. The
        first, which includes the clients' start, is left out."""
        server, *others = self.processes
        file_bytes = 0
        while any(process.poll() != 0 for process in others):
            self.pause()
            file_bytes = max(file_bytes, held_file_bytes(server.pid, self.state))
        self.reports.seek(0)
        arrivals = [json.loads(line) for line in self.reports]
        if [len(times) for times in arrivals] != [iterations] * clients:
            sys.exit("not every client took part in every iteration exactly once")
        begins = [min(times) for times in zip(*arrivals, strict=True)]
        status = Path(f"/proc/{server.pid}/status").read_text()
        ticks = Path(f"/proc/{server.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
        return Result(
            (begins[-1] - begins[1]) / (iterations - 2),
            sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK") / iterations,
            int(status.partition("VmHWM:")[2].split()[0]) * 1024,
            file_bytes,
        )


@contextlib.contextmanager
def staged() -> Iterator[Stage]:
    with contextlib.ExitStack() as stack:
        yield Stage(stack)


@dataclass(frozen=True)
class Trial:
    programs: Path
    certs: Path
    clients: int
    model_bytes: int
    iterations: int
    dropouts: int = 0
    """So many of the clients share their secrets in every iteration, and deliver no update."""

    def muster(
        self, processes: int, flags: Sequence[str] = (), fields: Mapping[str, object] | None = None
    ) -> Result:
        with staged() as stage:
            tensors = {f"t{i}": one for i, one in enumerate(initial_tensors(self.model_bytes))}
            save_model(stage.directory / "initial", tensors)
            plan = {"model": "initial", "iterations": self.iterations, "clients": self.clients}
            plan |= {"start_window": "1h", "update_window": "1h"}
            (stage.directory / "plan").write_text(json.dumps({**plan, **(fields or {})}))
            server = stage.start(
                *(self.programs / "musterd", "server", "--listen", f"{HOST}:0", *flags),
                *("--tls-dir", self.certs / "server", "--plan", stage.directory / "plan"),
                *("--state", stage.state),
                is_client=False,
            )
            assert server.stdout is not None
            while not (line := server.stdout.readline().decode()):
                stage.pause()
            command = sys.executable, "-B", HERE / "federated_clients.py", line.split()[-1]
            for first in range(processes):
                indices = range(first, self.clients, processes)
                stage.start(*command, self.certs, self.clients - self.dropouts, *indices)
            return stage.measure(self.clients, self.iterations)

    def flower(self, flags: Sequence[str] = ()) -> Result:
        """Its server cannot say which port it took, so one is found for it."""
        with socket.create_server((HOST, 0)) as probe:
            port = probe.getsockname()[1]
        command = sys.executable, "-B", HERE / "flower_peer.py", f"{HOST}:{port}", self.certs
        sizes = f"--bytes={self.model_bytes}", f"--iterations={self.iterations}"
        with staged() as stage:
            stage.start(*command, self.clients, *sizes, *flags, is_client=False)
            while not is_listening(port):
                stage.pause()
            for index in range(self.clients):
                stage.start(*command, self.clients, index)
            return stage.measure(self.clients, self.iterations)

    def flower_secure(self, processes: int, threshold: int) -> Result:
        with staged() as stage:
            path = stage.directory / "socket"
            command = sys.executable, "-B", HERE / "flower_secure.py", path
            sizes = self.clients, threshold, self.model_bytes, self.iterations
            stage.start(*command, processes, "--serve", *sizes, is_client=False)
            while not path.exists():
                stage.pause()
            for _ in range(processes):
                stage.start(*command, self.clients - self.dropouts)
            return stage.measure(self.clients, self.iterations)


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0
