"""Allreduce on GPU memory beside the host's and NCCL's own, and how soon a death ends a call."""

import argparse
import subprocess
from pathlib import Path

from contenders import LIMIT_S
from report import print_head, print_row, spread


def launch(programs: Path, ranks: int, flags: list[str], *command: object) -> list[list[str]]:
    words = [programs / "muster", "run", "-n", ranks, *flags, "--", *command]
    output = subprocess.check_output([str(word) for word in words], text=True, timeout=LIMIT_S)
    return [line.split() for line in output.splitlines()]


def time_death_ms(programs: Path, implementation: str) -> float:
    flags = ["--on-failure", "shrink", "--cuda-implementation", implementation]
    lines = launch(programs, 3, flags, programs / "gpu_cases", "death")
    died, released = (
        max(int(line[-1]) for line in lines if line[1:2] == [label])
        for label in ("dying", "released")
    )
    return (released - died) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("--bytes", type=int, default=64 << 20)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    programs = options.build.resolve() / "bin"
    print_head(f"Allreduce of {options.bytes:,} B, 2 ranks", "Staged over host", "NCCL over direct")
    for transport in ("auto", "tls"):
        command = programs / "gpu_timing", options.bytes, options.rounds
        lines = launch(programs, 2, ["--transport", transport, "--no-bind"], *command)
        rounds = [[float(word) for word in line] for line in lines if line[0][0].isdigit()]
        ratios = ([times[a] / times[b] for times in rounds] for a, b in ((1, 0), (2, 3)))
        print_row(transport, *map(spread, ratios))
    print_head("From `kill -9` of one rank in three", "To the others' streams going on, in ms")
    for name in ("staged", "nccl"):
        print_row(
            name, spread([time_death_ms(programs, name) for _ in range(options.rounds)], ".0f")
        )


if __name__ == "__main__":
    main()
