"""Times Stretto and Gloo through torch.distributed, in alternating rounds.

torchrun --nproc-per-node 2 bench/against_gloo.py
"""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial

import stretto.torch  # noqa: F401
import torch
import torch.distributed as dist
from torch import nn

Step = Callable[[], None]


def time_batch(step: Step, calls: int) -> float:
    """The slowest rank's mean, in seconds."""
    step()
    dist.barrier()
    start = time.perf_counter()
    for _ in range(calls):
        step()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    seconds = torch.tensor((time.perf_counter() - start) / calls)
    dist.all_reduce(seconds, dist.ReduceOp.MAX)
    return float(seconds)


def compare(label: str, steps: list[Step], rounds: int) -> None:
    calls = [max(2, int(0.1 / time_batch(step, 3))) for step in steps]
    times = [list(map(time_batch, steps, calls)) for _ in range(rounds)]
    ours, theirs = (statistics.median(column) * 1e6 for column in zip(*times, strict=True))
    if dist.get_rank() == 0:
        print(f"{label:>20} {ours:12.1f} {theirs:12.1f} {theirs / ours:8.2f}", flush=True)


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--smallest", type=int, default=6, help="log2 of the bytes")
    parser.add_argument("--largest", type=int, default=26, help="log2 of the bytes")
    options = parser.parse_args()
    dist.init_process_group("stretto")
    groups = [dist.new_group(backend=name) for name in ["stretto", "gloo"]]
    if dist.get_rank() == 0:
        print(f"torch {torch.__version__}, {dist.get_world_size()} ranks, microseconds")
        print(f"{'':>20} {'Stretto':>12} {'Gloo':>12} {'ratio':>8}")

    for power in range(options.smallest, options.largest + 1, 2):
        buffers = [torch.rand(2**power // 4, device=options.device) for _ in groups]
        steps: list[Step] = [
            partial(all_reduce, *pair) for pair in zip(buffers, groups, strict=True)
        ]
        compare(f"all_reduce {2**power}", steps, options.rounds)
        for data, group in zip(buffers, groups, strict=True):
            all_reduce(data.fill_(1), group)
            if (data != dist.get_world_size()).any():
                raise RuntimeError("a sum is wrong")

    steps, models = map(
        list, zip(*(training_step(group, options.device) for group in groups), strict=True)
    )
    for step in steps:
        step()
    torch.testing.assert_close(*(model.state_dict() for model in models))
    compare("DDP step", steps, options.rounds)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
