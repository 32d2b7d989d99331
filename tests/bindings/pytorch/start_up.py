"""Ranks, as threads, meet in stores that hold what earlier attempts left behind."""

import random
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from _stretto_torch.registration import create


def attempt(store, ranks, sizes, seconds=300):
    """For each rank, the sum of all the ranks' numbers, or else why it could not start."""

    def join(rank, size):
        try:
            backend = create(store, rank, size, timedelta(seconds=seconds))
        except dist.DistStoreError as error:
            return str(error).splitlines()[0].removeprefix("stretto: ")
        data = torch.tensor([rank])
        backend.allreduce([data]).wait()
        backend.barrier().wait()
        return int(data)

    with ThreadPoolExecutor(len(ranks)) as pool:
        return list(pool.map(join, ranks, sizes))


def check(store, seed):
    """Attempts of every kind in a random order, each followed by one that must succeed."""
    attempts = [
        ([0, 1, 1], [3] * 3, 300, "two ranks claim to be rank 1"),
        ([0, 0, 1], [3] * 3, 300, "two ranks claim to be rank 0"),
        ([0, 1], [2, 3], 300, "rank 1 expects 3 ranks, but rank 0 expects 2"),
        ([0], [3], 0.05, "ranks 1, 2 did not arrive at start-up"),
        ([1], [2], 0.05, "rank 0 did not arrive at start-up"),
    ]
    generator = random.Random(seed)
    for ranks, sizes, seconds, words in generator.sample(attempts, len(attempts)):
        for outcome in attempt(store, ranks, sizes, seconds):
            assert words in outcome, outcome
        size = generator.randint(1, 4)
        ranks = generator.sample(range(size), size)
        assert attempt(store, ranks, [size] * size) == [sum(ranks)] * size


check(dist.HashStore(), 0)
check(dist.FileStore(str(Path(sys.argv[1]) / "store"), -1), 1)
print("passed")
