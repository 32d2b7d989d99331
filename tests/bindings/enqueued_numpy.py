"""DeviceCommunicator on two processes. STRETTO_GPU names the fake runtime."""

import ctypes
import multiprocessing
import os

import numpy as np
import pytest
import stretto

first_member = ctypes.c_void_p.in_dll(ctypes.CDLL(os.environ["STRETTO_GPU"]), "fake_gpu")
allocate = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t)(first_member.value)


class DefaultStream:
    def __cuda_stream__(self):
        return 0, 0


def copy(source, target):
    stretto.run_threads(1, lambda alone: alone.all_gather(source, target))
    return target


def on_gpu(*values):
    """The host cannot read it."""
    memory = (ctypes.c_float * len(values)).from_address(allocate(4 * len(values)))
    return copy(np.array(values, "f4"), np.frombuffer(memory, "f4"))


def on_host(array):
    return copy(array, np.empty(array.size, "f4")).tolist()


def check_results(gpu):
    rank, calls = gpu.rank, gpu.on(0)
    data, gathered, received = on_gpu(1, rank), on_gpu(0, 0, 0), on_gpu(0, 0, 0)
    weight, rounded = on_gpu(rank + 2), on_gpu(1 + 2**-10)
    assert calls.all_reduce(data, stretto.weighted_sum(weight)) is None
    gpu.on(DefaultStream()).all_gather_v(data[: rank + 1], gathered, [1, 2])
    with stretto.batch():
        calls.send(gathered, 1 - rank)
        assert calls.recv(received, 1 - rank) is None
    calls.compressed("bf16").all_reduce(rounded, stretto.sum)
    gpu.finish()
    assert [on_host(array) for array in [data, received, rounded]] == [[5, 3], [5, 5, 3], [2]]


def check_misuse(gpu):
    with pytest.raises(stretto.Error, match="not in memory that device 0 can reach"):
        gpu.on(0).all_reduce(np.ones(1), stretto.sum)
    with pytest.raises(TypeError, match="stream must be a GPU stream or its address, not str"):
        gpu.on("default")
    gpu.check()


def check_mismatch(gpu):
    data = on_gpu(*range(gpu.rank + 1))

    def reduce_and_finish():
        gpu.on(0).all_reduce(data, stretto.sum)
        gpu.finish()

    for call in [reduce_and_finish, gpu.check]:
        with pytest.raises(stretto.Error, match=r"count is \d on rank \d") as caught:
            call()
        assert caught.value.code == "mismatch"


def run_rank(rank, pipe):
    def all_gather(mine):
        pipe.send(mine)
        return [pipe.recv(), mine] if rank else [mine, pipe.recv()]

    comm = stretto.Communicator(rank, 2, all_gather)
    with stretto.DeviceCommunicator(comm, 0) as gpu:
        check_results(gpu)
        check_misuse(gpu)
        comm.barrier()
        check_mismatch(gpu)
    with pytest.raises(stretto.Error, match="has been closed"):
        gpu.check()
    comm.barrier()  # the failure was not this one's


if __name__ == "__main__":
    ends = multiprocessing.Pipe()
    peer = multiprocessing.get_context("spawn").Process(
        target=run_rank, args=(1, ends[1]), daemon=True
    )
    peer.start()
    ends[1].close()
    run_rank(0, ends[0])
    peer.join()
    assert peer.exitcode == 0
    print("passed")
