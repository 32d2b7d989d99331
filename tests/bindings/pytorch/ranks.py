"""ranks.py DEVICE CHECK...: one rank of a job. ranks.py spawn FILE: a whole job."""

import datetime
import importlib
import os
import sys
import warnings

import torch
import torch.distributed as dist


def check_sum(rank, size):
    data = torch.tensor([rank + 1])
    dist.all_reduce(data)
    assert data == size * (size + 1) // 2


def check_death(rank, size):
    dist.barrier()
    if rank == 1:
        os._exit(0)
    try:
        dist.barrier()
    except dist.DistBackendError as error:
        print(error)


def check_restart(rank, size):
    """The second attempt finds the keys of the first in torchrun's store."""
    check_sum(rank, size)
    if os.environ["TORCHELASTIC_RESTART_COUNT"] == "0":
        os._exit(1)


def check_gloo_is_replaced(rank, size):
    for name in ["gloo", "cpu:gloo"]:
        group = dist.new_group(backend=name)
        assert group._get_backend(torch.device("cpu")).name() == "stretto"
        assert group.name() != "gloo"  # or DDP would cast the backend to Gloo's class
        torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1), process_group=group)
        data = torch.ones(1)
        with torch.autograd.profiler.profile() as profile:
            dist.all_reduce(data, group=group)
        assert data == size
        assert "gloo:all_reduce" in [event.name for event in profile.function_events]
    dist.monitored_barrier(dist.new_group(backend="gloo"))


def run_checks(device, names):
    if "RANK" not in os.environ:  # under mpirun
        import stretto.torch  # noqa: F401
    checks = dict(globals())
    if names[0] in ["operations", "training", "enqueued"]:
        checks = vars(importlib.import_module(names[0]))
    else:
        checks = {f"check_{name}": checks[f"check_{name}"] for name in names}
    dist.init_process_group("stretto", timeout=datetime.timedelta(seconds=300))
    torch.set_default_device(device)
    for name, check in checks.items():
        if name.startswith("check_"):
            check(dist.get_rank(), dist.get_world_size())
            if dist.get_rank() == 0:
                print(f"passed {name}", flush=True)


def spawned(rank, file):
    store = dist.FileStore(file, 2)
    for _ in range(2):  # the second group finds the first one's keys
        dist.init_process_group("stretto", store=store, rank=rank, world_size=2)
        check_sum(rank, 2)
        dist.destroy_process_group()
    if rank == 0:
        timeout = datetime.timedelta(seconds=1)
        try:
            dist.init_process_group("stretto", store=store, rank=0, world_size=2, timeout=timeout)
        except dist.DistStoreError as error:
            print(error)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    if sys.argv[1] == "spawn":
        torch.multiprocessing.spawn(spawned, args=(sys.argv[2],), nprocs=2)
    else:
        run_checks(sys.argv[1], sys.argv[2:])
