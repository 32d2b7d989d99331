"""Times calls on GPU tensors through torch.distributed.

torchrun --nproc-per-node 4 bench/gpu_calls.py
"""

import argparse
import os
import statistics
import time
from collections.abc import Iterator
from functools import partial

import torch
import torch.distributed as dist
from against_gloo import Step, check_sum, median_times, say, training_step

LONG = 1 << 24  # elements of f32

Steps = Iterator[tuple[str, Step]]


def sum_after_a_kernel(data: torch.Tensor) -> None:
    dist.all_reduce(data.zero_())


def sums() -> Steps:
    for count in [1 << 10, LONG]:
        data = torch.empty(count, device="cuda")
        check_sum(dist.all_reduce, data)
        yield f"kernel, all_reduce {data.nbytes}", partial(sum_after_a_kernel, data)
        yield f"all_reduce {data.nbytes}", partial(dist.all_reduce, data)


def moves(rank: int, size: int) -> Steps:
    sent, received = torch.full((2, LONG), float(rank), device="cuda")

    def checked(step: Step, counts: list[int]) -> Step:
        """`counts` are those that come from each rank."""
        received.fill_(-1)
        step()
        for peer, block in enumerate(received[: sum(counts)].split(counts)):
            if (block != peer).any():
                raise RuntimeError(f"what came from rank {peer} is wrong")
        return step

    def pass_around() -> None:
        send = dist.P2POp(dist.isend, sent, (rank + 1) % size)
        receive = dist.P2POp(dist.irecv, received, (rank - 1) % size)
        for work in dist.batch_isend_irecv([send, receive]):
            work.wait()

    even = [LONG // size] * size
    uneven = [LONG // sum(range(size + 1)) * (1 + (rank + peer) % size) for peer in range(size)]
    gather = partial(dist.all_gather_into_tensor, received[: sum(even)], sent[: even[0]])
    yield "all_gather", checked(gather, even)
    for label, counts in [("even", even), ("uneven", uneven)]:
        buffers = received[: sum(counts)], sent[: sum(counts)]
        exchange = partial(dist.all_to_all_single, *buffers, counts, counts)
        yield f"all_to_all, {label}", checked(exchange, counts)
    from_before = [LONG * (peer == (rank - 1) % size) for peer in range(size)]
    yield "ring of sends", checked(pass_around, from_before)


def host_time_behind_a_long_kernel() -> float:
    data = torch.zeros(LONG, device="cuda")
    dist.barrier()
    torch.cuda._sleep(20_000_000)
    start = time.perf_counter()
    dist.all_reduce(data, async_op=True).wait()
    seconds = torch.tensor(time.perf_counter() - start)
    torch.cuda.synchronize()
    dist.all_reduce(seconds, dist.ReduceOp.MAX)
    return float(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    dist.init_process_group("stretto")
    rank, size = dist.get_rank(), dist.get_world_size()
    say(f"torch {torch.__version__}, {size} ranks, microseconds")

    def report(label: str, seconds: float) -> None:
        say(f"{label:>28} {seconds * 1e6:12.1f}")

    for steps in [sums(), moves(rank, size)]:
        for label, step in steps:
            report(label, *median_times([step], rounds))
    times = [host_time_behind_a_long_kernel() for _ in range(5)]
    report("the host, behind a kernel", statistics.median(times))
    report("DDP step", *median_times([training_step(dist.group.WORLD, "cuda")[0]], rounds))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
