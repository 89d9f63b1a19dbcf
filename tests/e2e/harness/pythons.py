"""Running Python ranks: on the build's own package, or on one that pip has installed."""

import functools
import os
import re
import sys
import textwrap

import pytest

from harness import BUILD, MUSTER, NEVER, ROOT, environment, run

CACHE = (BUILD / "CMakeCache.txt").read_text()
EXAMPLES = ROOT / "client/python/examples"
RANKS = ROOT / "tests/e2e/ranks"

without_thread_sanitizer = pytest.mark.skipif(
    "MUSTER_SANITIZE:STRING=thread" in CACHE, reason="Python itself is not built for it"
)


def built_python():
    """Returns the command for a Python with the build's package. The interpreter keeps memory to
    its end, so leaks cannot be looked for."""
    variables = [f"PYTHONPATH={BUILD / 'python'}"]
    if "MUSTER_SANITIZE:STRING=address" in CACHE:
        runtime = run("cc", "-print-file-name=libasan.so").stdout.strip()
        variables += [f"LD_PRELOAD={runtime}", "PYTHONMALLOC=malloc", "LSAN_OPTIONS=detect_leaks=0"]
    return ["env", *variables, sys.executable, "-B", "-u"]


@functools.cache
def torch_interpreter(*arguments):
    """Takes the arguments of tests/torch-python.sh, which may first have to install gigabytes."""
    command = ROOT / "tests/torch-python.sh", *arguments
    return run(*command, timeout=1800, env=dict(os.environ)).stdout.strip()


def built_torch_python(*arguments):
    """Returns the command for a Python with PyTorch and the build's own package."""
    variables = [f"PYTHONPATH={BUILD / 'python'}", "OMP_NUM_THREADS=1", "GLOO_SOCKET_IFNAME=lo"]
    return ["env", *variables, torch_interpreter(*arguments), "-B", "-u"]


def cases_in(name):
    return re.findall(r"^def (case_\w+)", (RANKS / name).read_text(), re.MULTILINE)


def launch(size, *command, flags=(), **options):
    launcher = [MUSTER, "run", "-n", size, "--node-timeout", NEVER, *flags, "--"]
    return run(*launcher, *command, env=environment(), **options)


def script(text):
    return ["-c", textwrap.dedent(text)]


def doc_blocks(*, uses_torch):
    page = (ROOT / ("docs/pytorch.md" if uses_torch else "docs/python.md")).read_text()
    return re.findall(r"^```python\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
