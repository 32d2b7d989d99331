"""Parallel training, against one process that sees the whole batch."""

import torch
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.powerSGD_hook import PowerSGDState, powerSGD_hook
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module


def make_model(width=7):
    """By default no layer divides evenly among 2 or 3 ranks."""
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(5, width), nn.Tanh(), nn.Linear(width, 1))


def mesh_of(size):
    return init_device_mesh(torch.get_default_device().type, (size,))


def train_alike(parallel, single, size, rows, scale=1):
    optimisers = [
        torch.optim.SGD(model.parameters(), lr=0.1 / factor)
        for model, factor in [(parallel, scale), (single, 1)]
    ]
    for _ in range(3):
        batch = torch.randn(4 * size, 5)
        parallel(batch[rows]).square().mean().backward()
        single(batch).square().mean().backward()
        for ours, theirs in zip(parallel.parameters(), single.parameters(), strict=True):
            gradient = ours.grad.full_tensor() if isinstance(ours.grad, DTensor) else ours.grad
            torch.testing.assert_close(gradient, theirs.grad * scale)
        for optimiser in optimisers:
            optimiser.step()
            optimiser.zero_grad()


def check_ddp(rank, size):
    model = make_model()
    with torch.no_grad():
        model[0].weight += rank  # which rank 0's broadcast must undo
    parallel = nn.parallel.DistributedDataParallel(model, bucket_cap_mb=1e-5)
    train_alike(parallel, make_model(), size, slice(rank, None, size))


def check_powersgd_with_several_buckets(rank, size):
    """Against the same hook made to finish each bucket before the next, which fixes the order."""
    if torch.cuda.is_available() and torch.get_default_device().type == "cpu":
        return  # the hook would synchronise the CPU as if it were a GPU

    def one_at_a_time(state, bucket):
        future = powerSGD_hook(state, bucket)
        future.wait()
        return future

    def train(hook):
        torch.manual_seed(0)
        model = nn.Sequential(*[nn.Linear(20 + layer, 21 + layer) for layer in range(6)])
        parallel = nn.parallel.DistributedDataParallel(model, bucket_cap_mb=1e-3)
        # On a GPU the hook frees its copy of a bucket while another stream may still read it.
        is_on_cpu = torch.get_default_device().type == "cpu"
        state = PowerSGDState(None, start_powerSGD_iter=2, use_error_feedback=is_on_cpu)
        parallel.register_comm_hook(state, hook)
        for step in range(8):
            parallel.zero_grad()
            parallel(torch.full((2, 20), rank + step / 8)).square().mean().backward()
        assert len(state.q_memory_dict) > 2
        return [parameter.grad for parameter in model.parameters()]

    torch.testing.assert_close(train(powerSGD_hook), train(one_at_a_time))


def check_fsdp2(rank, size):
    for divisor in [None, 8.0]:
        parallel = fully_shard(make_model(), mesh=mesh_of(size))
        if divisor:
            parallel.set_gradient_divide_factor(divisor)
        train_alike(parallel, make_model(), size, slice(rank, None, size), size / (divisor or size))


def check_dtensor(rank, size):
    mesh = mesh_of(size)
    plan = {"0": ColwiseParallel(), "2": RowwiseParallel()}
    train_alike(parallelize_module(make_model(12), mesh, plan), make_model(12), size, slice(None))
    left, right = torch.randn(5, 6), torch.randn(6, 7)
    product = distribute_tensor(left, mesh, [Shard(1)]) @ distribute_tensor(right, mesh, [Shard(0)])
    resharded = product.redistribute(placements=[Shard(0)]).redistribute(placements=[Shard(1)])
    torch.testing.assert_close(resharded.full_tensor(), left @ right)
