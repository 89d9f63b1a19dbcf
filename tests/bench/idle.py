"""Measures what a job of four ranks costs while one does nothing and the rest wait for it."""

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
    last = f'if [ $LOCAL_RANK = 0 ]; then last="exit after_ms={(SECONDS + 10) * 1000}"; fi'
    script = f'last=barrier; {last}; exec "$0" join form barrier "$last"'
    command = [f"{programs}/muster", "run", "-n", "4", "--job", job, "--", "sh", "-c", script]
    with subprocess.Popen(
        [*command, f"{programs}/scripted_rank"], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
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
        used = [cpu_seconds(pid) - start for pid, start in zip(ranks, before, strict=True)]
        print(f"idle node: {100 * used[0] / SECONDS:.3f}% of a core")
        print(f"waiting node: {100 * max(used[1:]) / SECONDS:.3f}% of a core")
        print(f"idle scheduler: {int(status_of(scheduler)['VmRSS'].split()[0]) / 1000:.1f} MB")
        launcher.terminate()


if __name__ == "__main__":
    main()
