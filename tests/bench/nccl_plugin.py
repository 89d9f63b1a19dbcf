"""The NCCL plug-in without a GPU, beside a bare exchange of the same bytes in the clear."""

import argparse
import statistics
import subprocess
import tempfile
from functools import partial
from operator import truediv
from pathlib import Path

from contenders import LIMIT_S, Times, Trial
from report import combine, interleave, medians, print_head, print_row, spread, time_name

BYTES = 256 << 20


def time_plugin(programs: Path, transport: str) -> Times:
    """The launcher leaves NCCL alone under plaintext, so the ranks set their own transport."""
    with tempfile.TemporaryDirectory() as directory:
        command = [programs / "muster", "run", "-n", "2", "--", "env"]
        command += [f"MUSTER_TRANSPORT={transport}", programs / "net_cases", directory, "timing"]
        output = subprocess.check_output(list(map(str, command)), text=True, timeout=LIMIT_S)
    return {BYTES: statistics.median(float(word) for word in output.split() if word != "done")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    programs = options.build.resolve() / "bin"
    trial = Trial(programs, "allreduce", 2, (BYTES,), 500)
    contenders = {
        "The bare exchange, in the clear": partial(trial.bare, "exchange"),
        "The plug-in, in the clear": partial(time_plugin, programs, "plaintext"),
        "The plug-in, on TLS": partial(time_plugin, programs, "tls"),
        "Muster's own allreduce, on TLS": partial(trial.muster, "tls"),
    }
    results = interleave(contenders, options.rounds)
    bare = next(iter(results.values()))
    print_head("256 MiB each way, 2 ranks", "Time", "Speed over the bare exchange's")
    for name, rounds in results.items():
        ratios = [row[BYTES] for row in combine(truediv, bare, rounds)]
        print_row(name, time_name(medians(rounds)[BYTES]), "" if rounds is bare else spread(ratios))


if __name__ == "__main__":
    main()
