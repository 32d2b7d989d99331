"""Enqueued calls on GPU tensors. Signals are on the CPU, where no stream holds them up."""

import datetime
import os

import pytest
import stretto
import torch
import torch.distributed as dist
from operations import all_gather_objects
from torch._C._distributed_c10d import WorkResult


def enqueuing_group(**options):
    group = dist.new_group(**options)
    dist.all_reduce(torch.ones(1), group=group)
    return group


def hold_the_others_until_rank_0_has(start, rank, size):
    """Returns what `start` does."""
    signal = torch.zeros(1, device="cpu")
    if rank != 0:
        dist.recv(signal, 0)
    started = start()
    for peer in range(1, size if rank == 0 else 0):
        dist.send(signal, peer)
    return started


def capture(step):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    return graph


def check_the_host_waits_for_no_peer(rank, size):
    dist.all_reduce(torch.ones(1))
    data = torch.ones(1 << 20)

    def start():
        dist.all_reduce(data)
        work = dist.all_reduce(data, async_op=True)
        work.wait()
        outcome = work.get_future_result()
        assert rank != 0 or not (work.is_completed() or outcome.done())
        return work, outcome

    work, outcome = hold_the_others_until_rank_0_has(start, rank, size)
    assert (data == size * size).all()
    assert work.is_completed()
    assert WorkResult(outcome.wait()) == WorkResult.SUCCESS


def check_a_barrier_waits_for_enqueued_calls(rank, size):
    data = torch.ones(8)
    torch.cuda._sleep(50_000_000)
    work = dist.all_gather_into_tensor(torch.empty(8 * size), data, async_op=True)
    dist.barrier()
    work.wait(datetime.timedelta(seconds=60))
    assert work.is_completed()


def check_a_dropped_input_is_not_reused(rank, size):
    first, second, last = torch.zeros(3, size, 1 << 18)

    def gather(output, value):
        data = torch.full((1 << 18,), value)
        return dist.all_gather_into_tensor(output.view(-1), data, async_op=True)

    def start():
        kept = gather(first, 1.0)
        gather(second, 2.0)
        torch.full((1 << 18,), -1.0)
        return kept, gather(last, 3.0)

    torch.full((1,), 0.0)  # loads the kernel, which could wait for the calls
    spare = [torch.empty(1 << 18) for _ in range(4)]  # and so could allocating
    del spare
    for work in hold_the_others_until_rank_0_has(start, rank, size):
        work.wait()
    assert [part.unique().tolist() for part in [first, second, last]] == [[1], [2], [3]]


def check_graphs(rank, size):
    after, before = (rank + 1) % size, (rank - 1) % size
    ranks = torch.arange(size, dtype=torch.float32)
    seed, weight = torch.zeros(1), torch.zeros(1)
    weighted = dist._make_nccl_premul_sum(weight)
    out = {}

    def step():
        mine = (seed + rank).expand(size, 300).contiguous()
        for name in ["sum", "weighted", "root's", "gathered", "exchanged", "ring", "sent"]:
            out[name] = mine.clone()
        out["scattered"] = mine[0].clone()
        work = dist.all_reduce(out["sum"], async_op=True)
        dist.all_reduce(out["weighted"], weighted)
        dist.broadcast(out["root's"].t(), 1)
        dist.all_gather(list(out["gathered"]), mine[0])
        dist.reduce_scatter_tensor(out["scattered"], mine.view(-1))
        dist.all_to_all_single(out["exchanged"], mine)
        ring = [dist.P2POp(dist.isend, mine, after), dist.P2POp(dist.irecv, out["ring"], before)]
        for message in dist.batch_isend_irecv(ring):
            message.wait()
        if rank < 2:
            dist.recv(out["sent"], 1) if rank == 0 else dist.send(mine, 0)
        out["doubled"] = work.get_future().then(lambda done: done.value()[0] * 2).wait()

    step()
    graph = capture(step)
    for value in range(1, 4):
        seed.fill_(value)
        weight.fill_(rank * value)
        graph.replay()
        plain = torch.ones(5)
        dist.all_reduce(plain, async_op=True).wait()
        given = ranks + value
        expected = {
            "sum": given.sum(),
            "doubled": 2 * given.sum(),
            "weighted": (given * ranks * value).sum(),
            "root's": given[1],
            "gathered": given[:, None],
            "scattered": given.sum(),
            "exchanged": given[:, None],
            "ring": given[before],
            "sent": given[rank or 1],
        }
        assert [name for name in out if (out[name] != expected[name]).any()] == []
        assert (plain == size).all()


def check_what_a_graph_refuses(rank, size):
    fresh, data = dist.new_group(), torch.ones(1)

    def step():
        data.fill_(1)
        with pytest.raises(ValueError, match="after an all_reduce of GPU tensors"):
            dist.all_reduce(data, group=fresh)
        with pytest.raises(ValueError, match="needs a peer, and has no tag"):
            dist.send(data, (rank + 1) % size, tag=1)

    capture(step).replay()
    dist.all_reduce(data, group=fresh)
    assert data == size
    dist.destroy_process_group(fresh)


def check_ranks_that_mix_cpu_and_gpu_tensors(rank, size):
    group = dist.new_group()
    for is_on_cpu in [rank == 0, False, rank == 1]:
        data = torch.full((3,), rank + 1.0, device="cpu" if is_on_cpu else "cuda")
        dist.broadcast(data, 0, group)
        dist.all_reduce(data, group=group)
        assert (data == size).all()


def check_ranks_that_mix_them_once_the_group_enqueues(rank, size):
    group = enqueuing_group()
    for is_on_cpu in [rank == 0, True, rank != 0, False, rank == 1]:
        device = "cpu" if is_on_cpu else "cuda"
        data = torch.full((3, 2), rank + 1.0, device=device).t()
        gathered = [torch.zeros(2, 3, device=device) for _ in range(size)]
        dist.all_gather(gathered, data, group)
        dist.broadcast(data, 0, group)
        dist.all_reduce(data, group=group, async_op=True).wait()
        dist.barrier(group)
        assert [part.unique().item() for part in gathered] == list(range(1, size + 1))
        assert (data == size).all()


def check_the_numpy_api(rank, size):
    data, weight = torch.ones(100), torch.tensor([rank + 1.0])
    with (
        stretto.Communicator(rank, size, all_gather_objects) as comm,
        stretto.DeviceCommunicator(comm, torch.cuda.current_device()) as gpu,
    ):
        graph = capture(
            lambda: gpu.on(torch.cuda.current_stream()).all_reduce(
                data, stretto.weighted_sum(weight)
            )
        )
        graph.replay()
        graph.replay()
        assert (data == sum(range(size + 1)) ** 2).all()
        gpu.check()


def check_a_mismatch_is_raised_later(rank, size):
    group = enqueuing_group()
    work = dist.all_reduce(torch.ones(1 + min(rank, 1)), group=group, async_op=True)
    assert WorkResult(work.get_future_result().wait()) == WorkResult.COMM_ERROR
    for later in [work.wait, lambda: dist.barrier(group)]:
        with pytest.raises(dist.DistBackendError, match=r"count is \d on rank \d"):
            later()


def check_a_late_rank_is_named(rank, size):
    group = enqueuing_group()
    if rank != 1:
        options = dist.AllreduceOptions()
        options.timeout = datetime.timedelta(seconds=2)
        work = group.allreduce([torch.ones(1)], options)
        torch.cuda.synchronize()
        with pytest.raises(dist.DistBackendError, match="rank 1"):
            work.wait()
    dist.barrier()


def check_a_dead_rank_is_named(rank, size):
    """Last, since the group does not outlive it."""
    dist.barrier()
    if rank == 1:
        os._exit(0)

    def reduce_and_look():
        work = dist.all_reduce(torch.ones(1), async_op=True)
        torch.cuda.synchronize()
        work.wait()

    with pytest.raises(dist.DistBackendError, match="rank 1"):
        reduce_and_look()
