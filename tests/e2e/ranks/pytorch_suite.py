"""Runs the cases of PyTorch's installed distributed_test that name "gloo", on 3 ranks each, and
prints how each ended. Arguments choose cases.

PyTorch's harness starts three interpreters for each case. This one imports once and forks.
"""

import json
import multiprocessing.connection
import os
import signal
import sys
import tempfile
import unittest

os.environ |= {"BACKEND": "gloo", "WORLD_SIZE": "3"}

from torch.testing._internal import common_distributed
from torch.testing._internal.distributed import distributed_test

LIMIT_S = 120
SKIPS = {skip.exit_code for skip in common_distributed.TEST_SKIPS.values()}


class Cases(distributed_test.TestDistBackend, distributed_test.DistributedTest._DistTestBase):
    pass


def run_rank(rank, name, directory, pipe):
    os.environ["MUSTER_JOB"] = name[-100:]
    log = os.open(f"{directory}/log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    for fd in (1, 2):
        os.dup2(log, fd)
    signal.alarm(LIMIT_S)
    Cases._run(rank, name, f"{directory}/store", pipe)


def run_case(name):
    if getattr(getattr(Cases, name), "_skipped_reason", None) is not None:
        return "skipped", ""
    common_distributed.initialize_temp_directories()
    distributed_test.Barrier.init()
    context = multiprocessing.get_context("fork")
    with tempfile.TemporaryDirectory() as directory:
        pipes = [context.Pipe() for _ in range(3)]
        ranks = [
            context.Process(target=run_rank, args=(rank, name, directory, pipes[rank][1]))
            for rank in range(3)
        ]
        for rank in ranks:
            rank.start()
        waiting = list(ranks)
        while waiting and all(rank.exitcode in (None, 0, *SKIPS) for rank in ranks):
            multiprocessing.connection.wait([rank.sentinel for rank in waiting])
            waiting = [rank for rank in waiting if rank.is_alive()]
        for rank in ranks:
            rank.kill()
            rank.join()
        with open(f"{directory}/log") as log:
            output = log.read()
    common_distributed.cleanup_temp_dir()
    statuses = {rank.exitcode for rank in ranks}
    if statuses <= {0, *SKIPS}:
        return "passed" if statuses == {0} else "skipped", ""
    return "failed", output


for case in sys.argv[1:] or unittest.defaultTestLoader.getTestCaseNames(Cases):
    print(json.dumps([case, *run_case(case)]), flush=True)
