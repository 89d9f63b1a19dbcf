"""Heartbeats a second under h2load, beside nghttpd answering the same POST. Both use mutual TLS."""

import argparse
import json
import os
import re
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from daemon import Scheduler

REQUESTS = 200000
PATH = "/muster.v1.Scheduler/Heartbeat"


def register(scheduler: Scheduler) -> bytes:
    """Gives a Heartbeat for the new node, in gRPC's frame."""
    own = scheduler.certs / "node"
    command: list[str | Path] = ["curl", "-sS", "--fail-with-body", "--cacert", own / "ca.crt"]
    command += ["--cert", own / "tls.crt", "--key", own / "tls.key"]
    command += ["-H", "content-type:application/json", "-d"]
    command += ['{"job": "rate", "workers": 1, "nodeTimeoutMs": 3600000}']
    reply = subprocess.check_output(
        [*command, f"https://{scheduler.address}/muster.v1.Scheduler/Register"]
    )
    lease: bytes = json.loads(reply)["lease"].encode()
    message = b"\x0a" + bytes([len(lease)]) + lease
    return b"\0" + len(message).to_bytes(4, "big") + message


def address_of(server: "subprocess.Popen[bytes]") -> str:
    while server.poll() is None:
        for line in subprocess.check_output(["ss", "-ltnpH"], text=True).splitlines():
            if f"pid={server.pid}," in line:
                return line.split()[3]
        time.sleep(0.05)
    raise RuntimeError("nghttpd did not start")


def rate(address: str, body: Path, env: dict[str, str]) -> float:
    command: list[str | Path] = ["h2load", "-c8", "-m32", f"-n{REQUESTS}", "-d", body]
    command += ["-H", "content-type: application/grpc", "-H", "te: trailers"]
    output = subprocess.check_output([*command, f"https://{address}{PATH}"], text=True, env=env)
    found = re.search(r"finished in \S+ ([\d.]+) req/s", output)
    assert found, output
    assert f"{REQUESTS} succeeded" in output, output
    return float(found[1])


def compare(build: Path, directory: Path, scheduler: Scheduler, rounds: int) -> None:
    body = directory / "body"
    body.write_bytes(register(scheduler))
    answer = directory / f"site{PATH}"
    answer.parent.mkdir(parents=True)
    answer.write_bytes(bytes(11))
    env = dict(os.environ) | scheduler.environment("rate", 1)
    env["LD_PRELOAD"] = str((build / "lib/liblend_certificate.so").resolve())
    own = scheduler.certs / "scheduler"
    command: list[str | Path] = ["nghttpd", "-V", "-a", "127.0.0.3", "-d", directory / "site", "0"]
    with subprocess.Popen([*command, own / "tls.key", own / "tls.crt"]) as nghttpd:
        try:
            peer = address_of(nghttpd)
            pairs = [
                (rate(scheduler.address, body, env), rate(peer, body, env)) for _ in range(rounds)
            ]
        finally:
            nghttpd.kill()
    # gRPC's failures have the HTTP status 200 too, so h2load cannot see them.
    metrics = scheduler.metrics()
    assert metrics[f'muster_calls_total{{method="{PATH[1:]}"}}'] == rounds * REQUESTS
    assert not any(count for name, count in metrics.items() if "call_failures" in name)
    ratios = [ours / theirs for ours, theirs in pairs]
    ours, theirs = (statistics.median(column) for column in zip(*pairs, strict=True))
    print(f"Heartbeat: {ours:,.0f}/s; nghttpd: {theirs:,.0f}/s; ", end="")
    print(f"ratio {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as directory,
        Scheduler(options.build / "bin", Path(directory), keeps_state=True) as scheduler,
    ):
        compare(options.build, Path(directory), scheduler, options.rounds)


if __name__ == "__main__":
    main()
