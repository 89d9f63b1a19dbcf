"""A scheduler for a benchmark to measure."""

import json
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any


class Scheduler:
    """It has an address of its own, so that no connection takes its port while it is down."""

    def __init__(
        self,
        programs: Path,
        directory: Path,
        *,
        keeps_state: bool,
        host: str = "127.0.0.3",
        prefix: Sequence[str] = (),
        flags: Sequence[str] = (),
    ) -> None:
        self.programs = programs
        self.certs = directory / "certs"
        self.log = directory / "scheduler.log"
        self.address = f"{host}:0"
        self.prefix = prefix
        self.flags: list[str | Path] = ["--state", directory / "state.db"] if keeps_state else []
        self.flags += flags
        command: list[str | Path] = [programs / "muster", "certs", "init", self.certs]
        subprocess.run([*command, "--host", host], check=True, stdout=subprocess.DEVNULL)
        self.start()

    def start(self) -> None:
        command: list[str | Path] = [
            *self.prefix,
            self.programs / "musterd",
            "scheduler",
            *self.flags,
        ]
        command += ["--listen", self.address, "--tls-dir", self.certs / "scheduler"]
        command += ["--ops-listen", "127.0.0.1:0"]
        with self.log.open("a") as log:
            self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True)
        assert self.process.stdout is not None
        with self.process.stdout as output:
            self.address = output.readline().split()[-1]
            self.ops_address = output.readline().split()[-1]

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def __enter__(self) -> "Scheduler":
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def environment(self, job: str, workers: int) -> dict[str, str]:
        return {
            "MUSTER_SCHEDULER": self.address,
            "MUSTER_TLS_DIR": str(self.certs / "node"),
            "MUSTER_JOB": job,
            "MUSTER_WORKERS": str(workers),
        }

    def job(self, name: str) -> dict[str, Any]:
        command: list[str | Path] = [self.programs / "muster", "status", name, "--json"]
        command += ["--scheduler", self.address, "--tls-dir", self.certs / "admin"]
        job: dict[str, Any] = json.loads(subprocess.check_output(command))
        return job

    def metrics(self) -> dict[str, float]:
        page = subprocess.check_output(["curl", "-sS", f"{self.ops_address}/metrics"], text=True)
        samples = (line.split() for line in page.splitlines() if not line.startswith("#"))
        return {name: float(number) for name, number in samples}

    def peak_memory_bytes(self) -> int:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024

    def cpu_seconds(self) -> float:
        return int(Path(f"/proc/{self.process.pid}/schedstat").read_text().split()[0]) / 1e9

    def sent_bytes(self) -> int:
        """On the connections that are open, as the kernel counts them."""
        sockets = subprocess.check_output(["ss", "-tiH", "src", self.address], text=True)
        fields = (field.partition(":") for field in sockets.split())
        return sum(int(number) for name, _, number in fields if name == "bytes_sent")
