"""Times `muster bench` beside Open MPI, in interleaved rounds, and prints the ratios."""

import argparse
import json
import statistics
import subprocess
from pathlib import Path

Times = dict[int, float]

# Muster's transport, and Open MPI's.
TRANSPORTS = {"shared memory": ("auto", "vader"), "plain TCP": ("plaintext", "tcp")}


def muster_command(build: Path, transport: str) -> list[str]:
    muster = str(build / "bin/muster")
    return [muster, "run", "-n", "2", "--transport", transport, "--", muster, "bench"]


def mpi_command(build: Path, btl: str) -> list[str]:
    settings = {
        "pml": "ob1",
        "btl": f"{btl},self",
        "btl_tcp_if_include": "lo",
        "oob_tcp_if_include": "lo",
    }
    flags = [word for pair in settings.items() for word in ("--mca", *pair)]
    program = str(build / "bin/mpi-bench")
    return ["mpirun", "--allow-run-as-root", "-n", "2", "--bind-to", "core", *flags, program]


def measure(command: list[str], operation: str) -> Times:
    """Microseconds a call, by size. A wrong result makes the command fail."""
    output = subprocess.run(
        [*command, "--json", "--operation", operation],
        check=True,
        stdout=subprocess.PIPE,
        text=True,
        timeout=600,
    ).stdout
    return {row["bytes"]: row["medianUs"] for row in map(json.loads, output.splitlines())}


def size_name(size: int) -> str:
    for unit, scale in (("MiB", 1 << 20), ("KiB", 1 << 10)):
        if size >= scale:
            return f"{size // scale} {unit}"
    return f"{size} B"


def print_row(label: str, cells: list[str]) -> None:
    print(f"| {label} | {' | '.join(cells)} |")


def print_times(label: str, rounds: list[Times]) -> None:
    medians = [statistics.median(times[size] for times in rounds) for size in rounds[0]]
    cells = [f"{us / 1000:.3g} ms" if us >= 1000 else f"{us:.3g} us" for us in medians]
    print_row(label, [*cells, ""])


def print_ratios(ours: list[Times], theirs: list[Times]) -> None:
    ratios = [[b[size] / a[size] for size in a] for a, b in zip(ours, theirs, strict=True)]
    means = [statistics.geometric_mean(row) for row in ratios]
    cells = [f"{statistics.median(column):.2f}x" for column in zip(*ratios, strict=True)]
    mean = f"**{statistics.median(means):.2f}x** ({min(means):.2f} to {max(means):.2f})"
    print_row("Muster's speed-up", [*cells, mean])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--operation", default="allreduce")
    arguments = parser.parse_args()

    commands = {"Muster, TLS": muster_command(arguments.build, "tls")}
    for name, (transport, btl) in TRANSPORTS.items():
        commands[f"Muster, {name}"] = muster_command(arguments.build, transport)
        commands[f"Open MPI, {name}"] = mpi_command(arguments.build, btl)
    results: dict[str, list[Times]] = {label: [] for label in commands}
    for index in range(arguments.rounds):
        # Neither side always runs first.
        for label in list(commands)[:: 1 if index % 2 == 0 else -1]:
            results[label].append(measure(commands[label], arguments.operation))

    sizes = [size_name(size) for size in results["Muster, TLS"][0]]
    print_row(f"{arguments.operation}, 2 ranks", [*sizes, "geometric mean"])
    print_row("---", ["---"] * (len(sizes) + 1))
    for name in TRANSPORTS:
        print_times(f"Muster, {name}", results[f"Muster, {name}"])
        print_times(f"Open MPI, {name}", results[f"Open MPI, {name}"])
        print_ratios(results[f"Muster, {name}"], results[f"Open MPI, {name}"])
    print_times("Muster, TLS", results["Muster, TLS"])


if __name__ == "__main__":
    main()
