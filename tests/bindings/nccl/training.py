"""training.py FOLDER BACKEND JOB...: one rank of a PyTorch job that knows nothing of Stretto.

Each job trains a model, compares it with one process that does all the work, and prints a hash of
its weights. `timing` prints the time of a step.
"""

import copy
import hashlib
import os
import signal
import statistics
import sys
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.nn.functional import all_to_all_single
from torch.distributed.pipelining import PipelineStage, Schedule1F1B
from torch.nn.attention import SDPBackend, sdpa_kernel

RANK, SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
DEVICE = torch.device("cuda:0")
WIDTH, STEPS = 64, 3


def transformer(layers, width=WIDTH):
    torch.manual_seed(0)
    options = {"dropout": 0, "activation": "gelu", "batch_first": True, "norm_first": True}
    blocks = [nn.TransformerEncoderLayer(width, 4, 4 * width, **options) for _ in range(layers)]
    return nn.Sequential(*blocks).to(DEVICE)


def batch_for(step):
    """Two sequences for each rank."""
    generator = torch.Generator().manual_seed(step)
    return torch.randn(SIZE, 2, 16, WIDTH, generator=generator).to(DEVICE)


def loss_of(output, target=0):
    return (output.float() - target).square().mean()


def train(model, backward):
    optimiser = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(STEPS):
        optimiser.zero_grad()
        backward(batch_for(step))
        optimiser.step()
    return list(model.parameters())


def train_alone(model):
    return train(model, lambda batch: loss_of(model(batch.flatten(0, 1))).backward())


def train_on_own_share(model):
    return train(model, lambda batch: loss_of(model(batch[RANK])).backward())


def ddp():
    model = nn.parallel.DistributedDataParallel(transformer(2), bucket_cap_mb=0.1)
    return train_on_own_share(model), train_alone(transformer(2)), 1e-5


def fsdp2():
    model = transformer(2)
    for module in [*model, model]:
        fully_shard(module, mp_policy=MixedPrecisionPolicy(torch.bfloat16))
    weights = [shard.full_tensor() for shard in train_on_own_share(model)]
    return weights, train_alone(transformer(2)), 2e-3


def pipeline():
    layer, whole = transformer(SIZE)[RANK], transformer(SIZE)
    schedule = Schedule1F1B(PipelineStage(layer, RANK, SIZE, DEVICE), SIZE, loss_of)

    def backward(batch):
        batch = batch.flatten(0, 1)
        target = torch.zeros_like(batch) if RANK == SIZE - 1 else None
        schedule.step(*[batch] if RANK == 0 else [], target=target)

    train_alone(whole)
    return train(layer, backward), list(whole[RANK].parameters()), 1e-5


def experts():
    """Each rank holds one, and a token goes to the expert whose feature is its largest."""
    torch.manual_seed(0)
    every = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(SIZE)).to(DEVICE)
    own = copy.deepcopy(every[RANK])

    def tokens_by_expert(batch):
        tokens = batch.reshape(-1, WIDTH)
        choices = tokens[:, :SIZE].argmax(1)
        return [tokens[choices == expert] for expert in range(SIZE)]

    def backward(batch):
        groups = tokens_by_expert(batch[RANK])
        tokens, sent = torch.cat(groups), [len(group) for group in groups]
        counts = torch.empty(SIZE, dtype=torch.int64, device=DEVICE)
        dist.all_to_all_single(counts, torch.tensor(sent, device=DEVICE))
        received = counts.tolist()
        arrived = all_to_all_single(tokens.new_empty(sum(received), WIDTH), tokens, received, sent)
        returned = all_to_all_single(torch.empty_like(tokens), own(arrived), sent, received)
        (loss_of(returned, tokens) / SIZE).backward()

    def backward_alone(batch):
        groups = tokens_by_expert(batch)
        outputs = [expert(group) for expert, group in zip(every, groups, strict=True)]
        loss_of(torch.cat(outputs), torch.cat(groups)).backward()

    train(every, backward_alone)
    return train(own, backward), list(every[RANK].parameters()), 1e-5


def graph():
    model, batch = transformer(2), batch_for(0)[RANK].clone()
    weights = list(model.parameters())

    def step():
        gradients = torch.autograd.grad(loss_of(model(batch)), weights)
        for weight, gradient in zip(weights, gradients, strict=True):
            gradient = gradient.contiguous()
            dist.all_reduce(gradient, dist.ReduceOp.AVG)
            weight.data -= 0.1 * gradient

    stream, captured = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        step()
    torch.cuda.synchronize()
    with torch.cuda.graph(captured, stream=stream):
        step()
    for number in range(1, STEPS):
        batch.copy_(batch_for(number)[RANK])
        captured.replay()
    torch.cuda.synchronize()
    return weights, train_alone(transformer(2)), 1e-5


def mismatch():
    dist.all_reduce(torch.ones(999 if RANK == 1 else 1000, device=DEVICE))


def death():
    if RANK == 1:
        os.kill(os.getpid(), signal.SIGKILL)


def run_into(fault):
    """As a training loop would, it goes on until PyTorch ends it."""
    data = torch.ones(1, device=DEVICE)
    dist.all_reduce(data)
    torch.cuda.synchronize()
    print(f"the fault comes at {time.time():.2f}", flush=True)
    fault()
    while True:
        dist.all_reduce(data)
        torch.cuda.synchronize()


def timing():
    batch = torch.randn(8, 128, 512, device=DEVICE)
    sharded = transformer(6, 512)
    for module in [*sharded, sharded]:
        fully_shard(module)
    replicated = nn.parallel.DistributedDataParallel(transformer(6, 512))
    for name, model in [("ddp", replicated), ("fsdp2", sharded)]:
        optimiser = torch.optim.AdamW(model.parameters())
        times = []
        for _ in range(10):
            start = time.perf_counter()
            with torch.autocast("cuda", torch.bfloat16):
                loss_of(model(batch)).backward()
            optimiser.step()
            optimiser.zero_grad()
            torch.cuda.synchronize()
            times.append(time.perf_counter() - start)
        print(f"a step of {name} takes {statistics.median(times[3:]) * 1e3:.1f} ms", flush=True)


def check(job):
    with sdpa_kernel(SDPBackend.MATH):  # the others' gradients differ from run to run
        weights, expected, tolerance = job()
    digest = hashlib.sha256()
    for weight, alone in zip(weights, expected, strict=True):
        torch.testing.assert_close(weight, alone, rtol=0, atol=tolerance)
        digest.update(weight.detach().cpu().numpy().tobytes())
    print(f"weights of {job.__name__}: {digest.hexdigest()[:16]}", flush=True)


if __name__ == "__main__":
    folder, backend, *names = sys.argv[1:]
    torch.set_num_threads(1)
    torch.cuda.set_device(DEVICE)
    store = dist.FileStore(f"{folder}/store", SIZE)
    dist.init_process_group(backend, store=store, rank=RANK, world_size=SIZE)
    for job in (globals()[name] for name in names):
        if job in (mismatch, death):
            run_into(job)
        elif job is timing:
            job()
        else:
            check(job)
    dist.destroy_process_group()
