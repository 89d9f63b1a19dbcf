"""Measures what a job of four ranks costs while it does nothing."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

SECONDS = 20


def cpu_seconds(pid: int) -> float:
    tasks = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(task.read_text().split()[0]) for task in tasks) / 1e9


def status_of(pid: int) -> dict[str, str]:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}


def main() -> None:
    programs = Path(sys.argv[1]) / "bin"
    job = f"idle-{os.getpid()}"
    script = ["join", "form", "barrier", f"exit after_ms={(SECONDS + 10) * 1000}"]
    command = [f"{programs}/muster", "run", "-n", "4", "--job", job, "--", f"{programs}/puppet"]
    with subprocess.Popen(
        [*command, *script], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as launcher:
        assert launcher.stdout is not None
        for _ in range(4 * 3):
            launcher.stdout.readline()
        reply = subprocess.check_output([programs / "muster", "status", job, "--json"])
        ranks = [node["pid"] for node in json.loads(reply)["nodes"]]
        siblings = subprocess.check_output(["pgrep", "-xP", status_of(ranks[0])["PPid"], "musterd"])
        scheduler = int(siblings)

        before = [cpu_seconds(pid) for pid in ranks]
        time.sleep(SECONDS)
        used = max(cpu_seconds(pid) - start for pid, start in zip(ranks, before, strict=True))
        print(f"idle node: {100 * used / SECONDS:.3f}% of a core")
        print(f"idle scheduler: {int(status_of(scheduler)['VmRSS'].split()[0]) / 1000:.1f} MB")
        launcher.terminate()


if __name__ == "__main__":
    main()
