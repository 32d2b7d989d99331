"""Times Stretto and a rival through torch.distributed, in alternating rounds.

torchrun --nproc-per-node 2 bench/against_gloo.py
"""

import argparse
import importlib
import os
import statistics
import time
from collections.abc import Callable
from functools import partial

import torch
import torch.distributed as dist
from torch import nn

Step = Callable[[], object]


def finish_gpu_work() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


def time_batch(step: Step, calls: int) -> float:
    """The slowest rank's mean, in seconds."""
    step()
    finish_gpu_work()
    dist.barrier()
    start = time.perf_counter()
    for _ in range(calls):
        step()
    finish_gpu_work()
    seconds = torch.tensor((time.perf_counter() - start) / calls)
    dist.all_reduce(seconds, dist.ReduceOp.MAX)
    return float(seconds)


def median_times(steps: list[Step], rounds: int) -> list[float]:
    calls = [max(2, int(0.1 / time_batch(step, 3))) for step in steps]
    times = [list(map(time_batch, steps, calls)) for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*times, strict=True)]


def say(text: str) -> None:
    if dist.get_rank() == 0:
        print(text, flush=True)


def compare(label: str, steps: list[Step], rounds: int) -> None:
    ours, theirs = (seconds * 1e6 for seconds in median_times(steps, rounds))
    say(f"{label:>28} {ours:12.1f} {theirs:12.1f} {theirs / ours:8.2f}")


def check_sum(reduce: Callable[[torch.Tensor], object], data: torch.Tensor) -> None:
    """Leaves zeros, which a sum can be repeated on."""
    reduce(data.fill_(dist.get_rank() + 1))
    if (data != sum(range(dist.get_world_size() + 1))).any():
        raise RuntimeError("a sum is wrong")
    data.zero_()


def all_reduce(data: torch.Tensor, group: dist.ProcessGroup) -> None:
    # Processes take turns on a GPU, so there a kernel of each would take longer than the call.
    if data.is_cpu:
        data.fill_(1)
    dist.all_reduce(data, group=group)


def training_step(group: dist.ProcessGroup, device: str) -> tuple[Step, nn.Module]:
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(256, 4, 1024, dropout=0, batch_first=True)
    encoder = nn.TransformerEncoder(layer, 4).to(device)
    model = nn.parallel.DistributedDataParallel(encoder, process_group=group)
    optimiser = torch.optim.SGD(model.parameters(), lr=0.01)
    torch.manual_seed(dist.get_rank())
    batch, target = torch.randn(2, 4, 32, 256, device=device)

    def step() -> None:
        optimiser.zero_grad()
        nn.functional.mse_loss(model(batch), target).backward()
        optimiser.step()

    return step, model


def against_gloo(options: argparse.Namespace) -> None:
    groups = [dist.new_group(backend=name) for name in ["stretto", "gloo"]]
    for power in range(options.smallest, options.largest + 1, 2):
        buffers = [torch.rand(2**power // 4, device=options.device) for _ in groups]
        steps: list[Step] = [
            partial(all_reduce, *pair) for pair in zip(buffers, groups, strict=True)
        ]
        compare(f"all_reduce {2**power}", steps, options.rounds)
        for data, group in zip(buffers, groups, strict=True):
            check_sum(partial(dist.all_reduce, group=group), data)

    steps, models = map(
        list, zip(*(training_step(group, options.device) for group in groups), strict=True)
    )
    for step in steps:
        step()
    torch.testing.assert_close(*(model.state_dict() for model in models))
    compare("DDP step", steps, options.rounds)


def against_fake(options: argparse.Namespace) -> None:
    """That backend moves nothing, so its time is torch's own."""
    importlib.import_module("torch.testing._internal.distributed.fake_pg")
    groups = [dist.new_group(backend=name) for name in ["stretto", "fake"]]
    data = torch.empty(16)

    def start_and_wait(data: torch.Tensor, group: dist.ProcessGroup) -> None:
        dist.all_reduce(data, group=group, async_op=True).wait()

    for label, call in [("blocking", dist.all_reduce), ("asynchronous", start_and_wait)]:
        check_sum(partial(call, group=groups[0]), data)
        steps: list[Step] = [partial(call, data, group=group) for group in groups]
        compare(f"all_reduce 64, {label}", steps, options.rounds)


def against_deepspeed(options: argparse.Namespace) -> None:
    """Its shared-memory all-reduce: through each library's function, and beneath that."""
    os.environ.update(DS_ACCELERATOR="cpu", LOCAL_SIZE=os.environ["LOCAL_WORLD_SIZE"])
    if options.dtype == "bfloat16" and torch.backends.cpu.get_cpu_capability() != "AVX512":
        raise SystemExit("DeepSpeed's bfloat16 needs AVX-512; try --dtype float32")
    import deepspeed

    deepspeed.init_distributed()
    backend = dist.group.WORLD._get_backend(torch.device("cpu"))
    blocking = dist.AllreduceOptions()
    blocking.asyncOp = False
    dtype = getattr(torch, options.dtype)
    pairs = {
        "function": [dist.all_reduce, deepspeed.comm.inference_all_reduce],
        "beneath": [
            lambda data: backend.allreduce([data], blocking).wait(),
            torch.ops.deepspeed.inference_all_reduce_.default,
        ],
    }
    for power in range(max(options.smallest, 13), min(options.largest, 25) + 1, 2):
        data = torch.empty(2**power // dtype.itemsize, dtype=dtype)
        for label, calls in pairs.items():
            for call in calls:
                check_sum(call, data)
            compare(f"{2**power}, {label}", [partial(call, data) for call in calls], options.rounds)


def main() -> None:
    rivals = {"gloo": against_gloo, "fake": against_fake, "deepspeed": against_deepspeed}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rival", choices=rivals, default="gloo")
    parser.add_argument("--device", default="cpu", help="against gloo")
    parser.add_argument(
        "--dtype", choices=["bfloat16", "float32"], default="bfloat16", help="against deepspeed"
    )
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--smallest", type=int, default=6, help="log2 of the bytes")
    parser.add_argument("--largest", type=int, default=26, help="log2 of the bytes")
    options = parser.parse_args()
    dist.init_process_group("stretto")
    say(f"torch {torch.__version__}, {dist.get_world_size()} ranks, microseconds")
    say(f"{'':>28} {'stretto':>12} {options.rival:>12} {'ratio':>8}")
    rivals[options.rival](options)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
