"""bare_system.py numpy|torch TRANSPORT: two ranks, where there is no launcher and no shell."""

import multiprocessing
import os
import sys
import tempfile

import numpy as np

LENGTH = 100_000


def with_numpy(rank, pipe, folder):
    import stretto

    def all_gather(mine):
        pipe.send(mine)
        return [mine, pipe.recv()][:: 1 - 2 * rank]

    with stretto.Communicator(rank, 2, all_gather) as comm:
        assert comm.transport == os.environ["STRETTO_TRANSPORT"]
        for dtype in ["i4", "f2", "f4", "f8"]:
            given = np.random.default_rng(0).normal(0, 100, (2, LENGTH)).astype(dtype)
            data = given[rank].copy()
            comm.all_reduce(data, stretto.sum)
            np.testing.assert_array_equal(data, given[0] + given[1])
        try:
            comm.all_reduce(np.ones(1 + rank), stretto.sum)
        except stretto.Error as error:
            return error.code == "mismatch"


def with_torch(rank, pipe, folder):
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo", f"file://{folder}/store", world_size=2, rank=rank)
    assert dist.group.WORLD._get_backend(torch.device("cpu")).name() == "stretto"
    data = torch.full((LENGTH,), rank + 1.0)
    dist.all_reduce(data, async_op=True).get_future().wait()
    dist.recv(data, 0) if rank else dist.send(data * 2, 1)
    assert (data == 3 + 3 * rank).all()
    try:
        dist.all_reduce(torch.ones(1 + rank), group=dist.new_group(backend="stretto"))
    except dist.DistBackendError as error:
        dist.barrier()
        return "mismatch" in str(error)


def run_rank(*arguments):
    assert globals()[f"with_{sys.argv[1]}"](*arguments)
    print(f"passed on {sys.argv[2]} with {os.confstr('CS_GNU_LIBC_VERSION')}\n", end="", flush=True)


os.environ["STRETTO_TRANSPORT"] = sys.argv[2]
with tempfile.TemporaryDirectory() as shared:
    fork = multiprocessing.get_context("fork").Process
    pipes = enumerate(multiprocessing.Pipe())
    ranks = [fork(target=run_rank, args=(*own, shared)) for own in pipes]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join()
