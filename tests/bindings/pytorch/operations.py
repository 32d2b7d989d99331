"""Every call of the backend, against what one process computes from all ranks' inputs."""

import datetime
import functools
import json
import time

import pytest
import stretto
import torch
import torch.distributed as dist
from torch._C._distributed_c10d import WorkResult
from torch.distributed import ReduceOp
from torch.multiprocessing.reductions import StorageWeakRef

NUMBERS = [torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64]
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
OTHERS = [
    torch.bool,
    torch.complex64,
    torch.complex128,
    torch.float8_e4m3fn,
    torch.float8_e5m2,
    torch.uint16,
    torch.uint32,
    torch.uint64,
]


def inputs(dtype, *shape):
    """Those of all ranks."""
    generator = torch.Generator().manual_seed(len(shape))
    return torch.randint(
        0, 4, (dist.get_world_size(), *shape), generator=generator, device="cpu"
    ).to(torch.get_default_device(), dtype)


def strided(tensor):
    """A copy whose elements are neither adjacent nor in order."""
    room = torch.empty((*reversed(tensor.shape), 2), dtype=tensor.dtype)[..., 0]
    return room.permute(*reversed(range(tensor.dim()))).copy_(tensor)


def same(actual, expected):
    if isinstance(actual, list):
        actual = torch.stack(actual)
    assert torch.equal(actual.to(torch.complex128), expected.to(torch.complex128)), (
        actual,
        expected,
    )


def all_gather_objects(mine):
    everyone = [None] * dist.get_world_size()
    dist.all_gather_object(everyone, mine)
    return everyone


def check_reductions(rank, size):
    ops = {
        ReduceOp.SUM: torch.add,
        ReduceOp.PRODUCT: torch.mul,
        ReduceOp.MIN: torch.minimum,
        ReduceOp.MAX: torch.maximum,
    }
    bits = {
        ReduceOp.BAND: torch.bitwise_and,
        ReduceOp.BOR: torch.bitwise_or,
        ReduceOp.BXOR: torch.bitwise_xor,
    }
    for dtype in [*NUMBERS, *FLOATS, torch.bool]:
        given = inputs(dtype, size, 5)
        results = [
            (op, functools.reduce(f, given))
            for op, f in (ops if dtype in FLOATS else ops | bits).items()
        ]
        if dtype in FLOATS:
            total = given.double().sum(0)
            results.append((ReduceOp.AVG, (total.cpu() / size).to(total.device, dtype)))
            results.append((dist._make_nccl_premul_sum(0.5), total / 2))
        elif dtype in NUMBERS:
            results.append((ReduceOp.AVG, given.sum(0) // size))
        for (op, expected), copy in zip(
            results * 2, [torch.clone] * len(results) + [strided] * len(results), strict=True
        ):
            data = copy(given[rank])
            dist.all_reduce(data, op)
            same(data, expected)
            data = copy(given[rank])
            dist.reduce(data, size - 1, op)
            same(data, expected if rank == size - 1 else given[rank])
            out = copy(given[rank, 0])
            dist.reduce_scatter_tensor(out, copy(given[rank].flatten()), op)
            same(out, expected[rank])
            dist.reduce_scatter(out.zero_(), [copy(row) for row in given[rank]], op)
            same(out, expected[rank])
            with dist._coalescing_manager():
                dist.reduce_scatter_tensor(out.zero_(), copy(given[rank].flatten()), op)
            same(out, expected[rank])
    for dtype in OTHERS[1:]:
        data = inputs(dtype, 6)[rank]
        dist.all_reduce(data)
        same(data, inputs(torch.float32, 6).sum(0).to(dtype))


def check_movement(rank, size):
    for dtype in [*NUMBERS, *FLOATS, *OTHERS]:
        given = inputs(dtype, size, 4)
        for copy in [torch.clone, strided]:
            data = copy(given[rank])
            dist.broadcast(data, 1)
            same(data, given[1])
            parts = [copy(data) for _ in range(size)]
            dist.all_gather(parts, copy(given[rank]))
            same(parts, given)
            parts = [copy(data) for _ in range(size)]
            dist.gather(copy(given[rank]), parts if rank == 1 else None, 1)
            same(parts, given if rank == 1 else given[1].expand_as(given))
            whole = copy(torch.cat([data] * size))
            dist.all_gather_into_tensor(whole, copy(given[rank]))
            same(whole, given.flatten(0, 1))
            row = copy(given[rank, 0])
            dist.scatter(row, [copy(part) for part in given[1]] if rank == 1 else None, 1)
            same(row, given[1, rank])
            dist.all_to_all_single(data, copy(given[rank]))
            same(data, given[:, rank])
            rows = [copy(row) for _ in range(size)]
            dist.all_to_all(rows, [copy(part) for part in given[rank]])
            same(rows, given[:, rank])


def check_average_of_integers_rounds_toward_zero(rank, size):
    data = torch.tensor([1, -1]) * (2 * size - 1) * (rank == 0)
    dist.all_reduce(data, ReduceOp.AVG)
    assert data.tolist() == [1, -1]


def check_each_rank_gives_its_own_factor(rank, size):
    for dtype in [torch.bfloat16, torch.float32, torch.complex64]:
        given = inputs(dtype, 9)
        for factor in [rank / 2, torch.tensor([rank / 2]), torch.tensor([rank / 2]).bfloat16()]:
            data = given[rank].clone()
            dist.all_reduce(data, dist._make_nccl_premul_sum(factor), async_op=True).wait()
            same(data, sum(part * (peer / 2) for peer, part in enumerate(given)))


def check_8_bit_floats_round_once_and_saturate(rank, size):
    for dtype in [torch.float8_e4m3fn, torch.float8_e5m2]:
        most = torch.finfo(dtype).max
        given = torch.randn(size, 500, generator=torch.Generator().manual_seed(0), device="cpu")
        given[:, 0] = most
        given = given.to(dtype)
        data = given[rank].to(torch.get_default_device(), copy=True)
        dist.all_reduce(data)
        expected = given.float().sum(0).clamp(-most, most).to(dtype)
        same(data.cpu(), expected)
        with stretto.Communicator(rank, size, all_gather_objects) as comm:
            comm.all_reduce(given[rank], stretto.sum)
        same(given[rank], expected)


def check_expanded_tensors(rank, size):
    given = inputs(torch.float32, 3, 1)
    data = given[rank].clone().expand(2, 3, 4)
    dist.broadcast(data, 1)
    same(data, given[1].expand(2, 3, 4))
    dist.all_reduce(data)
    same(data, given[1].expand(2, 3, 4) * size)


def check_even_splits_that_only_some_ranks_spell_out(rank, size):
    given, out = inputs(torch.float32, size, 2), torch.empty(2 * size)
    splits = [2] * size if rank else None
    dist.all_to_all_single(out, given[rank].flatten(), splits, splits)
    same(out, given[:, rank].flatten())


def check_uneven_lengths(rank, size):
    parts = [torch.zeros(peer, 2) for peer in range(size)]
    dist.all_gather(parts, torch.full((rank, 2), rank + 0.5))
    assert all((part == peer + 0.5).all() for peer, part in enumerate(parts))
    out = torch.zeros(rank, 2)
    dist.reduce_scatter(out, parts)
    assert (out == size * (rank + 0.5)).all()
    out = torch.zeros(size * rank, 2)
    dist.all_to_all_single(out, torch.cat(parts) + rank, [rank] * size, list(range(size)))
    same(out[:, 0], torch.arange(size).repeat_interleave(rank) + rank + 0.5)
    objects = [None] * size
    dist.all_gather_object(objects, "x" * rank)
    assert objects == ["x" * peer for peer in range(size)]


def check_messages(rank, size):
    after, before = (rank + 1) % size, (rank - 1) % size
    given = inputs(torch.float32, 300, 1000)
    out = strided(given[rank])
    batch = [
        dist.P2POp(dist.irecv, out, before),
        dist.P2POp(dist.isend, strided(given[rank]), after),
    ]
    for work in dist.batch_isend_irecv(batch):
        work.wait()
    same(out, given[before])
    # The send's work is dropped, and its rank is elsewhere while the message moves.
    if rank == 1:
        dist.isend(given[1].clone(), 0, tag=5)
    if rank == 0:
        assert dist.recv(out, tag=5) == 1
        same(out, given[1])
    dist.barrier()


def wait_until(condition):
    deadline = time.monotonic() + 100
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def check_a_finished_message_lets_go_of_its_tensor(rank, size):
    if rank > 1:
        return
    for is_waited_for in [True, False]:
        tensor = torch.ones(1 << 16)
        storage = StorageWeakRef(tensor.untyped_storage())
        work = dist.irecv(tensor, 0) if rank else dist.isend(tensor, 1)
        if is_waited_for:
            work.wait()
            assert work.get_future().value()[0].data_ptr() == tensor.data_ptr()
        del tensor, work
        wait_until(storage.expired)


def check_short_work_moves_with_no_help(rank, size):
    """Rank 0 does not look at its work until the others have seen it end."""
    for _ in range(3):
        data, signal = torch.ones(4), torch.zeros(1)
        work = dist.all_reduce(data, async_op=True)
        if rank == 0:
            dist.recv(signal, 1)
        work.wait()
        if rank == 1:
            dist.send(signal, 0)
        assert (work.get_future().value()[0] == size).all()


def check_profiler(rank, size):
    signal = torch.zeros(2)
    activities = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(activities=activities, record_shapes=True) as profile:
        dist.all_reduce(torch.ones(3, 5), async_op=True).wait()
        dist.broadcast(torch.ones(7), 0)
        sending = dist.isend(signal, (rank + 1) % size)
        dist.recv(signal.clone(), (rank - 1) % size)
        sending.wait()
    shapes = {event.name: event.input_shapes for event in profile.events()}
    expected = {
        "all_reduce": [[3, 5]],
        "broadcast": [[7]],
        "send": [[2]],
        "recv": [[2]],
        "wait": [],
    }
    assert {name: shapes[f"stretto:{name}"] for name in expected} == expected


def check_finished_work_is_told_from_stuck(rank, size):
    """Rank 0's work cannot end before it has let the others start."""

    def states():
        if not hasattr(torch._C._distributed_c10d, "FlightRecorderHook"):
            return None  # this torch records only its own backends
        dump = json.loads(torch._C._distributed_c10d._dump_fr_trace_json(backend="stretto"))
        return [entry["state"] for entry in dump["entries"] if entry["input_sizes"] == [[1234]]]

    signal = torch.zeros(1, device="cpu")
    if rank != 0:
        dist.recv(signal, 0)
    outcome = dist.all_reduce(torch.ones(1234), async_op=True).get_future_result()
    if rank == 0:
        assert not outcome.done()
        assert states() in (["scheduled"], None)
        for peer in range(1, size):
            dist.send(signal, peer)
    assert WorkResult(outcome.wait()) == WorkResult.SUCCESS
    wait_until(lambda: states() in (["completed"], None))


def check_asynchronous_work(rank, size):
    """Rank 0's work cannot end before the others start, and must then end with no help."""
    data, signal = torch.ones(1 << 18), torch.zeros(1, device="cpu")
    if rank != 0:
        dist.recv(signal, 0)
    work = dist.all_reduce(data, async_op=True)

    def reduce_again(future):
        return dist.all_reduce(future.value()[0], async_op=True).get_future().wait()[0]

    if rank == 0:
        assert not work.is_completed()
        with pytest.raises(RuntimeError, match="timed out"):
            work.wait(datetime.timedelta(milliseconds=20))
    chained = work.get_future().then(reduce_again)
    for peer in range(1, size if rank == 0 else 0):
        dist.send(signal, peer)
    while not chained.done():
        time.sleep(0.01)
    assert (chained.wait() == size * size).all()

    many = [torch.full((n,), float(n)) for n in range(40)]
    for work in reversed([dist.all_reduce(tensor, async_op=True) for tensor in many]):
        work.wait()
    assert all((tensor == n * size).all() for n, tensor in enumerate(many))


def check_order_on_a_busy_stream(rank, size):
    if torch.get_default_device().type != "cuda":
        return
    for is_async in [False, True]:
        with torch.cuda.stream(torch.cuda.Stream()):
            data = torch.zeros(1 << 20)
            torch.cuda._sleep(50_000_000)
            data += 1
            work = dist.all_reduce(data, async_op=is_async)
            if is_async:
                data = work.get_future().then(lambda done: done.value()[0] * 1).wait()
            assert (data == size).all()


def check_sparse_sum(rank, size):
    given = inputs(torch.float32, 6, 2) * (inputs(torch.float32, 6) == 0).unsqueeze(2)
    data = given[rank].to_sparse(1)
    dist.all_reduce(data)
    same(data.to_dense(), given.sum(0))


def check_subgroups(rank, size):
    members = [0, size - 1]
    group = dist.new_group(members)
    if rank in members:
        data = torch.tensor([rank + 1])
        dist.all_reduce(data, group=group)
        assert data == size + 1
        dist.destroy_process_group(group)
    mixed = dist.new_group(backend="cpu:stretto")
    data = torch.ones(1, device="cpu")
    dist.all_reduce(data, group=mixed)
    assert data == size


def check_split(rank, size):
    members = [size - 1, 0]
    if torch.__version__ >= "2.16":
        group = dist.split_group(split_ranks=[members])
    else:  # whose split_group needs a GPU that is bound to the group
        group = dist.group.WORLD.split_group(members)
    if rank in members:
        data = torch.tensor([rank + 1])
        group.allreduce([data]).wait()
        assert (group.size(), data) == (2, size + 1)


def check_errors(rank, size):
    with pytest.raises(ValueError, match="is not defined on f32"):
        dist.all_reduce(torch.ones(1), ReduceOp.BOR)
    with pytest.raises(ValueError, match=f"7 elements are not {size} blocks of 1"):
        dist.all_gather_into_tensor(torch.ones(7), torch.ones(1))
    group = dist.new_group()
    work = dist.all_reduce(torch.ones(1 + min(rank, 1)), group=group, async_op=True)
    with pytest.raises(RuntimeError, match="count is 1 on rank 0"):
        work.get_future().wait()

    group = dist.new_group(timeout=datetime.timedelta(seconds=3))
    if rank != 1:
        with pytest.raises(dist.DistBackendError, match="rank 1 has not arrived"):
            dist.barrier(group)
    dist.barrier()
    for milliseconds, words in [(50, "after 0.05 s"), (0, "after 0.001 s")]:
        group = dist.new_group()
        if rank == 0:
            options = dist.AllreduceOptions()
            options.timeout = datetime.timedelta(milliseconds=milliseconds)
            work = group.allreduce([torch.ones(1)], options)
            with pytest.raises(dist.DistBackendError, match=f"timed out {words}"):
                work.wait()
            assert WorkResult(work.get_future_result().wait()) == WorkResult.TIMEOUT
        dist.barrier()
    group = dist.new_group()
    if rank == 0:
        work = dist.barrier(group, async_op=True)
        future = dist.irecv(torch.ones(1), 1, group).get_future()
        group.abort()
        with pytest.raises(RuntimeError, match="rank 0 aborted"):
            future.wait()
        with pytest.raises(dist.DistBackendError, match="rank 0 aborted"):
            work.wait()
    dist.barrier()


def check_shrink(rank, size):
    """Last, since torch then gives new groups other names on the excluded rank."""
    group = dist.new_group()
    if rank != 1:
        group = dist.shrink_group([1], group)
        assert group.name() != "gloo"  # or DDP would cast the backend to Gloo's class
        data = torch.tensor([rank], device="cpu")
        dist.all_reduce(data, group=group)
        assert (group.rank(), data) == (max(rank - 1, 0), sum(range(size)) - 1)
    dist.barrier()
