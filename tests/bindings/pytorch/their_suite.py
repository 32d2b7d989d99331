"""their_suite.py [TEST...]: runs tests that come with torch, or all of them, on 3 ranks.

They name Gloo, so they test Stretto under `stretto-run --gloo`, and Gloo itself without that.
"""

import multiprocessing.connection
import os
import sys
import tempfile
import unittest
from collections import Counter
from datetime import timedelta
from pathlib import Path

SIZE, SKIPPED = 3, 77
NAMES, sys.argv[1:] = sys.argv[1:], []  # the suite reads both the arguments and these variables
os.environ.update(BACKEND="gloo", WORLD_SIZE=str(SIZE), MASTER_ADDR="127.0.0.1")
os.environ["GLOO_SOCKET_IFNAME"] = "lo"

import torch  # noqa: E402
import torch.distributed as dist  # noqa: E402
from torch.testing._internal.distributed import distributed_test as theirs  # noqa: E402


class Suite(theirs.TestDistBackend, theirs.DistributedTest._DistTestBase):
    def _barrier(self, wait_for=None, timeout=None):
        super()._barrier(wait_for=wait_for, timeout=300)  # theirs is short for a busy machine


def run_rank(name, rank, folder):
    case = Suite(name)
    case.rank, case.file_name = rank, f"{folder}/store"
    dist.init_process_group("gloo", case.init_method, timedelta(seconds=300), SIZE, rank)
    wanted = "stretto" if os.environ.get("STRETTO_GLOO") == "1" else "gloo"
    assert dist.group.WORLD._get_backend(torch.device("cpu")).name() == wanted
    case._barrier()
    torch.manual_seed(0)
    try:
        getattr(case, name)()
    except (unittest.SkipTest, SystemExit):
        sys.exit(SKIPPED)
    case._barrier()
    dist.destroy_process_group()


def verdict(name):
    test = getattr(Suite, name)
    if getattr(test, "__unittest_skip__", False) or getattr(test, "_skipped_reason", None):
        return "skipped"
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TEMP_DIR"] = folder
        for part in ["barrier", "init_dir", "test_dir"]:
            Path(folder, part).mkdir()
        fork = multiprocessing.get_context("fork").Process
        ranks = [fork(target=run_rank, args=(name, rank, folder)) for rank in range(SIZE)]
        for process in ranks:
            process.start()
        status = 0
        while ranks and status == 0:
            multiprocessing.connection.wait([process.sentinel for process in ranks])
            ended = [process for process in ranks if not process.is_alive()]
            status = next((process.exitcode for process in ended if process.exitcode), 0)
            ranks = [process for process in ranks if process not in ended]
        for process in ranks:
            process.kill()
            process.join()
    return {0: "passed", SKIPPED: "skipped"}.get(status, "failed")


verdicts = Counter()
for name in NAMES or unittest.defaultTestLoader.getTestCaseNames(Suite):
    verdicts[result := verdict(name)] += 1
    print(result, name, flush=True)
print(dict(verdicts))
sys.exit(verdicts["failed"] > 0)
